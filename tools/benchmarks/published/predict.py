"""Compares predicted step times with published ones, whose sources docs/cost-model.md credits."""

import argparse
import csv
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
Row = dict[str, str]


def cnn_flags(row: Row, _scratch: Path) -> list[str]:
    """Data-parallel SGD, with BatchNorm as the frameworks have it."""
    own, gpus = HERE / f"{row['model']}.pbtxt", int(row["gpus"])
    return [
        str(own if own.exists() else ROOT / "examples" / own.name),
        *f"--cluster {gpus}x{row['gpu']}:{row['link']} --batch {gpus * int(row['batch_per_gpu'])}".split(),
        *f"--strategy ddp --precision {row['precision']} --loss cross-entropy".split(),
        "--batch-norm",
        "per-device",
    ]


def transformer_flags(row: Row, scratch: Path) -> list[str]:
    """A GPT without dropout, placed as the source placed it."""
    columns = {
        "vocab_size": "vocabulary",
        "n_positions": "sequence",
        "n_embd": "hidden",
        "n_layer": "layers",
        "n_head": "heads",
    }
    config = {key: int(row[column]) for key, column in columns.items()}
    config |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    model = scratch / "config.json"
    model.write_text(json.dumps({"model_type": "gpt2", **config}))
    flags = (
        "--loss next-token --optimizer adamw --precision bf16 --dim seq={sequence} --batch {batch} "
        "--cluster {cluster} --strategy data={data},tensor={tensor},pipeline={pipeline} "
        "--micro-batch {micro_batch} --shard {shard} --recompute {recompute}"
    )
    return [str(model), *flags.format(**row).split()]


TABLES = {
    "cnn": (cnn_flags, "{model} at {batch_per_gpu} rows on {gpus}x{gpu}"),
    "transformer": (transformer_flags, "{layers} x {hidden} at {sequence} tokens on {cluster}"),
}


def predict_ms(allot: str, flags: list[str]) -> float:
    # The sources' frameworks fit their runs in their own ways, so memory is no limit here.
    command = [allot, "explain", *flags, "--memory", "1TiB", "--json"]
    return float(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["step_ms"])


def compare(allot: str, table: str, words: list[str]) -> None:
    flags_of, label = TABLES[table]
    errors: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for row in csv.DictReader((HERE / f"{table}_steps.csv").read_text().splitlines()):
            name, source = label.format(**row), row["source"].split("@")[0].split(" (")[0]
            if words and not any(word in f"{table} {name} {source}" for word in words):
                continue
            predicted, measured = predict_ms(allot, flags_of(row, Path(scratch))), float(row["step_ms"])
            errors[source].append(predicted / measured - 1)
            print(
                f"{name:72} {predicted:9.0f} ms, measured {measured:9.0f} ms: {errors[source][-1]:+4.0%}",
                flush=True,
            )
    for source, own in errors.items():
        print(f"{source}: {min(own):+.0%} to {max(own):+.0%}")
    if sizes := [abs(error) for own in errors.values() for error in own]:
        median = statistics.median(sizes)
        print(f"{len(sizes)} {table} steps: median error {median:.1%}, worst {max(sizes):.0%}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="only the rows whose table, name or source holds one of these"
    )
    parser.add_argument("--allot", default=str(ROOT / "build/bin/allot"), help="the program")
    arguments = parser.parse_args()
    for table in TABLES:
        compare(arguments.allot, table, arguments.words)


if __name__ == "__main__":
    main()
