"""How the arguments of a step are shared between the model and the loss."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from allot._errors import Error

from . import names, nests
from .capture import Task, rows_of
from .errors import RefusedError, user_error

type Function = Callable[..., Any]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Call:
    """Arguments, with their tensors taken out."""

    nest: nests.Nest
    tensors: list[torch.Tensor]

    @staticmethod
    def of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        tensors: list[torch.Tensor] = []
        return Call(nests.split((tuple(args), dict(sorted(kwargs.items()))), tensors), tensors)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = self.nest.fill(iter(self.tensors))
        return args, kwargs

    def input_names(self, positional: Sequence[str]) -> list[str]:
        args, kwargs = self.nest.parts
        labels = [*positional, *(f"input{position}" for position in range(len(positional), len(args.parts)))]
        paths = [path for label, part in zip(labels, args.parts, strict=False) for path in part.paths(label)]
        taken: set[str] = set()
        return [names.unique(path.lstrip("$"), taken) for path in (*paths, *kwargs.paths())]


def size_of(call: Call) -> int:
    return sum(x.numel() for x in call.tensors)


def try_example[T](example: object, batch: int | None, use: Callable[[Call], T]) -> T:
    """Uses the example with `batch` rows, and at least two: PyTorch takes a size of 1 for a constant."""
    if isinstance(example, Mapping):
        call = Call.of((), example)
    else:
        call = Call.of(example if isinstance(example, tuple | list) else (example,), {})
    rows = rows_of(call.tensors)
    wanted = batch or max(rows, 2)
    if rows not in (0, wanted):
        resized = [x[:1].expand(wanted, *x.shape[1:]) if x.shape[:1] == (rows,) else x for x in call.tensors]
        # Not every leading axis of that size need be the batch.
        with contextlib.suppress(Error):
            return use(Call(call.nest, resized))
    return use(call)


def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(
            names.unwrap(function).forward if isinstance(function, nn.Module) else function
        )
    except (TypeError, ValueError):
        return None


def _positional(function: Function, *, required: bool = False) -> list[str]:
    signature = _signature(function)
    parameters = signature.parameters.values() if signature else ()
    return [p.name for p in parameters if p.kind in _POSITIONAL and (not required or p.default is p.empty)]


def accepts(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        return (signature := _signature(function)) is None or bool(signature.bind(*args, **kwargs))
    except TypeError:
        return False


def _loss_in(result: Any) -> torch.Tensor:
    """The result itself, its entry "loss", or its first element."""
    if isinstance(result, Mapping):
        result = result.get("loss")
    elif isinstance(result, list | tuple) and not hasattr(result, "loss"):
        result = next(iter(result), None)
    elif not isinstance(result, torch.Tensor):
        result = getattr(result, "loss", None)
    if not isinstance(result, torch.Tensor):
        raise RefusedError(
            "the result holds no loss", "return the loss, alone, first or as 'loss', or give loss="
        )
    if result.numel() != 1 or not result.is_floating_point():
        found = f"{result.dtype} with {result.dim()} axes"
        raise RefusedError(
            f"a loss is one float, and this is {found}", "end it with a mean or a sum, or give loss="
        )
    return result.reshape(()).float()


class ModelAndLoss:
    """`loss(model(*inputs), *targets)`, where the targets are the last arguments, or are given by name."""

    def __init__(self, model: nn.Module, loss: Function | None) -> None:
        self._model, self._loss = model, loss
        required = _positional(loss, required=True) if loss else []
        self._targets = required[1:] if required or loss is None else ["target"]
        self.has_targets = bool(self._targets)

    def share(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Call, tuple[Any, ...], dict[str, Any]] | None:
        """The model's arguments, and the loss's after the first. None if there are too few."""
        named = {key: value for key, value in kwargs.items() if key in self._targets}
        rest = {key: value for key, value in kwargs.items() if key not in named}
        count = len(args) - (len(self._targets) - len(named))
        if count < 0 or not (count or rest) or not accepts(self._model, args[:count], rest):
            return None
        return Call.of(args[:count], rest), tuple(args[count:]), named

    def task(self, call: Call, evaluating: bool) -> Task:
        shared = self.share(*call.arguments())
        if shared is None:
            expected = ", ".join(_positional(self._model, required=True) + self._targets)
            remedy = f"give the model's inputs and then the loss's: ({expected})"
            raise user_error(
                type(self._model).__name__, "these arguments do not suit the model and the loss", remedy
            )
        nest = call.nest

        def function(tensors: Iterator[torch.Tensor]) -> tuple[torch.Tensor, Any]:
            inputs, targets, named = self.share(*nest.fill(tensors))  # type: ignore[misc]
            args, kwargs = inputs.arguments()
            outputs = self._model(*args, **kwargs)
            return _loss_in(self._loss(outputs, *targets, **named) if self._loss else outputs), outputs

        count, own = len(shared[0].nest.parts[0].parts), _positional(self._model)
        labels = [own[position] if position < len(own) else f"input{position}" for position in range(count)]
        labels += ["target"] if len(self._targets) == 1 else self._targets
        loss_module = self._loss if isinstance(self._loss, nn.Module) else None
        return Task(self._model, loss_module, function, call.input_names(labels), evaluating)


def objective_task(model: nn.Module, objective: Function, call: Call, evaluating: bool) -> Task:
    """The objective gets the model first, unless it has no room for it."""
    args, kwargs = call.arguments()
    first = (model,) if accepts(objective, (model, *args), kwargs) else ()
    nest = call.nest

    def function(tensors: Iterator[torch.Tensor]) -> tuple[torch.Tensor, Any]:
        args, kwargs = nest.fill(tensors)
        outputs = objective(*first, *args, **kwargs)
        return _loss_in(outputs), outputs

    loss_module = objective if isinstance(objective, nn.Module) else None
    return Task(
        model, loss_module, function, call.input_names(_positional(objective)[len(first) :]), evaluating
    )


def prediction_task(model: nn.Module, path: str, call: Call) -> Task:
    """Of the submodule at `path`."""
    nest = call.nest

    def function(tensors: Iterator[torch.Tensor]) -> tuple[None, Any]:
        args, kwargs = nest.fill(tensors)
        return None, model.get_submodule(path)(*args, **kwargs)

    return Task(model, None, function, call.input_names(_positional(model.get_submodule(path))), True)
