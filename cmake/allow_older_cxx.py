"""Lets the installed copy of oneDNN load into a process whose libstdc++ is older than GCC 14's.

A process has one libstdc++, and the application chooses it. Allot's own libraries carry theirs inside. oneDNN
needs only one function that GCC 11's lacks: __cxa_call_terminate, which ends the process when an exception
meets `noexcept`. So this makes the reference weak. Without the function, that process still ends.
"""

import mmap
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

FUNCTION, VERSION = b"__cxa_call_terminate", b"CXXABI_1.3.15"
SHT_DYNSYM, SHT_GNU_VERNEED, STB_WEAK, VER_FLG_WEAK = 11, 0x6FFFFFFE, 2, 2


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int
    entry_size: int


def read_sections(elf: mmap.mmap) -> list[Section]:
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    return [Section(*struct.unpack_from("<4xI16xQQI12xQ", elf, start + i * size)) for i in range(count)]


def follow_chain(elf: mmap.mmap, entry: int) -> Iterator[int]:
    """Both kinds of entry in a version table end with the distance to the next."""
    while True:
        yield entry
        (distance,) = struct.unpack_from("<I", elf, entry + 12)
        if distance == 0:
            return
        entry += distance


def weaken(elf: mmap.mmap) -> None:
    sections = read_sections(elf)

    def name_at(section: Section, position: int) -> bytes:
        start = sections[section.link].offset + struct.unpack_from("<I", elf, position)[0]
        return elf[start : elf.find(b"\0", start)]

    for section in sections:
        if section.kind == SHT_DYNSYM:
            for symbol in range(section.offset, section.offset + section.size, section.entry_size):
                if name_at(section, symbol) == FUNCTION:
                    elf[symbol + 4] = STB_WEAK << 4 | elf[symbol + 4] & 0xF
        elif section.kind == SHT_GNU_VERNEED:
            for library in follow_chain(elf, section.offset):
                for version in follow_chain(elf, library + struct.unpack_from("<I", elf, library + 8)[0]):
                    if name_at(section, version + 8) == VERSION:
                        elf[version + 4] |= VER_FLG_WEAK


if __name__ == "__main__":
    with Path(sys.argv[1]).open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        weaken(mapped)
