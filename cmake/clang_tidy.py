"""Runs clang-tidy on the given C++ files, and remembers the clean ones in the user's cache.

Files are checked in the batches that the unity build compiles. A result is keyed on a batch's files, the
project headers that they include, their flags, the configuration and the installed packages. No key holds the
checkout's path, so clones share their results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = Path(sys.prefix).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "allot" / "clang-tidy"
CONFIGURATION = ROOT / ".clang-tidy"
# A directive between two files makes the check for repeated includes start afresh.
SEPARATOR = "#undef ALLOT_NEXT_FILE\n"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
FINDING = re.compile(r"^(?=\S.*: (?:error|warning): )", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A translation unit, and every file of the checkout that it reads, generated ones included."""

    sources: tuple[Path, ...]
    compiler: str
    flags: tuple[str, ...]
    files: frozenset[Path]


@functools.cache
def included_by(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    candidates = (folder / name for name in names for folder in (file.parent, *folders))
    return list(dict.fromkeys(path.resolve() for path in candidates if path.is_file()))


def load_unit(source: Path, command: str, build: Path) -> Unit:
    words = shlex.split(command)
    paths = (Path(word.removeprefix("-I")) for word in words)
    folders = tuple(
        path
        for path in paths
        if path.is_relative_to(ROOT) and not path.is_relative_to(ENVIRONMENT) and path.is_dir()
    )
    batch = included_by(source, folders) if source.parent.name == "Unity" else [source]
    sources = [file for file in batch if not (file.is_relative_to(build) or file.is_relative_to(ENVIRONMENT))]
    files, pending = set(), list(sources)
    while pending:
        if (file := pending.pop()) not in files:
            files.add(file)
            pending += included_by(file, folders)
    return Unit(tuple(sources), words[0], tuple(words[1 : words.index("-o")]), frozenset(files))


def generate_headers(build: Path) -> None:
    """Builds what CMake orders before each target's objects, which is its generated sources."""
    subprocess.run(["ninja", "-C", build, "--quiet", "build.ninja"], check=True, stdout=subprocess.DEVNULL)
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "targets", "all"], text=True)
    targets = re.findall(r"^(cmake_object_order_depends_target_\S+):", listing, re.MULTILINE)
    subprocess.run(["ninja", "-C", build, "--quiet", *targets], check=True)


def choose_units(files: list[Path], build: Path) -> list[Unit]:
    """The units of the source files, and for each header that those miss, a small unit that includes it."""
    database = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in database}
    units = [load_unit(*entry, build) for entry in commands.items()]
    # Clang cannot parse GCC's intrinsics, so a batch that is built several ways is checked in the plainest.
    units = list({unit.sources: unit for unit in sorted(units, key=lambda unit: -len(unit.flags))}.values())
    chosen = [unit for unit in units if not set(unit.sources).isdisjoint(files)]
    for file in files:
        if any(file in unit.files for unit in chosen):
            continue
        if users := [unit for unit in units if file in unit.files]:
            chosen.append(min(users, key=lambda unit: len(unit.files)))
        else:
            print(f"{file.relative_to(ROOT)}: not checked, because no target compiles it")
    return chosen


@functools.cache
def compiler_flags(compiler: str) -> list[str]:
    """Makes Clang read the headers that GCC reads: the environment has none of Clang's own."""
    probe = [compiler, "-E", "-v", "-x", "c++", os.devnull]
    log = subprocess.run(probe, check=True, capture_output=True, text=True, env={"LC_ALL": "C"}).stderr
    folders = log.split("#include <...> search starts here:")[1].split("End of search list.")[0]
    return ["-nostdinc", *(f"-isystem{folder.strip()}" for folder in folders.strip().splitlines())]


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def cache_entry(unit: Unit) -> Path:
    packages = sorted(path.name for path in (ENVIRONMENT / "conda-meta").iterdir())
    contents = [
        f"{file} {digest(file)}" for file in sorted({*unit.files, CONFIGURATION, Path(__file__).resolve()})
    ]
    key = "\n".join([*packages, unit.compiler, *unit.flags, *contents])
    portable = key.replace(str(ENVIRONMENT), "$ENVIRONMENT").replace(str(ROOT), "$ROOT")
    return CACHE / hashlib.sha256(portable.encode()).hexdigest()


def check(unit: Unit, build: Path) -> list[str]:
    """Returns the findings. Some checks read only the main file, so the sources are joined into one."""
    entry = cache_entry(unit)
    texts = [source.read_text() + SEPARATOR for source in unit.sources]
    places = [
        f"{source}:{line + 1}"
        for source, text in zip(unit.sources, texts, strict=True)
        for line in range(text.count("\n"))
    ]
    with tempfile.NamedTemporaryFile("w", suffix=unit.sources[0].suffix) as joined:
        joined.write("".join(texts))
        joined.flush()
        command = [
            "clang-tidy",
            "--quiet",
            f"--config-file={CONFIGURATION}",
            f"--exclude-header-filter=^{re.escape(str(build))}/",
            joined.name,
            "--",
            *unit.flags,
            *compiler_flags(unit.compiler),
        ]
        done = subprocess.run(
            command, cwd=build, capture_output=True, text=True, errors="replace", check=False
        )
    if done.returncode != 0:
        report = re.sub(
            rf"{re.escape(joined.name)}:(\d+)", lambda found: places[int(found[1]) - 1], done.stdout
        )
        return [text for text in FINDING.split(report) if text] or [f"{unit.sources[0]}: {done.stderr}"]
    entry.touch()
    return []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    generate_headers(build)
    CACHE.mkdir(parents=True, exist_ok=True)
    units = choose_units([file.resolve() for file in arguments.files], build)
    stale = [unit for unit in units if not cache_entry(unit).exists()]
    seen: set[str] = set()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for findings in pool.map(functools.partial(check, build=build), stale):
            for finding in findings:
                if finding not in seen:
                    seen.add(finding)
                    print(finding, end="", flush=True)
    print(f"clang-tidy: {len(seen)} findings in {len(units)} units, {len(units) - len(stale)} of them cached")
    return 1 if seen else 0


if __name__ == "__main__":
    sys.exit(main())
