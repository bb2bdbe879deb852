"""Runs the `allot` program that came with the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "allot"
    os.execv(program, ["allot", *sys.argv[1:]])


if __name__ == "__main__":
    main()
