"""Trains with Allot's Python package on CUDA tensors, and runs NCCL with two ranks on the first GPU."""

import argparse
import sys
import tempfile
from pathlib import Path

from parts import ALLOT, Command, Parts, add_common_flags, environment, script

INTERFACES = ("backend", "parallelize")


def check_nccl(parts: Parts, scratch: Path, rehearse: bool) -> None:
    log = scratch / "nccl.log"
    # Each rank's kernels must leave the other room on the GPU, or the two can wait for each other for ever.
    settings = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": "4", "NCCL_DEBUG": "WARN"}
    command: Command = [ALLOT, "selftest", "--cluster=cuda:0,0", *(["--quick"] if rehearse else [])]
    parts.run("two ranks on one GPU", command, 180, echo=True, ALLOT_CUDA_LOG=log, **settings)
    lines = log.read_text().splitlines() if log.exists() else []
    for line in dict.fromkeys(line for line in lines if line.startswith("collectives")):
        parts.note(line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_flags(parser)
    flags = parser.parse_args()
    parts = Parts(flags, prefix="python-")
    # All but the first, which holds Allot's own C++ and OpenMP libraries.
    cuda_libraries = environment()["LD_LIBRARY_PATH"].partition(":")[2]
    for interface in INTERFACES:
        command = script("own_tensors.py", interface, *(["--rehearse"] if flags.rehearse else []))
        parts.run(f"allot.{interface}", command, 160, echo=True, LD_LIBRARY_PATH=cuda_libraries)
    with tempfile.TemporaryDirectory() as scratch:
        check_nccl(parts, Path(scratch), flags.rehearse)
    return parts.finish()


if __name__ == "__main__":
    sys.exit(main())
