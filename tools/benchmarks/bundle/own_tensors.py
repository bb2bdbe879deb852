"""Trains a small model through one of Allot's Python interfaces, beside a copy that PyTorch trains."""

# mypy: allow-subclassing-any

import argparse
import contextlib
import copy
import importlib
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

# The package is the bundle's copy, which is type-checked apart from the benchmarks, against PyTorch.
allot = importlib.import_module("allot")

BATCHES = (8, 8, 5)
WIDTH, HEADS, CLASSES = 32, 2, 10
# Of the change in all the weights, relative to its norm.
TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2}

Step = Callable[[Tensor, Tensor], Tensor]


class Model(nn.Module):
    """It has a call of each of the GPU's libraries, and buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 3, 2, bias=False), nn.BatchNorm2d(WIDTH), nn.Tanh())
        self.qkv, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images).flatten(2).transpose(1, 2)
        query, key, value = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        logits: Tensor = self.head((x + mixed.transpose(1, 2).flatten(2)).mean(1))
        return logits


def make_step(model: nn.Module, interface: str, precision: str) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    if interface == "parallelize":
        trainer = allot.parallelize(
            model, loss=functional.cross_entropy, optimizer=optimizer, precision=precision
        )
        whole_step: Step = trainer.step
        return whole_step
    if interface == "backend":
        model.compile(backend=allot.backend)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=precision == "bf16"):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def flatten(model: nn.Module) -> Tensor:
    return torch.cat([value.flatten() for value in model.state_dict().values() if value.is_floating_point()])


def check(interface: str, precision: str, device: str) -> bool:
    torch.manual_seed(0)
    model = Model().to(device)
    twin, start = copy.deepcopy(model), flatten(model)
    ours, theirs = make_step(model, interface, precision), make_step(twin, "eager", "fp32")
    for rows in BATCHES:
        # The inputs are the end of slow work on the stream, so a step that does not wait for it reads others.
        delay = torch.ones((4096, 4096) if device == "cuda" else (1, 1), device=device)
        images = torch.randn(rows, 3, 16, 16, device=device) + 0 * (delay @ delay)[0, 0]
        labels = torch.randint(CLASSES, (rows,), device=device)
        loss, wanted = ours(images, labels), theirs(images, labels)
    error = float((flatten(model) - flatten(twin)).norm() / (flatten(twin) - start).norm())
    passed = error <= TOLERANCES[precision] and abs(float(loss) - float(wanted)) <= TOLERANCES[precision]
    print(
        f"{'ok' if passed else 'WRONG':5} allot.{interface} on {device} tensors, {precision}: "
        f"loss {float(loss):.5f} (PyTorch {float(wanted):.5f}), weights' change off by {error:.1e}"
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interface", choices=("backend", "parallelize"))
    parser.add_argument("--rehearse", action="store_true")
    flags = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    device = "cpu" if flags.rehearse else "cuda"
    stream = contextlib.nullcontext() if flags.rehearse else torch.cuda.stream(torch.cuda.Stream())
    with stream:
        results = [check(flags.interface, precision, device) for precision in TOLERANCES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
