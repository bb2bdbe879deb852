"""Prints how long planning takes, for each example on 8 GPUs and for Llama 3 on up to 1,024.

usage: python3 tests/codegen/driver/search_times.py [ALLOT]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
ALLOT = sys.argv[1] if len(sys.argv) > 1 else ROOT / "build/bin/allot"
HOST = "8xrtx4090:pcie4-nop2p"
LLAMAS = [
    ("Llama 3 8B", (32, 4096, 32, 14336), "8xh100-sxm:nvswitch", 16),
    ("Llama 3 70B", (80, 8192, 64, 28672), "8x8xh100-sxm:nvswitch:8xib400", 128),
    ("Llama 3 405B", (126, 16384, 128, 53248), "128x8xh100-sxm:nvswitch:8xib400", 1024),
]


def print_row(name, model, cluster, batch, *flags):
    start = time.perf_counter()
    command = [ALLOT, "explain", model, "--json", "--cluster", cluster, "--batch", str(batch), *flags]
    search = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["search"]
    whole = time.perf_counter() - start
    verdict = "yes" if search["exact"] else "no"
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
    flags = ["--loss", "next-token", "--optimizer", "adamw", "--precision", "bf16", "--dim", "seq=8192"]
    keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
    config = {
        "model_type": "llama",
        "vocab_size": 128256,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, sizes, cluster, batch in LLAMAS:
            model = Path(folder) / "config.json"
            model.write_text(json.dumps(config | dict(zip(keys, sizes, strict=True))))
            print_row(name, model, cluster, batch, *flags)


if __name__ == "__main__":
    main()
