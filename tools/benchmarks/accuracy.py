"""Compares predicted step times and peak memory with measured ones, on calibrated CPU devices.

Memory is the most anonymous memory that `allot bench` holds, less what it holds for a tiny model.
Pages of the mapped plan file are the system's cache, and are not counted.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpt_ir import Gpt, GptShape

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
STRATEGIES = ["auto", "single", "ddp", "dataparallel", "random:1", "random:2", "random:3"]
GPT = GptShape(vocabulary=8192, length=128, width=384, heads=6, layers=4)
# Each model's batch and training flags.
MODELS = {
    "alexnet": (8, "--loss cross-entropy --momentum 0.9"),
    "resnet18": (4, "--loss cross-entropy --momentum 0.9"),
    "resnet50": (2, "--loss cross-entropy --momentum 0.9"),
    "dcgan_generator": (32, "--loss mse --optimizer adam"),
    "gpt": (2, "--loss cross-entropy --optimizer adamw"),
}
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Result:
    predicted_ms: float
    measured_ms: float
    predicted_bytes: int
    measured_bytes: int


@dataclass(frozen=True)
class Bench:
    allot: Path
    folder: Path
    cluster: str
    steps: int
    rounds: int

    def run(self, *words: object) -> tuple[str, int]:
        """The command's output, and the most anonymous memory that it was seen to hold."""
        peak_bytes = 0
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
            process = subprocess.Popen([self.allot, *map(str, words)], stdout=output, stderr=messages)
            while process.poll() is None:
                found = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
                peak_bytes = max(peak_bytes, 1024 * int(found[1]) if found else 0)
                time.sleep(0.03)
            if process.returncode != 0:
                messages.seek(0)
                sys.exit(f"`allot {words[0]}` failed:\n{messages.read()}")
            output.seek(0)
            return output.read(), peak_bytes

    def report(self, *words: object) -> tuple[dict[str, Any], int]:
        text, peak_bytes = self.run(*words, "--json")
        return json.loads(text), peak_bytes

    def source_of(self, model: str) -> list[object]:
        if model != "gpt":
            return [EXAMPLES / f"{model}.pbtxt"]
        path, weights = self.folder / "gpt.ir", self.folder / "gpt.safetensors"
        if not path.exists():
            gpt = Gpt(GPT)
            gpt.write_ir(path)
            gpt.write_weights(weights)
        return [path, "--weights", weights]

    def measure(
        self, model: str, batch: int, flags: str, strategies: list[str], idle_bytes: int
    ) -> dict[str, Result]:
        """Other work slows a machine in spells, so the strategies take turns, and the fastest run counts."""
        plans = [self.folder / f"{index}.allot" for index in range(len(strategies))]
        for plan, strategy in zip(plans, strategies, strict=True):
            placement = ["--cluster", self.cluster, "--batch", batch, "--strategy", strategy]
            self.run("compile", *self.source_of(model), "-o", plan, *placement, *flags.split())
        rounds = [
            [self.report("bench", plan, "--steps", self.steps) for plan in plans] for _ in range(self.rounds)
        ]
        results = {}
        for plan, strategy, runs in zip(plans, strategies, zip(*rounds, strict=True), strict=True):
            results[strategy] = Result(
                runs[0][0]["predicted_ms"],
                min(timing["step_ms"] for timing, _ in runs),
                sum(device["peak_bytes"] for device in self.report("explain", plan)[0]["devices"]),
                statistics.median_low(peak_bytes for _, peak_bytes in runs) - idle_bytes,
            )
        return results


def print_row(model: str, strategy: str, result: Result) -> None:
    print(
        f"| {model} | {strategy} | {result.predicted_ms:.0f} | {result.measured_ms:.0f} "
        f"| {result.predicted_ms / result.measured_ms - 1:+.1%} "
        f"| {result.predicted_bytes / MEBIBYTE:.0f} | {result.measured_bytes / MEBIBYTE:.0f} "
        f"| {result.predicted_bytes / result.measured_bytes - 1:+.1%} |",
        flush=True,
    )


def print_summary(results: dict[str, dict[str, Result]]) -> None:
    rows = [result for of_model in results.values() for result in of_model.values()]
    for name, errors in [
        ("Step time", [abs(row.predicted_ms / row.measured_ms - 1) for row in rows]),
        ("Peak memory", [abs(row.predicted_bytes / row.measured_bytes - 1) for row in rows]),
    ]:
        print(f"{name}: median error {statistics.median(errors):.1%}, largest {max(errors):.1%}")
    for model, of_model in results.items():
        fastest = min(of_model, key=lambda strategy: of_model[strategy].measured_ms)
        if "auto" in of_model:
            excess = of_model["auto"].measured_ms / of_model[fastest].measured_ms - 1
            print(f"{model}: auto measures {excess:.1%} above the fastest, which is {fastest}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev accuracy", description=__doc__)
    parser.add_argument("--allot", type=Path, default=EXAMPLES.parent / "build/bin/allot")
    parser.add_argument("--cluster", default="cpu:2", help="cpu:N")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES)
    parser.add_argument("--steps", type=int, default=3, help="timed steps of each run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each plan")
    flags = parser.parse_args()
    if not flags.cluster.startswith("cpu"):
        parser.error("memory is read from the process, so the cluster must be cpu:N")

    with tempfile.TemporaryDirectory() as folder:
        # The calibration is this run's own, and leaves any saved one alone.
        os.environ["ALLOT_CACHE_DIR"] = folder
        bench = Bench(flags.allot, Path(folder), flags.cluster, flags.steps, flags.rounds)
        print(bench.run("cluster", flags.cluster, "--measure")[0])
        idle_bytes = bench.measure("digits", 4, "--loss cross-entropy", ["ddp"], 0)["ddp"].measured_bytes
        print(f"The idle process holds {idle_bytes / MEBIBYTE:.0f} MiB.\n")
        print(
            "| Model | Strategy | Predicted ms | Measured ms | Error | Predicted MiB | Measured MiB | Error |"
        )
        print("|---|---|---|---|---|---|---|---|")
        results = {}
        for model in flags.models:
            results[model] = bench.measure(model, *MODELS[model], flags.strategies, idle_bytes)
            for strategy, result in results[model].items():
                print_row(model, strategy, result)
        print()
        print_summary(results)


if __name__ == "__main__":
    main()
