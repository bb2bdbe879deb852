"""A workload's training step in PyTorch. As a program, it times the step and prints the result as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import cnns
import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import LEARNING_RATE, MOMENTUM, WORKLOADS, Workload, workload_of

WARM_UP_STEPS = 4

Batch = dict[str, Tensor]


def make_model(workload: Workload, *, dropout: bool) -> nn.Module:
    """On the default device, in training mode."""
    torch.manual_seed(0)
    if not workload.config:
        return cnns.resnet50() if workload.name == "resnet50" else cnns.alexnet(0.5 if dropout else 0)
    import transformers  # type: ignore[import-not-found]

    config = transformers.AutoConfig.for_model(**workload.config, use_cache=False)
    model: nn.Module = transformers.AutoModelForCausalLM.from_config(config)
    return model.train()


def make_batch(workload: Workload, model: nn.Module) -> Batch:
    rows, length = workload.batch, workload.length
    if workload.config:
        return {"input_ids": torch.randint(model.get_submodule("lm_head").weight.size(0), (rows, length))}
    return {"image": torch.randn(rows, 3, length, length), "target": torch.randint(cnns.CLASSES, (rows,))}


def make_optimizer(workload: Workload, model: nn.Module) -> torch.optim.Optimizer:
    if workload.config:
        return torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    return torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)


def loss_of(model: nn.Module, batch: Batch, precision: str) -> Tensor:
    with torch.autocast(next(iter(batch.values())).device.type, torch.bfloat16, enabled=precision == "bf16"):
        if "image" in batch:
            return functional.cross_entropy(model(batch["image"]), batch["target"])
        loss: Tensor = model(batch["input_ids"], labels=batch["input_ids"]).loss
        return loss


def median_ms(step: Callable[[], None], count: int, on_gpu: bool) -> float:
    """As `allot bench` does: steps follow each other, and each is timed from the end of the one before."""
    events, marks = [], []
    for _ in range(WARM_UP_STEPS + count):
        step()
        marks.append(1e3 * time.perf_counter())
        if on_gpu:
            events.append(torch.cuda.Event(enable_timing=True))
            events[-1].record()
    if on_gpu:
        torch.cuda.synchronize()
        marks = [events[0].elapsed_time(event) for event in events]
    return statistics.median(end - start for start, end in pairwise(marks[WARM_UP_STEPS - 1 :]))


def profile_of(step: Callable[[], None]) -> str:
    with torch.profiler.profile() as profiler:
        step()
        torch.cuda.synchronize()
    return str(profiler.key_averages().table(sort_by="self_device_time_total", row_limit=40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=WORKLOADS)
    parser.add_argument("mode", choices=("eager", "compile", "precompile"))
    parser.add_argument("--rehearse", action="store_true")
    flags = parser.parse_args()
    workload, on_gpu = workload_of(flags.model, flags.rehearse), not flags.rehearse
    with torch.device("cuda" if on_gpu else "cpu"):
        model = make_model(workload, dropout=True)
        batch = make_batch(workload, model)
    if "image" in batch:
        model.to(memory_format=torch.channels_last)
        batch["image"] = batch["image"].contiguous(memory_format=torch.channels_last)
    # Its trials take all the memory that is free, which other parts need while this one only compiles.
    torch.backends.cudnn.benchmark = flags.mode != "precompile"
    backend = "inductor" if on_gpu else "aot_eager"
    loss = loss_of if flags.mode == "eager" else torch.compile(loss_of, backend=backend)
    optimizer = make_optimizer(workload, model)

    def step() -> None:
        optimizer.zero_grad()
        loss(model, batch, "bf16").backward()
        if flags.mode != "precompile":
            optimizer.step()

    step()
    if flags.mode == "precompile":
        return
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    result = {
        "step_ms": median_ms(step, workload.timed_steps, on_gpu),
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0,
        "hardware": torch.cuda.get_device_name() if on_gpu else "CPU",
        "version": torch.__version__,
    }
    # A profiler that cannot start must not cost the timing.
    try:
        result["profile"] = profile_of(step) if on_gpu else ""
    except RuntimeError as error:
        result["profile"] = str(error)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
