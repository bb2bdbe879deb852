"""Reads the symbolic sizes of an exported program as multiples of the batch."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .errors import FixedBatchError
from .extents import Size, extent, size_at

# An expression that equals c * B^k at all of these is taken to be it. They expose floors and bounds.
_PROBES = (2, 3, 4, 5, 7, 12, 720720, 2**31 - 1)

type Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool


class Symbols:
    """Each symbol of the inputs' shapes is either the batch or fixed at the size that it was traced with."""

    def __init__(self, inputs: Sequence[torch.Tensor], traced_batch: int, *, fixed: bool = False) -> None:
        sizes: list[tuple[int, Any]] = [
            (axis, _node(size)) for x in inputs for axis, size in enumerate(x.shape) if is_symbolic(size)
        ]
        self._batch: set[Any] = set()
        if sizes and (first := sizes[0][1].expr).is_Symbol and not fixed:
            # The first symbol is the batch, and so is any that only counts the rows of inputs without it.
            others = {node.expr for axis, node in sizes if axis > 0}
            for x in inputs:
                symbols = {_expression(size) for size in x.shape if is_symbolic(size)}
                others |= symbols if first in symbols else set()
            others.discard(first)
            self._batch = {node._expr for _, node in sizes if node.expr.is_Symbol and node.expr not in others}
        self._traced = {node._expr: node.hint for _, node in sizes}
        self._shape_env = sizes[0][1].shape_env if sizes else None
        self._traced_batch = traced_batch
        self._sizes: dict[Any, Size | None] = {}
        self._verdicts: dict[int, bool] = {}

    @property
    def has_batch(self) -> bool:
        return bool(self._batch)

    def _at(self, expression: Any, batch: int) -> Any:
        symbols = expression.free_symbols & self._traced.keys()
        return expression.subs({s: batch if s in self._batch else self._traced[s] for s in symbols})

    def depends_on_data(self, numbers: Iterable[object]) -> bool:
        return any(is_symbolic(x) and not _expression(x).free_symbols <= self._traced.keys() for x in numbers)

    def number(self, x: Symbolic) -> Size | float | None:
        """None if it can be known only as the program runs, and is no extent."""
        expression = _expression(x)
        if self.depends_on_data([x]):
            return None
        if not expression.free_symbols & self._batch:
            value = self._at(expression, 0)
            return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(x)](value)  # type: ignore[no-any-return]
        if not isinstance(x, torch.SymInt):
            return None
        if expression not in self._sizes:
            values = [int(self._at(expression, batch)) for batch in _PROBES]
            guesses = (extent(values[0] // _PROBES[0] ** power, power) for power in range(5))
            fits = (guess for guess in guesses if [size_at(guess, batch) for batch in _PROBES] == values)
            self._sizes[expression] = next(fits, None)
        return self._sizes[expression]

    def size(self, x: int | torch.SymInt) -> Size:
        size = x if isinstance(x, int) else self.number(x)
        if size is None or isinstance(size, float):
            raise FixedBatchError("it has a size that is no multiple of the batch")
        return size

    def allows(self, batch: int) -> bool:
        """Whether the model's Python code would take the traced path at this batch.

        PyTorch assumes that a symbolic size is not 1 without recording it, so one row is never allowed.
        """
        if batch not in self._verdicts:
            guards = [guard.expr for guard in self._shape_env.guards] if self._shape_env else []
            holds = batch == self._traced_batch or all(self._at(guard, batch) == True for guard in guards)  # noqa: E712
            self._verdicts[batch] = batch > 1 and holds
        return self._verdicts[batch]


def is_symbolic(x: object) -> bool:
    return isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool)


def _node(x: Any) -> Any:
    return x.node


def _expression(x: Any) -> Any:
    return _node(x).expr
