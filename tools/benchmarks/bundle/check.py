"""Checks Allot's results against PyTorch's on this machine's first GPU, and then times both."""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from parts import ALLOT, Command, Parts, Result, add_common_flags, script
from workloads import WORKLOADS, workload_of

DOUBLE = "Allot CUDA double"
MODES = ("allot", "compile", "eager")
GIBIBYTE = 2**30
# With less memory than this, the comparisons take turns.
ROOM_FOR_ALL = 70 * GIBIBYTE
# The share of the time after which the comparisons are stopped, so that the timings get theirs.
COMPARING_SHARE = 0.45


def summarize_choices(lines: list[str]) -> list[str]:
    """A few lines for what the backend wrote to ALLOT_CUDA_LOG."""

    def tally(pattern: str) -> str:
        found = Counter(match[1] for line in lines if (match := re.match(pattern, line)))
        return ", ".join(f"{count} x {choice}" for choice, count in found.most_common())

    summaries = {
        "matmuls": tally(r"matmul .*: cuBLASLt's (algorithm \d+)"),
        "convolutions": tally(r"convolution .*: cuDNN (engine \d+)"),
        "CUDA graphs": tally(r"graph of .*: (.*)"),
    }
    attention = dict.fromkeys(line for line in lines if line.startswith("attention"))
    return [*attention, *(f"{kind}: {text}" for kind, text in summaries.items() if text)]


class Check:
    def __init__(self, flags: argparse.Namespace, parts: Parts, scratch: Path, machine: Result) -> None:
        self.flags, self.parts, self.scratch = flags, parts, scratch
        self.rehearse = ["--rehearse"] if flags.rehearse else []
        self.everywhere = "cuda" if machine["backend"] == "cuda" else "cpu:2"
        self.cluster = "cuda:0" if machine["backend"] == "cuda" else "cpu"
        self.has_room = machine["derived"]["plan_bytes"][0] >= ROOM_FOR_ALL and not flags.rehearse
        self.results: dict[str, dict[str, Result]] = {name: {} for name in flags.models}

    def untimed(self, title: str, command: Command) -> None:
        """Engines that are chosen on a shared GPU are cached apart from those for the timings."""
        self.parts.run(
            title,
            command,
            self.flags.seconds,
            echo=True,
            ALLOT_CACHE_DIR=self.scratch / "shared-gpu",
            TORCHINDUCTOR_CACHE_DIR=self.scratch / "inductor",
        )

    def compare(self, name: str, *precisions: str) -> None:
        command = script("compare.py", name, *precisions, f"--cluster={self.cluster}", *self.rehearse)
        self.untimed(f"{name} against PyTorch in {' and '.join(precisions)}", command)

    def precompile(self, name: str) -> None:
        if self.has_room:
            self.untimed(f"compiling {name} ahead", script("torch_step.py", name, "precompile"))

    def check_results(self) -> None:
        """Most of this is compiling, so four lanes share the GPU if it has the memory."""
        selftest: Command = [
            ALLOT,
            "selftest",
            f"--cluster={self.everywhere}",
            *(["--quick"] if self.rehearse else []),
        ]
        large = [name for name in self.flags.models if name == "llama"]
        others = [name for name in self.flags.models if name != "llama"]
        lanes = [
            [partial(self.compare, name, "bf16") for name in others],
            [partial(self.compare, name, "bf16") for name in large]
            + [partial(self.precompile, name) for name in large],
            [partial(self.untimed, "selftest", selftest)]
            + [partial(self.compare, name, "fp32", "tf32") for name in others[:2]],
            [partial(self.precompile, name) for name in others],
        ]
        deadline = self.parts.deadline
        self.parts.deadline = self.parts.start + COMPARING_SHARE * self.flags.seconds
        with ThreadPoolExecutor(len(lanes) if self.has_room else 1) as pool:
            list(pool.map(lambda lane: [part() for part in lane], lanes))
        self.parts.deadline = deadline
        # Inductor tuned its kernels on a shared GPU, and would be timed with those choices.
        for path in self.scratch.glob("inductor/**/*.best_config"):
            path.unlink()

    def time_allot(self, name: str) -> Result:
        workload, log = workload_of(name, self.flags.rehearse), self.scratch / f"{name}.log"
        words = [*workload.write_model(self.scratch, dropout=True), *workload.optimizer_flags]
        words += ["--precision=bf16", f"--cluster={self.cluster}", "--json"]
        command: Command = [ALLOT, "bench", *words, f"--steps={workload.timed_steps}", "--profile"]
        cache = self.scratch / "alone"
        result = self.parts.measure(
            f"{name} (allot)", command, 100, ALLOT_CACHE_DIR=cache, ALLOT_CUDA_LOG=log
        )
        lines = log.read_text().splitlines() if log.exists() else []
        self.parts.append("choices.txt", "".join(f"{name}: {line}\n" for line in lines))
        for line in summarize_choices(lines):
            self.parts.note(f"{name}: {line}")
        for line in lines:
            if line.startswith("cudnn "):
                self.parts.path("cudnn-device.json").write_text(line.partition(": ")[2] + "\n")
        if result:
            report = self.parts.measure(
                f"{name} (plan)", [ALLOT, "explain", *words], 30, ALLOT_CACHE_DIR=cache
            )
            result |= {key: report.get(key) for key in ("launches", "bytes_moved")}
            result["peak_bytes"] = report["devices"][0]["peak_bytes"] if report else 0
        return result

    def time_step(self, name: str, mode: str) -> None:
        if mode == "allot":
            result = self.time_allot(name)
        else:
            command = script("torch_step.py", name, mode, *self.rehearse)
            cache = self.scratch / "inductor"
            result = self.parts.measure(f"{name} ({mode})", command, 120, TORCHINDUCTOR_CACHE_DIR=cache)
        if result:
            self.parts.note(f"{name} ({mode}): {result['step_ms']:.2f} ms a step on {result['hardware']}")
        self.results[name][mode] = result
        self.parts.path("results.json").write_text(json.dumps(self.results, indent=1))

    def calibrate(self) -> None:
        path = self.parts.path("cluster.json")
        command: Command = [ALLOT, "cluster", self.everywhere, "--measure", "--quick", "-o", path]
        # The probes are far too large for the double, so a rehearsal only describes the machine.
        if self.rehearse:
            command = [ALLOT, "cluster", self.everywhere, "-o", path]
        if self.parts.run("calibration", command, 100, ALLOT_CACHE_DIR=self.scratch / "alone") is not None:
            self.parts.note(f"calibration: saved in {path.name}")

    def print_table(self) -> None:
        found = [result for modes in self.results.values() for result in modes.values() if result]
        hardware = " and ".join(dict.fromkeys(result["hardware"] for result in found))
        version = next((result["version"] for result in found if "version" in result), "did not run")
        where = (
            "A rehearsal at tiny sizes. These are NOT GPU timings"
            if self.rehearse
            else f"Measured on {hardware}"
        )
        self.parts.say(
            f"\n{where}.\nThe median training step in bf16, and its tensors' peak. PyTorch {version}.\n"
        )
        rows = [["model", "batch", "predicted", *(f"{mode} ms" for mode in MODES), "speed-up"]]
        rows[0] += [f"{mode} GiB" for mode in MODES]
        for name, modes in self.results.items():
            ours, *theirs = (modes[mode].get("step_ms", 0.0) for mode in MODES)
            figures = [modes["allot"].get("predicted_ms", 0.0), ours, *theirs]
            figures.append(min(theirs) / ours if ours and all(theirs) else 0.0)
            figures += [modes[mode].get("peak_bytes", 0) / GIBIBYTE for mode in MODES]
            size = workload_of(name, self.flags.rehearse).size
            rows.append([name, size, *(f"{figure:.2f}" if figure else "-" for figure in figures)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            self.parts.say("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))

    def run(self) -> None:
        self.check_results()
        # A shortage of time costs eager mode's figures first.
        for name in self.flags.models:
            self.time_step(name, "allot")
            self.time_step(name, "compile")
        self.calibrate()
        for name in self.flags.models:
            self.time_step(name, "eager")
        self.print_table()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all"
    )
    add_common_flags(parser)
    flags = parser.parse_args()
    parts = Parts(flags)
    machine = parts.measure(
        "finding the GPU", [ALLOT, "cluster", *([] if flags.rehearse else ["cuda"]), "--json"], 60
    )
    if DOUBLE in json.dumps(machine) and not flags.rehearse:
        parts.fail("finding the GPU", f"the {DOUBLE} is no GPU; --rehearse tries every part on it")
    elif machine:
        with tempfile.TemporaryDirectory() as scratch:
            Check(flags, parts, Path(scratch), machine).run()
    return parts.finish()


if __name__ == "__main__":
    sys.exit(main())
