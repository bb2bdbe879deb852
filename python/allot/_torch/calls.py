"""The functions that Dynamo traces for a trainer, and how a step's arguments are shared among them."""

import contextlib
import inspect
import itertools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
import torch
from torch import nn
from torch._dynamo.exc import TorchDynamoException

from allot._errors import Error

from . import names, nests
from .errors import user_error
from .nodes import mark_loss, users_line

type Function = Callable[..., Any]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_copies = itertools.count()


def loss_in(result: Any) -> torch.Tensor:
    """The result itself, its entry "loss", or its first element."""
    if isinstance(result, Mapping):
        result = result.get("loss")
    elif isinstance(result, list | tuple) and not hasattr(result, "loss"):
        result = result[0] if len(result) else None
    elif not isinstance(result, torch.Tensor):
        result = getattr(result, "loss", None)
    if not isinstance(result, torch.Tensor):
        raise user_error(
            "step", "the result holds no loss", "return the loss, alone, first or as 'loss', or give loss="
        )
    if result.numel() != 1 or not result.is_floating_point():
        problem = f"a loss is one float, and this is {result.dtype} with {result.dim()} axes"
        raise user_error("step", problem, "end it with a mean or a sum, or give loss=")
    return result.reshape(()).float()


class Task(NamedTuple):
    """`loss(model(*args, **kwargs), *targets, **named)`. With no loss, the model returns its own, if any."""

    model: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    loss: Function | None = None
    targets: tuple[Any, ...] = ()
    named: Mapping[str, Any] = {}


def perform(
    model: Function,
    args: Any,
    kwargs: Any,
    loss: Function | None,
    targets: Any,
    named: Any,
    has_loss: bool,
    has_outputs: bool,
) -> tuple[Any, Any]:
    """A task's loss and outputs, as far as they are wanted."""
    outputs = model(*args, **kwargs)
    if not has_loss:
        return None, outputs
    value = loss_in(outputs if loss is None else loss(outputs, *targets, **named))
    return mark_loss(value), outputs if has_outputs else None


def compile_anew(backend: Function, **options: Any) -> Function:
    """A compiled `perform` with code of its own, since Dynamo keeps guards and limits with the code."""
    code = perform.__code__.replace(co_name=f"perform{next(_copies)}")
    # The first use of torch.compile switches off the checks that distributions make of their arguments.
    validates = torch.distributions.Distribution._validate_args
    with torch._dynamo.config.patch(wrap_top_frame=False):
        compiled = torch.compile(types.FunctionType(code, globals()), backend=backend, **options)
    torch.distributions.Distribution.set_default_validate_args(validates)
    return compiled


def place_of(error: TorchDynamoException) -> tuple[str, str]:
    return users_line((frame.filename, frame.lineno) for frame in getattr(error, "real_stack", None) or ())


@contextlib.contextmanager
def explaining_failures(model: nn.Module, remedy: str) -> Iterator[None]:
    try:
        yield
    except TorchDynamoException as error:
        file, line = place_of(error)
        cause = str(error).strip().partition("\n")[0].rpartition("): got ")[2]
        place = f"{file}: {line}" if file else type(names.unwrap(model)).__name__
        raise user_error(place, f"tracing failed: {cause}", remedy) from error


@dataclass
class Call:
    """Arguments, with their tensors taken out."""

    nest: nests.Nest
    tensors: list[torch.Tensor]

    @staticmethod
    def of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        tensors: list[torch.Tensor] = []
        return Call(nests.split((tuple(args), dict(kwargs)), tensors), tensors)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = self.nest.fill(iter(self.tensors))
        return args, kwargs

    def input_names(self, positional: Sequence[str]) -> list[str]:
        args, kwargs = self.nest.parts
        labels = [*positional, *(f"input{position}" for position in range(len(positional), len(args.parts)))]
        paths = [path for label, part in zip(labels, args.parts, strict=False) for path in part.paths(label)]
        taken: set[str] = set()
        return [names.unique(path.lstrip("$"), taken) for path in (*paths, *kwargs.paths())]


def on_device(args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device | None) -> tuple[Any, Any]:
    """With tensors for NumPy's arrays. If no tensor is on the model's device, they all move there."""
    arrays = [x for x in nests.contents_of((args, kwargs)) if isinstance(x, torch.Tensor | numpy.ndarray)]
    is_elsewhere = device and all(isinstance(x, numpy.ndarray) or x.device != device for x in arrays)
    if not arrays or not (is_elsewhere or any(isinstance(x, numpy.ndarray) for x in arrays)):
        return args, kwargs
    call = Call.of(args, kwargs)
    return Call(call.nest, [x.to(device) if is_elsewhere else x for x in call.tensors]).arguments()


def try_example[T](example: object, batch: int | None, use: Callable[[Call], T]) -> T:
    """Uses the example with `batch` rows, and at least two: PyTorch takes a size of 1 for a constant."""
    if isinstance(example, Mapping):
        call = Call.of((), example)
    else:
        call = Call.of(example if isinstance(example, tuple | list) else (example,), {})
    rows = next((len(x) for x in call.tensors if x.dim() > 0), 1)
    wanted = batch or max(rows, 2)
    if rows not in (0, wanted):
        picks = torch.arange(wanted) % rows
        resized = [x[picks] if x.shape[:1] == (rows,) else x for x in call.tensors]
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


def positional_names(function: Function, *, required: bool = False) -> list[str]:
    signature = _signature(function)
    parameters = signature.parameters.values() if signature else ()
    return [p.name for p in parameters if p.kind in _POSITIONAL and (not required or p.default is p.empty)]


class Acceptance:
    """Whether a function takes so many arguments and these keywords. It remembers, since looking is slow."""

    def __init__(self, function: Function) -> None:
        self._signature = _signature(function)
        self._verdicts: dict[tuple[Any, ...], bool] = {}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if (key := (len(args), *kwargs)) not in self._verdicts:
            try:
                self._verdicts[key] = self._signature is None or bool(self._signature.bind(*args, **kwargs))
            except TypeError:
                self._verdicts[key] = False
        return self._verdicts[key]


class ModelAndLoss:
    """`loss(model(*inputs), *targets)`, where the targets are the last arguments, or are given by name."""

    def __init__(self, model: nn.Module, loss: Function | None) -> None:
        self._model, self._loss = model, loss
        required = positional_names(loss, required=True) if loss is not None else []
        self._targets = required[1:] if required or loss is None else ["target"]
        self.has_targets = bool(self._targets)
        self.suits_model = Acceptance(model)

    def share(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task | None:
        """None if the arguments do not suit."""
        named = {key: value for key, value in kwargs.items() if key in self._targets}
        rest = {key: value for key, value in kwargs.items() if key not in named}
        count = len(args) - (len(self._targets) - len(named))
        if count < 0 or not (count or rest) or not self.suits_model(args[:count], rest):
            return None
        return Task(self._model, tuple(args[:count]), rest, self._loss, tuple(args[count:]), named)

    def task(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task:
        if (task := self.share(args, kwargs)) is None:
            expected = ", ".join(positional_names(self._model, required=True) + self._targets)
            remedy = f"give the model's inputs and then the loss's: ({expected})"
            raise user_error(
                type(self._model).__name__, "these arguments do not suit the model and the loss", remedy
            )
        return task

    def labels(self, task: Task) -> list[str]:
        """Names for the positional arguments."""
        own = positional_names(self._model)
        labels = [
            own[position] if position < len(own) else f"input{position}" for position in range(len(task.args))
        ]
        return labels + (["target"] if len(self._targets) == 1 else self._targets)


class Objective:
    """A function that gets the model first, unless it has no room for it."""

    def __init__(self, model: nn.Module, function: Function) -> None:
        self._model, self._function, self._accepts = model, function, Acceptance(function)

    def task(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task:
        with_model = (self._model, *args)
        return Task(
            self._function, with_model if self._accepts(with_model, kwargs) else tuple(args), dict(kwargs)
        )

    def labels(self, task: Task) -> list[str]:
        return positional_names(self._function)[bool(task.args) and task.args[0] is self._model :]


class Prediction:
    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def task(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task:
        return Task(self._module, tuple(args), dict(kwargs))

    def labels(self, _: Task) -> list[str]:
        return positional_names(self._module)


# Makes a task of a call's arguments.
type Caller = ModelAndLoss | Objective | Prediction
