"""Builds graphs of the IR's ops (docs/ir.md). Axes here are never negative."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .errors import FixedSizeError, UnsupportedError
from .extents import Extent, Shape, Size, Sizes, common_shape, drop_axes, product, replace_axis, size_at

ELEMENT_NAMES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.bool: "bool",
}
# Types that a plan holds as float32. A complex number is a pair, along a further last axis.
WIDENED = (torch.bfloat16, torch.float16, torch.complex64)
CONVOLUTIONS = ("lower.convolution", "lower.transposed_convolution")
PRODUCTS = ("lower.matmul", *CONVOLUTIONS)
RECURRENCES = ("lower.lstm", "lower.projected_lstm", "lower.gru", "lower.rnn_tanh", "lower.rnn_relu")
VIEWS = ("reshape", "transpose", "broadcast", "stop_gradient")
SEED_INPUT = "(seed)"
_PASSED = -(2**63)
_COMPARISONS = {"equal", "less", "less_equal"}
_OF_BOOLS = {"not", "and", "or", "xor", "equal", "select"}
_F32_ONLY = {
    *PRODUCTS,
    *RECURRENCES,
    "lower.standardize",
    "lower.group_norm",
    "resample",
    "moment",
    "normalize",
    "softmax",
    "lower.masked_softmax",
    "lower.average_pool",
    "lower.adaptive_average_pool",
}

type Operand = Value | Extent | float


def held_as(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in WIDENED else dtype


class Origin(NamedTuple):
    file: str = ""
    place: str = ""
    module: str = ""


class Graph:
    """Makes values. What neither the outputs nor the checks reach is never printed."""

    def __init__(self, sizes: Sizes, bounds: Sequence[int], *, is_for_file: bool = False) -> None:
        """`sizes` are the symbols' values in the call that is lowered. `bounds` limit the lengths."""
        self.sizes, self.bounds = sizes, bounds
        # Extents that must not be negative, each with a batch to try it at.
        self._requirements: set[tuple[Extent, int]] = set()
        self.origin = Origin()
        self.checks: list[Value] = []
        # All that multiplies matrices.
        self.products: list[Value] = []
        # The input that keys random values. A graph for a file has the runtime's seed and step instead.
        self.seed: Value | None = None
        self.is_for_file = is_for_file
        self._ids = itertools.count()
        self.stream_count = 0

    def require(self, size: Size, batches: Iterable[int] = (1,)) -> None:
        """Keeps the lengths to where `size` is not negative."""
        for batch in batches:
            if size_at(size, (batch, *self.sizes[1:])) < 0:
                raise FixedSizeError(f"it needs {size} to be 0 or more")
            if isinstance(size, Extent) and size.has_lengths():
                self._requirements.add((size, batch))

    def holds_at(self, sizes: Sizes) -> bool:
        return all(size_at(size, (batch, *sizes[1:])) >= 0 for size, batch in self._requirements)

    def node(
        self, op: str, inputs: Sequence[Value], dtype: torch.dtype, shape: Shape, **attributes: Any
    ) -> Value:
        if dtype not in ((torch.float32,) if op in _F32_ONLY else ELEMENT_NAMES):
            raise UnsupportedError(f"is not supported for {dtype}")
        if not all(isinstance(size, int) or size.is_in_ir() for size in (*shape, attributes.get("start", 0))):
            raise FixedSizeError("it has a size that the IR cannot write")
        tracked = op != "stop_gradient" and dtype.is_floating_point and any(x.tracked for x in inputs)
        value = Value(
            self, next(self._ids), op, tuple(inputs), attributes, dtype, shape, self.origin, tracked
        )
        if op in PRODUCTS or op in RECURRENCES:
            self.products.append(value)
        return value

    def full(self, number: Operand, dtype: torch.dtype, shape: Shape = ()) -> Value:
        if isinstance(number, Value):
            return number.cast(dtype).expand(shape)
        if isinstance(number, Extent):
            if not number.is_in_ir():
                raise FixedSizeError("it has a size that the IR cannot write")
            added, taken = number.signed_parts()
            if taken == 0:
                return self.node("size", (), dtype, (), of=number).expand(shape)
            return (self.full(added, dtype) - self.full(taken, dtype)).expand(shape)
        if isinstance(number, complex):
            raise UnsupportedError("is not supported for complex numbers")
        return self.node("constant", (), dtype, shape, value=Splat(number, dtype))

    def constant(self, tensor: torch.Tensor) -> Value:
        tensor = tensor.detach().to("cpu", held_as(tensor.dtype), copy=True)
        if tensor.numel() <= 1:
            return self.full(tensor.item() if tensor.numel() else 0, tensor.dtype, tuple(tensor.shape))
        return self.node("constant", (), tensor.dtype, tuple(tensor.shape), value=tensor)

    def iota(self, shape: Shape, axis: int) -> Value:
        return self.node("iota", (), torch.int64, shape, axis=axis)

    def random(self, shape: Shape) -> Value:
        """Uniform in [0, 1)."""
        return self.node("random", self._keys(), torch.float32, shape, stream=self._new_stream())

    def dropout(self, x: Value, ratio: float) -> Value:
        keyed = (x, *self._keys())
        return self.node("dropout", keyed, x.dtype, x.shape, ratio=float(ratio), stream=self._new_stream())

    def _new_stream(self) -> int:
        self.stream_count += 1
        return self.stream_count - 1

    def _keys(self) -> list[Value]:
        if self.is_for_file:
            return [self.node("control", (), torch.int64, (), name=name) for name in ("$seed", "$step")]
        if self.seed is None:
            self.seed = self.node("input", (), torch.int64, (), name=SEED_INPUT)
        return [self.seed, self.full(0, torch.int64)]

    def check_range(
        self, indices: Value, low: int, high: int, subject: str, remedy: str, **more: int
    ) -> None:
        """Fails the run if `indices` leave `low` to `high`."""
        # The runtime checks an input itself before it starts the run.
        while indices.op in VIEWS:
            indices = indices.inputs[0]
        words = {"min": low, "max": high, "subject": subject, "remedy": remedy, **more}
        self.checks.append(self.node("check_range", (indices,), torch.int64, (), **words))

    def forbid(self, is_bad: Value, subject: str, problem: str, remedy: str) -> None:
        """Fails the run with "`subject` COUNT `problem`" if `is_bad` holds anywhere."""
        count = is_bad.cast(torch.int64).sum()
        words: dict[str, Any] = {"subject": subject, "problem": problem, "remedy": remedy}
        self.checks.append(count.where(count > 0, _PASSED).derive("check", **words))

    def late_failures(self) -> list[Value]:
        """For each check that only the run itself can make, a scalar that says whether it fails."""
        failures = []
        for check in self.checks:
            x, words = check.inputs[0], check.attributes
            self.origin = check.origin
            if check.op == "check":
                failures.append(x > _PASSED)
            elif x.op != "input":
                x = x.cast(torch.int64)
                is_bad = (x < words["min"]) | (x > words["max"])
                is_bad = is_bad & ~x.equal(words["except"]) if "except" in words else is_bad
                failures.append(is_bad.reduce("max", range(x.rank)))
        return failures


class Splat(NamedTuple):
    number: float
    dtype: torch.dtype


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A node. The operands of its operators broadcast as in NumPy, and plain numbers take its type."""

    graph: Graph
    id: int
    op: str
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]
    dtype: torch.dtype
    shape: Shape
    origin: Origin
    # Whether a gradient could flow from here to a parameter.
    tracked: bool

    @property
    def rank(self) -> int:
        return len(self.shape)

    def compares_writes(self) -> bool:
        """Whether it is a scatter that is not linear in what it writes."""
        return self.op == "lower.scatter" and self.attributes["reduction"] in ("prod", "amax", "amin")

    def axis(self, dim: int) -> int:
        """PyTorch's `dim`, which may count from the end."""
        return dim % max(self.rank, 1)

    def derive(self, op: str, *others: Value, shape: Shape | None = None, **attributes: Any) -> Value:
        shape = self.shape if shape is None else shape
        return self.graph.node(op, (self, *others), self.dtype, shape, **attributes)

    def lower(self, function: str, *others: Value, shape: Shape | None = None, **attributes: Any) -> Value:
        """Calls one of the compiler's own lowerings, which ONNX models use too."""
        return self.derive(f"lower.{function}", *others, shape=shape, **attributes)

    def result(self, index: int, shape: Shape, dtype: torch.dtype | None = None) -> Value:
        """A further result of the op or the function whose first this is."""
        return self.graph.node("result", (self,), dtype or self.dtype, shape, index=index)

    def like(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.graph.full(operand, self.dtype)

    def apply(self, op: str, *others: Operand) -> Value:
        operands = [self, *map(self.like, others)]
        shape = common_shape(x.shape for x in operands)
        if len({x.dtype for x in operands[op == "select" :]}) > 1:
            raise UnsupportedError("is not supported for this mixture of types")
        if operands[-1].dtype == torch.bool and op not in _OF_BOOLS:
            first, *rest = (x.cast(torch.uint8) for x in operands)
            return first.apply(op, *rest).cast(torch.bool)
        dtype = torch.bool if op in _COMPARISONS else operands[-1].dtype
        return self.graph.node(op, [x.expand(shape) for x in operands], dtype, shape)

    def __add__(self, other: Operand) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self.apply("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self if other == 1 else self.apply("div", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __lt__(self, other: Operand) -> Value:
        return self.apply("less", other)

    def __le__(self, other: Operand) -> Value:
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __invert__(self) -> Value:
        return self.apply("not")

    def equal(self, other: Operand) -> Value:
        return self.apply("equal", other)

    def where(self, condition: Value, otherwise: Operand = 0) -> Value:
        return condition.apply("select", self, self.like(otherwise))

    def fill(self, condition: Value, number: Operand) -> Value:
        return self.like(number).where(condition, self)

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.graph.node("cast", (self,), dtype, self.shape)

    def detach(self) -> Value:
        return self.derive("stop_gradient") if self.tracked else self

    def reshape(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        if product(shape) != product(self.shape):
            raise FixedSizeError("it needs a symbol to equal another size")
        return self.derive("reshape", shape=shape)

    def transpose(self, perm: Iterable[int]) -> Value:
        perm = list(perm)
        if perm == sorted(perm):
            return self
        return self.derive("transpose", shape=tuple(self.shape[axis] for axis in perm), perm=perm)

    def swap(self, first: int, second: int) -> Value:
        swapped = {self.axis(first): self.axis(second), self.axis(second): self.axis(first)}
        return self.transpose(swapped.get(axis, axis) for axis in range(self.rank))

    def broadcast(self, shape: Shape, axes: Iterable[int]) -> Value:
        """Axis i becomes `axes[i]` of the result."""
        if shape == self.shape:
            return self
        axes = list(axes)
        if tuple(shape[axis] for axis in axes) != self.shape:
            raise FixedSizeError("it needs a symbol to equal another size")
        if self.op == "constant" and isinstance(splat := self.attributes["value"], Splat):
            return self.graph.full(splat.number, self.dtype, shape)
        return self.derive("broadcast", shape=shape, axes=axes)

    def spread(self, shape: Shape, axes: Iterable[int]) -> Value:
        """Undoes the change of shape that reducing `shape` over `axes` makes."""
        return self.broadcast(shape, sorted(set(range(len(shape))) - set(axes)))

    def expand(self, shape: Shape) -> Value:
        """Broadcasts as in NumPy."""
        if shape == self.shape:
            return self
        added = len(shape) - self.rank
        kept = [axis + added for axis, size in enumerate(self.shape) if size == shape[axis + added]]
        if product(shape[axis] for axis in kept) != product(self.shape):
            raise FixedSizeError("it needs a symbol to equal another size")
        return self.reshape(tuple(shape[axis] for axis in kept)).broadcast(shape, kept)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Value:
        return self._respace("slice", axis, start, step, count, self.shape[axis])

    def pad(self, axis: int, start: Size, size: Size, step: int = 1) -> Value:
        """The adjoint of `slice`."""
        return self._respace("pad", axis, start, step, self.shape[axis], size)

    def _respace(self, op: str, axis: int, start: Size, step: int, few: Size, many: Size) -> Value:
        if (start, step, few) == (0, 1, many):
            return self
        for position in (start, start + step * (few - 1)) if few != 0 else ():
            for room in position, many - 1 - position:
                self.graph.require(room, batches=(1, 2, 1 << 16))
        shape = replace_axis(self.shape, axis, few if op == "slice" else many)
        return self.derive(op, shape=shape, axis=axis, start=start, step=step)

    def pick(self, axis: int, position: Size) -> Value:
        return self.slice(axis, position, 1).reshape(drop_axes(self.shape, [axis]))

    def reduce(self, kind: str, axes: Iterable[int]) -> Value:
        axes = sorted(axes)
        is_position = kind.startswith("arg")
        if not axes:
            return self.graph.full(0, torch.int64, self.shape) if is_position else self
        if self.dtype == torch.bool:
            reduced = self.cast(torch.int32).reduce(kind, axes)
            return reduced if is_position else reduced.cast(torch.bool)
        dtype = torch.int32 if is_position else self.dtype
        result = self.graph.node("reduce", (self,), dtype, drop_axes(self.shape, axes), kind=kind, axes=axes)
        return result.cast(torch.int64) if is_position else result

    def sum(self, axes: Iterable[int] | None = None) -> Value:
        return self.reduce("sum", range(self.rank) if axes is None else axes)

    def mean(self, axes: Iterable[int] | None = None) -> Value:
        axes = list(range(self.rank) if axes is None else axes)
        return self.sum(axes) / product(self.shape[axis] for axis in axes)

    def moment(self, axes: Iterable[int], order: int) -> Value:
        axes = sorted(axes)
        return self.derive("moment", shape=drop_axes(self.shape, axes), axes=axes, order=order)

    def softmax(self, axis: int) -> Value:
        return self.derive("softmax", axis=axis)

    def sort(self, axis: int, count: Size, *, descending: bool) -> tuple[Value, Value]:
        """The first `count` of a stable sort, in which NaN is the largest, and their positions."""
        rows = self.swap(axis, -1).cast(torch.uint8 if self.dtype == torch.bool else self.dtype)
        values = rows.derive("sort", shape=(*rows.shape[:-1], count), descending=int(descending))
        positions = values.result(1, values.shape, torch.int64)
        return values.cast(self.dtype).swap(axis, -1), positions.swap(axis, -1)

    def gather(self, indices: Value, axis: int) -> Value:
        return self.derive("gather", indices, shape=indices.shape, axis=axis)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    if len(parts) == 1:
        return first
    length = sum((part.shape[axis] for part in parts), start=0)
    return first.derive("concat", *parts[1:], shape=replace_axis(first.shape, axis, length), axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([part.reshape((*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def reachable(roots: Iterable[Value]) -> list[Value]:
    """The roots and all that they need, operands first."""
    found: dict[int, Value] = {}
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if value.id not in found:
            found[value.id] = value
            waiting += value.inputs
    return [found[key] for key in sorted(found)]
