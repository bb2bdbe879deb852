"""Turns PyTorch's views and in-place ops into values that never change."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from .errors import UnsupportedError
from .extents import Size
from .graph import Value


class Layout(NamedTuple):
    """How PyTorch would keep a tensor."""

    dtype: torch.dtype
    device: torch.device
    # Its axes, from the one with the longest stride.
    order: tuple[int, ...]
    # Whether it fills its memory, with each element once.
    is_dense: bool

    @staticmethod
    def of(x: torch.Tensor) -> "Layout":
        sizes, strides = (
            [each if isinstance(each, int) else each.node.hint for each in part]
            for part in (x.shape, x.stride())
        )
        # An axis of one element, or of one that is repeated, may have any stride. It keeps its place.
        moving = [axis for axis in range(x.dim()) if sizes[axis] > 1 and strides[axis] > 0]
        ranked = iter(sorted(moving, key=lambda axis: -strides[axis]))
        order = tuple(next(ranked) if axis in moving else axis for axis in range(x.dim()))
        is_dense = all(
            sizes[axis] <= 1 or strides[axis] == math.prod(sizes[later] for later in order[at + 1 :])
            for at, axis in enumerate(order)
        )
        return Layout(x.dtype, x.device, order, is_dense)


class Slot:
    """A tensor that owns its memory."""

    def __init__(self, value: Value, layout: Layout | None = None) -> None:
        self._value, self.layout = value, layout

    def read(self) -> Value:
        return self._value

    def write(self, value: Value) -> None:
        self._value = value

    def root(self) -> "Slot":
        return self


class View(Slot):
    """A tensor that shares the memory of `parent`. `derive` computes it from the parent's value."""

    def __init__(self, value: Value, parent: Slot, derive: Callable[[Value], Value]) -> None:
        super().__init__(value)
        self._parent, self._source, self._derive = parent, parent.read(), derive
        self._derived = value

    def read(self) -> Value:
        if (source := self._parent.read()) is not self._source:
            self._source = source
            self._value = self._derived = self._derive(source)
        return self._value

    def root(self) -> Slot:
        return self._parent.root()

    def write(self, value: Value) -> None:
        self.read()
        whole, step = value, self._derived
        while step is not self._source:
            whole, step = _put_back(step, whole), step.inputs[0]
        self._parent.write(whole)
        self.read()
        # A detached view keeps a history of its own.
        self._value = value


def unrecorded(old: Value, new: Value) -> Value:
    """A change that autograd does not see: the values are `new`, and their gradient still goes to `old`."""
    return new.detach() + (old - old.detach()) if old.tracked else new.detach()


def with_zero_gradient(value: Value, source: Value) -> Value:
    """The same values, which pass gradients of 0 to `source`. To an optimizer, that is not as if none did."""
    return value + source.apply("sign").where(source.equal(0)).sum().cast(value.dtype)


def _put_back(view: Value, value: Value) -> Value:
    """The operand of `view`, with the elements that it shows replaced by `value`."""
    match view.op:
        case "stop_gradient":
            return unrecorded(view.inputs[0], value)
        case "reshape":
            return value.reshape(view.inputs[0].shape)
        case "transpose":
            return value.transpose(map(view.attributes["perm"].index, range(view.rank)))
        case "slice":
            return put_slice(view.inputs[0], value, **view.attributes)
    raise UnsupportedError("cannot write through this kind of view")


def put_slice(whole: Value, part: Value, axis: int, start: Size, step: int) -> Value:
    size = whole.shape[axis]
    is_part = whole.graph.full(True, torch.bool, (part.shape[axis],)).pad(0, start, size, step)
    return part.pad(axis, start, size, step).where(is_part.broadcast(whole.shape, [axis]), whole)
