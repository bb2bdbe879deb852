"""Runs the parts of a check as processes with time limits, and keeps all that they print."""

import argparse
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ALLOT = HERE / "allot/bin/allot"
DEFAULT_SECONDS = 520

Result = dict[str, Any]
Command = Sequence[str | Path]


def environment(**variables: str | Path) -> dict[str, str]:
    """Lets Allot find the CUDA libraries that came with PyTorch, from pip or from conda."""
    package = importlib.util.find_spec("nvidia")
    roots = (package.submodule_search_locations or []) if package else []
    folders = [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    if any(Path(sys.prefix, "lib").glob("libcudart.so.*")):
        folders.append(Path(sys.prefix, "lib"))
    paths = [HERE / "allot/lib/allot", os.environ.get("LD_LIBRARY_PATH"), *folders]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(str(path) for path in paths if path),
        **{name: str(value) for name, value in variables.items()},
    }


def script(name: str, *words: str) -> Command:
    return [sys.executable, "-B", "-u", HERE / name, *words]


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the files (%(default)s)")
    parser.add_argument("--seconds", type=int, default=DEFAULT_SECONDS, help="for the run (%(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="try every part at tiny sizes, with no GPU")


class Parts:
    """A part that fails is noted, and stops no other. Any thread may run parts.

    Files are written as it goes, so a run that is killed still leaves what it had found.
    """

    def __init__(self, flags: argparse.Namespace, prefix: str = "") -> None:
        self.start = time.monotonic()
        self.deadline = self.start + flags.seconds
        self.problems: list[str] = []
        self._folder: Path = flags.out
        self._prefix = prefix
        self._lock = threading.RLock()
        self._written: set[str] = set()
        self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        return self._folder.resolve() / (self._prefix + name)

    def append(self, name: str, text: str) -> None:
        with self._lock, self.path(name).open("a" if name in self._written else "w") as file:
            self._written.add(name)
            file.write(text)

    def say(self, text: str) -> None:
        with self._lock:
            print(text, flush=True)
            self.append("report.txt", text + "\n")

    def note(self, text: str) -> None:
        self.say(f"[{time.monotonic() - self.start:3.0f} s] {text}")

    def fail(self, title: str, problem: str, details: Sequence[str] = ()) -> None:
        self.problems.append(f"{title}: {problem}")
        self.note("\n    ".join([f"FAILED {title}: {problem}", *details]))

    def run(
        self, title: str, command: Command, seconds: float, *, echo: bool = False, **variables: str | Path
    ) -> str | None:
        """What the command printed, or None if it failed. With `echo`, that is reported in either case."""
        limit = min(seconds, self.deadline - time.monotonic())
        if limit <= 0:
            self.fail(title, "no time was left for it; raise --seconds")
            return None
        # PyTorch must get its own C++ and OpenMP libraries, and not Allot's.
        own = environment() if command[0] == ALLOT else dict(os.environ)
        own |= {name: str(value) for name, value in variables.items()}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+", errors="replace") as errors:
            process = subprocess.Popen(command, env=own, stdout=out, stderr=errors, start_new_session=True)
            try:
                status = process.wait(limit)
                problem = f"ended with status {status}" if status else ""
            except subprocess.TimeoutExpired:
                problem = f"stopped after {limit:.0f} s"
            finally:
                # Its whole group, since torch.compile starts workers.
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            out.seek(0)
            errors.seek(0)
            output, messages = out.read(), errors.read()
        self.append("log.txt", f"=== {title}\n$ {shlex.join(map(str, command))}\n{output}{messages}\n")
        for line in output.splitlines() if echo else ():
            self.note(line)
        if problem:
            self.fail(title, problem, messages.splitlines()[-4:])
        return None if problem else output

    def measure(self, title: str, command: Command, seconds: float, **variables: str | Path) -> Result:
        """The JSON object that the command printed last, or an empty one."""
        output = self.run(title, command, seconds, echo=False, **variables)
        if output is None:
            return {}
        # Libraries may print before and after it, as NCCL_DEBUG makes NCCL do.
        try:
            result: Result = json.JSONDecoder().raw_decode(output, f"\n{output}".rindex("\n{"))[0]
        except ValueError:
            self.fail(title, "it printed no result")
            return {}
        return result

    def finish(self) -> int:
        """Lists the problems again, and gives the exit status."""
        self.say("\n  ".join(["\nProblems:", *self.problems]) if self.problems else "\nEvery part passed.")
        return 1 if self.problems else 0
