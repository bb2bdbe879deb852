"""Times Allot on two cores beside PyTorch and ONNX Runtime, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
import torch
from peer_models import SERVED, TRAINED, Model
from peer_step import CORES
from workloads import LEARNING_RATE, MOMENTUM

HERE = Path(__file__).resolve().parent
PEER_MODES = ["--ddp", "--ddp --channels-last", "", "--channels-last", "--channels-last --compile"]
PLACEMENTS = {"auto": [], "ddp": ["--strategy", "ddp"], "unmerged": ["--no-merge"]}
# A shared machine's speed drifts, so what is compared takes turns, and each figure is a median.
ROUNDS = 3
# A child starts with its parent's peak memory, so this small process goes in between.
MEASURE_PEAK = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{usage.ru_maxrss}")
sys.exit(status != 0)"""
BESIDE_PYTORCH = "Allot ms | DDP ms | Best ms | Times DDP | Times the best | Allot MiB | DDP MiB"
PLACEMENT = "`auto` ms | `ddp` ms | `--no-merge` ms | Placement gains | Merging gains | In library calls"

Row = list[str]


def run(*words: object) -> tuple[str, float]:
    """The command's output, and its peak resident memory in MiB."""
    command = [sys.executable, "-c", MEASURE_PEAK, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"`{' '.join(map(str, words))}` failed:\n{done.stderr}")
    output, _, peak_kib = done.stdout.rstrip().rpartition("\n")
    return output, int(peak_kib) / 1024


def peer_step(name: str, *flags: str) -> dict[str, float]:
    output, _ = run(sys.executable, "-B", HERE / "peer_step.py", name, *flags)
    return dict(json.loads(output.strip().splitlines()[-1]))


def own_loop(name: str) -> Row:
    modes = [["--allot"], [], ["--channels-last"]]
    rounds = [[peer_step(name, *flags)["step_ms"] for flags in modes] for _ in range(ROUNDS)]
    ours, *eager = map(statistics.median, zip(*rounds, strict=True))
    return [
        f"{name}, {TRAINED[name].batch}",
        milliseconds(ours),
        milliseconds(min(eager)),
        f"{min(eager) / ours:.2f}",
    ]


def has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


class Benchmark:
    def __init__(self, allot: Path, folder: Path) -> None:
        self.allot, self.folder = allot, folder

    def export(self, name: str, model: Model, trains: bool) -> Path:
        path = self.folder / f"{name}-{'train' if trains else 'infer'}.onnx"
        if not path.exists():
            model.export(path, trains)
        return path

    def training_source(self, name: str, model: Model, batch: int) -> list[object]:
        flags = ["--batch", batch, "--loss", model.loss, "--lr", LEARNING_RATE, "--momentum", MOMENTUM]
        return [self.export(name, model, trains=True), "--cluster", f"cpu:{CORES}", *flags]

    def bench(self, *words: object) -> dict[str, Any]:
        output, peak_mib = run(self.allot, "bench", *words, "--json")
        return {**json.loads(output), "peak_mib": peak_mib}

    def bench_training(self, name: str, *flags: str) -> dict[str, Any]:
        model = TRAINED[name]
        return self.bench(*self.training_source(name, model, model.batch), "--steps", model.steps, *flags)

    def beside_pytorch(self, name: str, bf16: bool) -> Row:
        ours, peers = [], {}
        for mode in PEER_MODES:
            ours.append(self.bench_training(name, "--precision", "bf16" if bf16 else "fp32"))
            peers[mode] = peer_step(name, *mode.split(), *["--bf16"] * bf16)
        step_ms = statistics.median(result["step_ms"] for result in ours)
        ddp_ms = min(result["step_ms"] for mode, result in peers.items() if "--ddp" in mode)
        best_ms = min(result["step_ms"] for result in peers.values())
        ddp_mib = min(result["peak_mib"] for mode, result in peers.items() if "--ddp" in mode)
        return [
            f"{name}, {TRAINED[name].batch}",
            *map(milliseconds, (step_ms, ddp_ms, best_ms)),
            f"{ddp_ms / step_ms:.2f}",
            f"{best_ms / step_ms:.2f}",
            f"{max(result['peak_mib'] for result in ours):.0f}",
            f"{ddp_mib:.0f}",
        ]

    def placement(self, name: str) -> Row:
        rounds = [
            [self.bench_training(name, *flags)["step_ms"] for flags in PLACEMENTS.values()]
            for _ in range(ROUNDS)
        ]
        auto, ddp, unmerged = map(statistics.median, zip(*rounds, strict=True))
        kinds = self.bench_training(name, "--profile")["profile"]["kinds"]
        in_calls = sum(
            row["ms"]
            for row in kinds
            if row["kind"].startswith(("matmul", "conv", "winograd", "narrow", "depthwise"))
        )
        share = in_calls / sum(row["ms"] for row in kinds)
        return [
            name,
            *map(milliseconds, (auto, ddp, unmerged)),
            f"{ddp / auto:.2f}",
            f"{unmerged / auto:.2f}",
            f"{share:.0%}",
        ]

    def inference(self, name: str, batch: int) -> Row:
        path = self.export(name, SERVED[name], trains=False)
        steps = 20 if batch == 1 else 3
        rounds = [
            (
                self.bench(path, "--cluster", "cpu", "--batch", batch, "--steps", steps)["step_ms"],
                onnx_runtime_ms(path, SERVED[name], batch, steps),
            )
            for _ in range(ROUNDS)
        ]
        ours, peer = map(statistics.median, zip(*rounds, strict=True))
        return [f"{name}, {batch}", milliseconds(ours), milliseconds(peer), f"{peer / ours:.2f}"]

    def start_up(self) -> Iterator[Row]:
        """One step on one row for each core, so that nearly all of the time is the start."""
        source = self.training_source("resnet50", SERVED["resnet50"], CORES)
        plan, data = self.folder / "start.allot", self.folder / "start.npz"
        numpy.savez(data, input0=SERVED["resnet50"].inputs(CORES)[0].numpy(), target=numpy.arange(CORES))
        run(self.allot, "compile", *source, "-o", plan)
        for label, words, is_cold in (
            ("model file, empty cache", source, True),
            ("model file", source, False),
            ("plan", [plan], False),
        ):
            seconds = []
            for index in range(ROUNDS):
                os.environ["ALLOT_CACHE_DIR"] = str(self.folder / f"cache{index if is_cold else 0}")
                start = time.perf_counter()
                run(self.allot, "train", *words, "--data", data, "--steps", 1)
                seconds.append(time.perf_counter() - start)
            yield [label, f"{statistics.median(seconds):.2f}"]


def onnx_runtime_ms(path: Path, model: Model, batch: int, steps: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(path, options)
    inputs = {f"input{index}": value.numpy() for index, value in enumerate(model.inputs(batch))}
    times = []
    for _ in range(1 + steps):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def print_table(headings: str, rows: Iterable[Row]) -> None:
    print(f"\n| {headings} |\n{'|---' * (headings.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    tables = ["training", "bf16", "own-loop", "placement", "inference", "start-up"]
    parser = argparse.ArgumentParser(prog="./dev benchmark", description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help=f"only these of {', '.join([*tables, *TRAINED, *SERVED])}"
    )
    parser.add_argument("--allot", type=Path, default=HERE.parents[1] / "build/bin/allot")
    flags = parser.parse_args()
    if unknown := set(flags.words) - {*tables, *TRAINED, *SERVED}:
        parser.error(f"there is no table or model {', '.join(sorted(unknown))}; see --help")
    tables = [table for table in tables if table in flags.words] or tables
    models = [name for name in [*TRAINED, *SERVED] if name in flags.words] or [*TRAINED, *SERVED]
    trained = [name for name in models if name in TRAINED]

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    warnings.simplefilter("ignore")
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ALLOT_CACHE_DIR"] = folder
        benchmark = Benchmark(flags.allot.absolute(), Path(folder))
        for table in tables:
            if table == "bf16" and not has_bf16():
                print("\nThis processor has no bf16 instructions, so bf16 is not timed.")
            elif table in ("training", "bf16"):
                rows = (benchmark.beside_pytorch(name, table == "bf16") for name in trained)
                print_table(f"Model{' in bf16' * (table == 'bf16')}, batch | {BESIDE_PYTORCH}", rows)
            elif table == "own-loop":
                print_table(
                    "Model, batch | With the line ms | Without ms | Times as fast", map(own_loop, trained)
                )
            elif table == "placement":
                print_table(f"Model | {PLACEMENT}", map(benchmark.placement, trained))
            elif table == "inference":
                rows = (
                    benchmark.inference(name, batch) for name in models if name in SERVED for batch in (1, 16)
                )
                print_table("Model, batch | Allot ms | ONNX Runtime ms | Times as fast", rows)
            else:
                print_table("From | Seconds to the end of the first step", benchmark.start_up())


if __name__ == "__main__":
    main()
