"""Times a small Llama on two hosts as a pipeline and fully sharded, beside what the cost model predicts.

The hosts are network namespaces of this machine, which it makes and removes, so it needs root.
"""

import argparse
import json
import signal
import sys
from functools import partial
from pathlib import Path

from slow_link import ROOT, BenchmarkError, Result, output_of, over_link
from two_hosts import Network, SetupError, two_hosts

STRATEGIES = {"pipeline": "pipeline=2", "fsdp": "fsdp"}


def write_model(folder: Path, width: int) -> Path:
    config = {
        "model_type": "llama",
        "vocab_size": 2 * width,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
    }
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    return path


def time_strategies(network: Network, flags: argparse.Namespace) -> dict[str, Result]:
    # The measurements are of hosts that will soon be gone, so they stay out of the user's own cache.
    folders = {"ALLOT_CACHE_DIR": str(network.folder), "XDG_CACHE_HOME": str(network.folder)}

    def allot(*words: str | Path) -> str:
        return output_of(network.mpirun(flags.mpirun.absolute(), flags.allot.absolute(), *words), **folders)

    cluster = network.folder / "cluster.json"
    allot("cluster", "cpu", "--measure", "-o", cluster, *(["--quick"] if flags.rehearse else []))
    width = 32 if flags.rehearse else 512
    source: list[str | Path] = [write_model(network.folder, width), "--cluster", cluster, "--json"]
    source += ["--loss", "next-token", "--batch", str(flags.batch), "--dim", f"seq={flags.length}"]

    def bench(strategy: str) -> Result:
        timing = json.loads(allot("bench", *source, "--strategy", strategy, "--steps", str(flags.steps)))
        # Either plan sends at least one layer's activations each way: the weights are larger still.
        activation_bytes = flags.batch * flags.length * width * 4
        return {
            "step_ms": timing["step_ms"],
            "predicted_ms": timing["predicted_ms"],
            "least_bytes": flags.steps * min(activation_bytes, 24 * width * width * 4),
        }

    return {name: over_link(network, name, partial(bench, strategy)) for name, strategy in STRATEGIES.items()}


def describe(results: dict[int, dict[str, Result]]) -> str:
    lines = ["| Link | Pipeline | Predicted | Fully sharded | Predicted |", "|---|---|---|---|---|"]
    for megabits, timings in results.items():
        times = [
            f"{timing[key]:.0f} ms" for timing in timings.values() for key in ("step_ms", "predicted_ms")
        ]
        lines.append(f"| {megabits} Mbit/s | {' | '.join(times)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allot", type=Path, default=ROOT / "build/bin/allot")
    parser.add_argument("--mpirun", type=Path, default=ROOT / ".env/bin/mpirun")
    parser.add_argument(
        "--megabits", type=int, nargs="+", default=[250, 1000, 10000], help="the link's rates"
    )
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=64, help="the tokens in a row")
    parser.add_argument("--steps", type=int, default=5, help="how many steps to time")
    parser.add_argument("--rehearse", action="store_true", help="check the set-up with the least work")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    results = {}
    try:
        for megabits in flags.megabits:
            with two_hosts(megabits) as network:
                results[megabits] = time_strategies(network, flags)
    except (BenchmarkError, SetupError) as error:
        sys.exit(f"error: {error}")
    print(json.dumps(results) if flags.json else describe(results))


if __name__ == "__main__":
    main()
