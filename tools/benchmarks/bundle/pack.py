"""Packs a built Allot, the check and its model descriptions. usage: pack.py BUILD ARCHIVE [XZ-LEVEL]"""

import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
NAME = "allot-gpu-bundle"
# With a checkout beside it, the archive then travels in 64 MiB.
LIMIT_MIB = 50


def fill_package(package: Path, build: Path) -> None:
    """The Python package, which holds the programs and the libraries as a wheel does."""
    shutil.copytree(ROOT / "python/allot", package, ignore=shutil.ignore_patterns("__pycache__"))
    native = Path(shutil.copy(build / "python/allot/_native.abi3.so", package))
    subprocess.run(["cmake", "--install", build, "--prefix", package], check=True, stdout=subprocess.DEVNULL)
    (package / "bin/allot-opt").unlink()
    for name in ("include", "lib/cmake", "lib/pkgconfig"):
        shutil.rmtree(package / name)
    binaries = [path for path in package.glob("[bl]i[nb]/**/*") if path.is_file() and not path.is_symlink()]
    subprocess.run(["x86_64-conda-linux-gnu-strip", "--strip-unneeded", native, *binaries], check=True)


def fill(folder: Path, build: Path) -> None:
    fill_package(folder / "allot", build)
    for path in HERE.glob("*.py"):
        if path.name != "pack.py":
            shutil.copy(path, folder)
    shutil.copy(ROOT / "docs/cuda.md", folder / "README.md")
    (folder / "models").mkdir()
    for name in ("alexnet", "resnet50"):
        shutil.copy(ROOT / f"examples/{name}.pbtxt", folder / "models")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(build: Path, archive: Path, level: str = "6") -> None:
    if not (build / "lib/liballot-cuda.so").exists():
        print("warning: Allot is built without CUDA, so this bundle can only rehearse", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        folder, packed = Path(scratch, NAME), Path(scratch, "packed")
        fill(folder, build)
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": int(level)}]
        with lzma.open(packed, "wb", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as tar:
            tar.add(folder, NAME, filter=without_owner)
        size_mib = packed.stat().st_size / 2**20
        print(f"{archive}: {size_mib:.1f} MiB")
        if size_mib >= LIMIT_MIB:
            print(f"warning: the bundle is meant to stay under {LIMIT_MIB} MiB", file=sys.stderr)
        packed.replace(archive)
    print(f"On the other machine: python3 -m tarfile -e {archive.name} && python3 {NAME}/check.py")


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
