"""Prints how long planning takes, for each example on 8 GPUs and for a 48-layer transformer on 64.

usage: python3 tests/codegen/driver/search_times.py [ALLOT]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(ROOT / "tools/benchmarks"))

from gpt_ir import Gpt, GptShape  # noqa: E402

ALLOT = sys.argv[1] if len(sys.argv) > 1 else ROOT / "build/bin/allot"
HOST, HOSTS = "8xrtx4090:pcie4-nop2p", "8x8xa100-80gb:nvswitch:ib200"


def print_row(name, model, cluster, batch, *flags):
    start = time.perf_counter()
    command = [ALLOT, "explain", model, "--json", "--cluster", cluster, "--batch", str(batch), *flags]
    search = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["search"]
    whole = time.perf_counter() - start
    verdict = "yes" if search["exact"] else f"no, with a gap of {search['gap']:.3%}"
    print(
        f"| {name} | `{cluster}` | {batch} | {search['seconds']:.2f} s | {whole:.1f} s | {verdict} |",
        flush=True,
    )


def main():
    print("| Model | Machine | Batch | Search | Whole command | Exact |\n|---|---|---|---|---|---|")
    for model in sorted((ROOT / "examples").glob("*.pbtxt")):
        print_row(
            model.stem, model, HOST, 256, "--loss", "mse" if "generator" in model.stem else "cross-entropy"
        )
    transformers = [
        ("48 layers, 1.6 billion weights", GptShape(50304, 1024, 1600, 25, 48), 256),
        ("48 layers, 30 billion weights", GptShape(50304, 2048, 7168, 56, 48), 16),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, shape, batch in transformers:
            model = Path(folder) / "gpt.ir"
            Gpt(shape).write_ir(model)
            print_row(name, model, HOSTS, batch, "--loss", "cross-entropy", "--optimizer", "adamw")


if __name__ == "__main__":
    main()
