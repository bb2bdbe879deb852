"""Runs `torch.export` on a function of a model, and explains its failures."""

import contextlib
import io
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from allot._errors import Error

from . import mirror, nests, tracing
from .errors import RefusedError, user_error
from .watch import Reads, restoring

# Warnings of export's about things that are dealt with here.
_HANDLED = re.compile(
    "The tensor attribute|Unable to find the path of the module|.*(TreeSpec|LeafSpec|get_attr Node)"
)


@dataclass
class Trace:
    program: torch.export.ExportedProgram
    root: nn.Module
    # What the function returned, around the program's outputs.
    result: nests.Nest
    reads: Reads
    outsiders: list[torch.Tensor]


class _Root(nn.Module):
    """Export takes a module with tensors for its inputs and outputs."""

    def __init__(
        self, model: nn.Module, loss: nn.Module | None, run: Callable[..., Sequence[torch.Tensor]]
    ) -> None:
        super().__init__()
        self.model, self.loss, self._run = model, loss, run

    def forward(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._run(*tensors)


def export(
    model: nn.Module,
    loss: nn.Module | None,
    function: Callable[[Iterator[torch.Tensor]], Any],
    inputs: Sequence[torch.Tensor],
    symbolic_axes: Sequence[Sequence[int]],
    evaluating: bool,
) -> Trace:
    """Traces `function`, which uses `model` and `loss`. Only the inputs' types matter. Nothing changes."""
    reads, calls, results = Reads(), tracing.TensorCalls(), []

    def run(*tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        outputs: list[torch.Tensor] = []
        modules = list(root.modules())
        with tracing.plain_pytorch(), calls, tracing.assignments_in_place(modules), reads.recording(modules):
            result = tracing.traced(lambda: function(iter(tensors)))
        results.append(nests.split(result, outputs, keep_objects=False))
        return tuple(outputs)

    root = _Root(model, loss, run)
    mirror.release_all([*root.parameters(), *root.buffers()])
    axes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) or None for each in symbolic_axes)
    try:
        with restoring(root), _quietly(), torch.inference_mode(False), torch.enable_grad():
            if evaluating:
                model.eval()
            examples = tuple(torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in inputs)
            shapes = {"tensors": axes} if any(axes) else None
            program = torch.export.export(root, examples, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        raise _explain(error, type(model).__name__) from error
    return Trace(program, root, results[0], reads, list(calls.outsiders.values()))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A failing export prints its whole graph."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        logging.disable(level)
    for each in caught:
        if not _HANDLED.match(str(each.message)):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def _explain(error: Exception, model_name: str) -> Error:
    frames = list(traceback.walk_tb(error.__traceback__))
    is_inside = any(frame.f_code is tracing.traced.__code__ for frame, _ in frames)
    file, line = tracing.users_line(reversed(frames) if is_inside else ())
    place = f"{file}: line {line}" if file else model_name
    if isinstance(error, RefusedError):
        return user_error(place, *error.args)
    is_data = (GuardOnDataDependentSymNode, torch._subclasses.fake_tensor.DataDependentOutputException)
    if isinstance(error, is_data) or re.search(r"\.(numpy|tolist)\(\) is not supported", str(error)):
        return user_error(
            place,
            "what Python does here depends on a tensor's values, but a plan does the same for every batch",
            "compute both cases and choose with torch.where, or move this out of the step",
        )
    first_line = str(error).strip().partition("\n")[0]
    return user_error(
        place,
        f"tracing failed with {type(error).__name__}: {first_line}",
        "check that the model and the loss run on these inputs in PyTorch, and that torch.export takes them",
    )
