"""Runs each .ir file under tests/ that has RUN lines. Try one with `.env/bin/lit -v tests/PATH.ir`."""

import os
import sys
from pathlib import Path

tests = Path(__file__).resolve().parent
sys.path.append(str(tests))

from lit_format import FilesWithRunLines  # noqa: E402 - lit's workers must be able to import the class.

build = Path(lit_config.params.get("build", tests.parent / "build"))

config.name = "Allot"
config.suffixes = [".ir"]
config.test_format = FilesWithRunLines()
config.test_source_root = str(tests)
config.test_exec_root = str(build / "tests" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(Path(sys.prefix, "libexec", "llvm")), config.environment["PATH"]]
)
