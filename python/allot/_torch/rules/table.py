"""The table of rules, and what a rule is given."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..extents import Shape
from ..graph import Graph, Operand, Value

type Lowered = Value | Sequence[Value]


class Result(NamedTuple):
    """The type that PyTorch gives an op's result, or the first of several."""

    graph: Graph
    dtype: torch.dtype
    shape: Shape
    # The shapes of all its results.
    shapes: Sequence[Shape]
    # For the rule to fill: new values for operands that the op also changes, such as running statistics.
    changes: dict[Value, Value]

    def take(self, operand: Operand) -> Value:
        """The operand in the result's element type."""
        if isinstance(operand, Value):
            return operand.cast(self.dtype)
        return self.graph.full(operand, self.dtype)

    def full(self, operand: Operand) -> Value:
        return self.graph.full(operand, self.dtype, self.shape)


class Rule:
    """A function of the result's type and then the op's arguments, as its schema orders them.

    It gets only as many arguments as it takes, and only the keyword arguments that it names. Its result is
    cast to the result's type, and gains or loses axes of size 1 to fit.
    """

    def __init__(self, function: Callable[..., Lowered]) -> None:
        self._function = function
        spec = inspect.getfullargspec(function)
        self._count = None if spec.varargs else len(spec.args) - 1
        self._keywords = spec.kwonlyargs

    def __call__(self, result: Result, args: Sequence[Any], kwargs: dict[str, Any]) -> Lowered:
        named = {key: kwargs[key] for key in self._keywords if key in kwargs}
        return self._function(result, *args[: self._count], **named)


# By "name.overload", or by "name" for the other overloads. An in-place op uses the rule of its plain form.
RULES: dict[str, Rule] = {}


def rule[F: Callable[..., Lowered]](names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), Rule(function)))
        return function

    return register


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """The axes of a reduction, where none named means all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({x.axis(dim) for dim in listed}) if x.rank else []
