"""Times one way for PyTorch to train a model on two cores, and prints JSON. beside_peers.py runs it."""

import argparse
import importlib
import json
import os
import resource
import statistics
import tempfile
import time

import torch
from peer_models import TRAINED
from torch import distributed, multiprocessing, nn
from workloads import LEARNING_RATE, MOMENTUM

CORES = 2
# torch.compile compiles in the first step, and DDP lays out its buckets anew after it.
WARM_UP_STEPS = 2


def train(rank: int, flags: argparse.Namespace, store: str) -> None:
    ranks = CORES if flags.ddp else 1
    torch.set_num_threads(CORES // ranks)
    model = TRAINED[flags.model]
    layout = torch.channels_last if flags.channels_last else torch.contiguous_format
    network = model.make().to(memory_format=layout)
    inputs = [x.to(memory_format=layout) if x.dim() == 4 else x for x in model.inputs(model.batch // ranks)]
    with torch.no_grad():
        criterion = model.criterion(network(*inputs))
    if flags.ddp:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    forward = torch.compile(network) if flags.compile else network
    if flags.allot:
        backend = importlib.import_module("allot").backend
        forward = torch.compile(network, backend=backend, options={"cluster": f"cpu:{CORES}"})

    times = []
    for _ in range(WARM_UP_STEPS + model.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=flags.bf16):
            loss = criterion(forward(*inputs))
        loss.backward()
        optimizer.step()
        times.append(1e3 * (time.perf_counter() - start))
    peak_mib = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    if flags.ddp:
        distributed.all_reduce(peak_mib)
    if rank == 0:
        result = {"step_ms": statistics.median(times[WARM_UP_STEPS:]), "peak_mib": peak_mib.item()}
        print("\n" + json.dumps(result), flush=True)
    if flags.ddp:
        distributed.barrier()
        # Gloo's orderly teardown can hang.
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=TRAINED)
    for name in ("--ddp", "--channels-last", "--compile", "--allot", "--bf16"):
        parser.add_argument(name, action="store_true")
    flags = parser.parse_args()
    if not flags.ddp:
        train(0, flags, "")
        return
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(train, (flags, f"{folder}/store"), CORES)


if __name__ == "__main__":
    main()
