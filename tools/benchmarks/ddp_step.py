"""Times AlexNet's training step under PyTorch's DDP, as one of two ranks. slow_link.py runs it."""

import argparse
import json
import os
import statistics
import time

import torch
from cnns import CLASSES, alexnet
from torch import distributed, nn
from workloads import LEARNING_RATE, MOMENTUM

RANKS = 2
# DDP lays out its buckets anew after the first step.
WARM_UP_STEPS = 2


def median_ms(batch: int, steps: int, layout: torch.memory_format) -> float:
    model = nn.parallel.DistributedDataParallel(
        alexnet().to(memory_format=layout), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    images = torch.rand(batch // RANKS, 3, 224, 224).to(memory_format=layout)
    labels = torch.randint(CLASSES, (batch // RANKS,))
    times = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("store", help="a file where the ranks meet")
    parser.add_argument("batch", type=int, help="of both ranks together")
    parser.add_argument("steps", type=int)
    flags = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    distributed.init_process_group("gloo", f"file://{flags.store}", rank=flags.rank, world_size=RANKS)
    layouts = (torch.contiguous_format, torch.channels_last)
    step_ms = min(median_ms(flags.batch, flags.steps, layout) for layout in layouts)
    with torch.device("meta"):
        weight_bytes = sum(4 * parameter.numel() for parameter in alexnet().parameters())
    least_bytes = len(layouts) * (WARM_UP_STEPS + flags.steps) * weight_bytes
    print(
        json.dumps({"step_ms": step_ms, "least_bytes": least_bytes, "version": torch.__version__}), flush=True
    )
    distributed.barrier()
    # Gloo's orderly teardown can hang.
    os._exit(0)


if __name__ == "__main__":
    main()
