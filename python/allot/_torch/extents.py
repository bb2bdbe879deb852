"""Sizes that depend on the batch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from .errors import FixedBatchError


@dataclass(frozen=True)
class Extent:
    """`scale` * B ** `power`, where neither is 0. Arithmetic that leaves this form raises FixedBatchError."""

    scale: int
    power: int

    def __mul__(self, other: Size) -> Size:
        scale, power = _terms(other)
        return extent(self.scale * scale, self.power + power)

    def __add__(self, other: Size) -> Size:
        scale, power = _terms(other)
        if scale != 0 and power != self.power:
            raise FixedBatchError(f"it needs a size of {self} + {other}")
        return extent(self.scale + scale, self.power)

    __rmul__ = __mul__
    __radd__ = __add__

    def __neg__(self) -> Extent:
        return Extent(-self.scale, self.power)

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        scale, power = _terms(other)
        if self.scale % scale != 0 or power > self.power:
            raise FixedBatchError(f"it needs a size of {self} / {other}")
        return extent(self.scale // scale, self.power - power)

    def __index__(self) -> NoReturn:
        raise FixedBatchError(f"it needs {self} as a plain number")

    def __str__(self) -> str:
        return ("" if self.scale == 1 else str(self.scale)) + ("B" if self.power == 1 else f"B^{self.power}")


type Size = int | Extent
type Shape = tuple[Size, ...]


def extent(scale: int, power: int) -> Size:
    return Extent(scale, power) if scale != 0 and power != 0 else scale


def _terms(size: Size) -> tuple[int, int]:
    return (size.scale, size.power) if isinstance(size, Extent) else (size, 0)


def size_at(size: Size, batch: int) -> int:
    scale, power = _terms(size)
    return int(scale * batch**power)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def drop_axes(shape: Shape, axes: Iterable[int]) -> Shape:
    dropped = set(axes)
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """What they broadcast to, as in NumPy. PyTorch has checked that they do."""
    joint: Shape = ()
    for shape in shapes:
        rank = max(len(joint), len(shape))
        old, new = ((1,) * (rank - len(sizes)) + sizes for sizes in (joint, shape))
        joint = tuple(b if a == 1 else a for a, b in zip(old, new, strict=True))
    return joint
