"""Trains a workload with Allot and with PyTorch from the same weights, and compares losses and weights.

The reference is PyTorch in a wider type. PyTorch at the precision under test shows how far rounding moves
each number, and Allot may be a few times as far.
"""

import argparse
import copy
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from parts import ALLOT, environment
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch_step import Batch, loss_of, make_batch, make_model, make_optimizer
from workloads import WORKLOADS, Workload, workload_of

# One step of SGD at this rate changes each weight by its gradient, in bits that rounding the weight keeps.
GRADIENT_RATE = 1024.0
STEPS = 3
ROUNDING_MARGIN = 3
# What a tensor may be off by, relative to its norm, however near PyTorch comes.
LEAST_TOLERANCE = {"fp32": 1e-4, "tf32": 4e-3, "bf16": 1e-2}


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    changes: dict[str, Tensor]

    def where(self, masks: dict[str, Tensor]) -> "Outcome":
        """Without the elements that a tensor's mask, if it has one, leaves out."""
        return Outcome(
            self.losses, {name: change * masks.get(name, 1) for name, change in self.changes.items()}
        )


def has_clear_sign(gradient: Tensor) -> Tensor:
    """Adam takes a whole step by a gradient's sign, and rounding decides the sign of one that is nearly 0."""
    return (gradient == 0) | (gradient.abs() >= 0.05 * gradient.square().mean().sqrt())


@dataclass(frozen=True)
class Experiment:
    workload: Workload
    model: nn.Module
    batch: Batch
    device: str
    # Several steps of the workload's own optimizer, or else one that shows the gradients.
    takes_steps: bool

    def outcome(self, losses: list[float], weights: dict[str, Tensor]) -> Outcome:
        changes = {
            name: (weights[name].detach().cpu() - start.detach()).float()
            for name, start in self.model.named_parameters()
        }
        return Outcome(losses, changes)

    def with_pytorch(self, precision: str) -> Outcome:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        dtype = torch.float64 if precision == "fp64" else torch.float32
        model = copy.deepcopy(self.model).to(self.device, dtype)
        batch = {
            name: tensor.to(self.device, dtype if tensor.is_floating_point() else None)
            for name, tensor in self.batch.items()
        }
        # A language model's rows are independent, so the reference saves memory by taking one at a time.
        pieces = (
            [{"input_ids": row} for row in batch["input_ids"].split(1)] if "input_ids" in batch else [batch]
        )
        optimizer = (
            make_optimizer(self.workload, model)
            if self.takes_steps
            else torch.optim.SGD(model.parameters(), GRADIENT_RATE)
        )
        losses = []
        for _ in range(STEPS if self.takes_steps else 1):
            optimizer.zero_grad()
            losses.append(0.0)
            for piece in pieces:
                loss = loss_of(model, piece, precision) / len(pieces)
                loss.backward()
                losses[-1] += loss.item()
            optimizer.step()
        return self.outcome(losses, dict(model.named_parameters()))

    def with_allot(self, precision: str, folder: Path, cluster: str) -> Outcome:
        optimizer = self.workload.optimizer_flags if self.takes_steps else [f"--lr={GRADIENT_RATE}"]
        words = [*self.workload.write_model(folder, dropout=False), *optimizer, f"--precision={precision}"]
        words += [f"--steps={STEPS if self.takes_steps else 1}", f"--cluster={cluster}", "--no-shuffle"]
        words += [
            "--weights=start.safetensors",
            "--data=batch.safetensors",
            "--log=log",
            "-o",
            "end.safetensors",
        ]
        (folder / "log").unlink(missing_ok=True)
        subprocess.run([ALLOT, "train", *words], cwd=folder, env=environment(), stdout=sys.stderr, check=True)
        losses = [json.loads(line)["loss"] for line in (folder / "log").read_text().splitlines()]
        return self.outcome(losses, load_file(folder / "end.safetensors"))


def judge(title: str, ours: Outcome, theirs: Outcome, reference: Outcome, tolerance: float) -> bool:
    """Prints one line, which names the tensor that comes nearest to its limit."""

    def error_of(outcome: Outcome, name: str) -> float:
        wanted = reference.changes[name]
        return float((outcome.changes[name] - wanted).norm() / wanted.norm().clamp_min(1e-30))

    errors = {name: (error_of(ours, name), error_of(theirs, name)) for name in reference.changes}
    # NaN counts as infinitely far.
    shares = {
        name: own / (ROUNDING_MARGIN * other + tolerance) if math.isfinite(own) else math.inf
        for name, (own, other) in errors.items()
    }
    worst = max(shares, key=lambda name: shares[name])
    passed = shares[worst] <= 1 and all(
        abs(own - wanted) <= ROUNDING_MARGIN * abs(other - wanted) + tolerance / 10 * abs(wanted)
        for own, other, wanted in zip(ours.losses, theirs.losses, reference.losses, strict=True)
    )
    losses = [" ".join(f"{loss:.5f}" for loss in outcome.losses) for outcome in (ours, reference)]
    print(
        f"{'ok' if passed else 'WRONG':5} {title}: loss {losses[0]} (reference {losses[1]}); worst tensor "
        f"{worst} off by {errors[worst][0]:.1e} (PyTorch {errors[worst][1]:.1e})"
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=WORKLOADS)
    parser.add_argument("precisions", nargs="+", choices=LEAST_TOLERANCE)
    parser.add_argument("--cluster", required=True)
    parser.add_argument("--rehearse", action="store_true")
    flags = parser.parse_args()
    workload, device = workload_of(flags.model, flags.rehearse), "cpu" if flags.rehearse else "cuda"
    is_timed = flags.precisions == ["bf16"]
    if not is_timed:
        # The reference is float64, which needs far more memory.
        workload = replace(workload, batch=max(workload.batch // 16, 2))
    with torch.device(device):
        model = make_model(workload, dropout=False).cpu()
    batch = make_batch(workload, model)
    for name, weight in model.named_parameters():
        # With full-strength branches a fresh ResNet is chaotic, and rounding alone decides its gradients.
        if name.endswith("bn3.weight"):
            nn.init.constant_(weight, 0.1)

    passed = True
    masks: dict[str, Tensor] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        weights = [
            *model.named_parameters(),
            *(item for item in model.named_buffers() if "running" in item[0]),
        ]
        save_file({name: weight.detach() for name, weight in weights}, folder / "start.safetensors")
        save_file(batch, folder / "batch.safetensors")
        for takes_steps in (False, True) if is_timed else (False,):
            experiment = Experiment(workload, model, batch, device, takes_steps)
            reference = experiment.with_pytorch("fp32" if is_timed else "fp64")
            for precision in flags.precisions:
                theirs = experiment.with_pytorch(precision)
                torch.cuda.empty_cache()
                ours = experiment.with_allot(precision, folder, flags.cluster)
                subject = f"{STEPS} of the timed steps" if takes_steps else "gradients"
                title = f"{workload.name} at {workload.size}, {precision}, {subject}"
                passed &= judge(
                    title,
                    ours.where(masks),
                    theirs.where(masks),
                    reference.where(masks),
                    LEAST_TOLERANCE[precision],
                )
            if workload.config:
                masks = {name: has_clear_sign(change) for name, change in reference.changes.items()}
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
