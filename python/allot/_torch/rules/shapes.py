"""Views, copies, joins and new tensors. PyTorch has already worked out each result's shape."""

import functools
from collections.abc import Sequence

import torch

from ..aliases import put_slice, with_zero_gradient
from ..errors import UnsupportedError
from ..extents import Shape, Size, has_batch, product, replace_axis, size_at
from ..graph import Operand, Value, concat, reachable, stack
from .table import Result, rule

rule("alias clone contiguous lift_fresh lift_fresh_copy to _to_copy type_as prims.convert_element_type")(
    lambda out, x: out.take(x)
)
rule("reshape reshape_as view view_as _unsafe_view flatten unflatten squeeze unsqueeze")(
    lambda out, x: x.reshape(out.shape)
)
rule("expand expand_as broadcast_to")(lambda out, x: x.expand(out.shape))
rule("permute")(lambda _, x, dims: x.transpose(map(x.axis, dims)))
rule("transpose")(lambda _, x, first, second: x.swap(first, second))
rule("t numpy_T")(lambda _, x: x.transpose(reversed(range(x.rank))))
rule("copy")(lambda out, _, source: out.take(source).reshape(_trim(source, len(out.shape))).expand(out.shape))

rule(
    "zero zeros zeros_like new_zeros "
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
)(lambda out: out.full(0))
rule("ones ones_like new_ones")(lambda out: out.full(1))
rule("scalar_tensor")(lambda out, number: out.full(number))
rule("fill full full_like")(lambda out, _, number: out.full(number))
rule("new_full")(lambda out, _, _size, number: out.full(number))
rule("eye")(lambda out: out.graph.iota(out.shape, 0).equal(out.graph.iota(out.shape, 1)))


def _trim(x: Operand, rank: int) -> Shape:
    return x.shape[max(x.rank - rank, 0) :] if isinstance(x, Value) else ()


def rounded(x: Value, dtype: torch.dtype) -> Value:
    """The nearest values of a 16-bit type. The gradient is rounded too."""
    exponent_bits = 8 if dtype == torch.bfloat16 else 5
    return x.derive("reduce_precision", exponent_bits=exponent_bits, mantissa_bits=15 - exponent_bits)


@rule("view.dtype")
def _view_bits(_: Result) -> Value:
    raise UnsupportedError("cannot read bits as another type")


@rule("detach")
def _detach(_: Result, x: Value) -> Value:
    # It stays a node even if nothing is tracked yet, for what is later written through it.
    return x.derive("stop_gradient") if x.dtype.is_floating_point else x


@rule("prims.broadcast_in_dim")
def _broadcast_in_dim(out: Result, x: Value, _shape: object, axes: list[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape(tuple(sizes.get(axis, 1) for axis in range(len(out.shape)))).expand(out.shape)


def _sequence(out: Result, start: Operand, step: Operand) -> Value:
    wide = out._replace(dtype=torch.float64 if out.dtype.is_floating_point else torch.int64)
    positions = wide.take(out.graph.iota(out.shape, 0))
    return positions if (start, step) == (0, 1) else positions * wide.take(step) + wide.take(start)


rule("arange.default")(lambda out: _sequence(out, 0, 1))
rule("arange")(lambda out, start, _end, step=1: _sequence(out, start, step))
rule("prims.iota")(lambda out, *, start, step: _sequence(out, start, step))


@rule("linspace")
def _linspace(out: Result, start: Operand, end: Operand) -> Value:
    wide = out._replace(dtype=torch.float64)
    gaps = (wide.take(out.shape[0]) - 1).apply("max", 1)
    return _sequence(wide, start, (wide.take(end) - wide.take(start)) / gaps)


def _from_start(x: Value, dim: int, position: Size | None) -> Size:
    if position is None:
        return 0
    if size_at(position, x.graph.sizes) >= 0:
        return position
    x.graph.require(-position - 1)
    return max(start, 0) if isinstance(start := x.shape[dim] + position, int) else start


@rule("slice")
def _slice(out: Result, x: Value, dim: int, start: Size | None, _end: object = None, step: int = 1) -> Value:
    axis = x.axis(dim)
    count = out.shape[axis]
    return x.slice(axis, 0 if count == 0 else _from_start(x, axis, start), count, step)


rule("narrow.default")(lambda out, x, dim, start: _slice(out, x, dim, start))
rule("select")(lambda _, x, dim, index: x.pick(x.axis(dim), _from_start(x, dim, index)))
rule("unbind")(lambda _, x, dim: [x.pick(x.axis(dim), index) for index in range(x.shape[dim])])


@rule("split split_with_sizes chunk unsafe_split unsafe_chunk unsafe_split_with_sizes")
def _split(out: Result, x: Value, _how: object, dim: int) -> list[Value]:
    axis = x.axis(dim)
    sizes = [shape[axis] for shape in out.shapes]
    if x.rank > 1 and axis == x.rank - 1 and len(sizes) > 1 and len(set(sizes)) == 1:
        # As an axis of their own, equal parts such as a fused query, key and value can be sharded by head.
        parts = x.reshape(replace_axis(x.shape, axis, len(sizes), sizes[0]))
        return [parts.pick(axis, index) for index in range(len(sizes))]
    return [x.slice(axis, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@rule("cat concat concatenate")
def _cat(out: Result, parts: list[Value], dim: int = 0) -> Value:
    filled = [out.take(part) for part in parts if product(part.shape) != 0]
    joined = concat(filled, dim % len(out.shape)) if filled else out.full(0)
    if empty := [part for part in parts if part.tracked and product(part.shape) == 0]:
        # Usually they are the empty rest of what the other parts are cut from, and change no gradient.
        reached = set(reachable([joined]))
        if any(x.tracked and not x.inputs and x not in reached for x in reachable(empty)):
            return functools.reduce(with_zero_gradient, empty, joined)
    return joined


rule("stack")(lambda out, parts, dim: stack([out.take(part) for part in parts], dim % len(out.shape)))


@rule("slice_scatter")
def _slice_scatter(
    _: Result, x: Value, part: Value, dim: int, start: int | None, _end: object, step: int
) -> Value:
    return put_slice(x, part.cast(x.dtype), x.axis(dim), _from_start(x, dim, start), step)


@rule("select_scatter")
def _select_scatter(out: Result, x: Value, part: Value, dim: int, index: int) -> Value:
    return _slice_scatter(out, x, part.reshape(replace_axis(x.shape, x.axis(dim), 1)), dim, index, None, 1)


@rule("repeat")
def _repeat(out: Result, x: Value, counts: Sequence[Size]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    single: list[Size] = []
    tiled: list[Size] = []
    for count, size in zip(counts, sizes, strict=True):
        single += [size] if count == 1 else [1, size]
        tiled += [size] if count == 1 else [count, size]
    return x.reshape(tuple(single)).expand(tuple(tiled)).reshape(out.shape)


@rule("flip")
def _flip(_: Result, x: Value, dims: list[int]) -> Value:
    for axis in map(x.axis, dims if x.rank else ()):
        if not has_batch(size := x.shape[axis]):
            x = x.slice(axis, size - 1, size, -1)
        else:
            x = x.gather(-x.graph.iota(x.shape, axis) + size - 1, axis)
    return x


@rule("roll")
def _roll(out: Result, x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims:
        return _roll(out, x.reshape((product(x.shape),)), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
        if not isinstance(size := x.shape[axis], int):
            x = x.gather(
                ((x.graph.iota(x.shape, axis) - shift).apply("rem", size) + size).apply("rem", size), axis
            )
        elif size and (moved := int(shift) % size):
            x = concat([x.slice(axis, size - moved, moved), x.slice(axis, 0, size - moved)], axis)
    return x


@rule("constant_pad_nd")
def pad_with(_: Result, x: Value, padding: Sequence[int], number: float | None) -> Value:
    for pair in range(len(padding) // 2):
        axis, before, after = x.rank - 1 - pair, padding[2 * pair], padding[2 * pair + 1]
        size = x.shape[axis] + before + after
        x = x.slice(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        if number and size != x.shape[axis]:
            x = put_slice(
                x.graph.full(number, x.dtype, replace_axis(x.shape, axis, size)), x, axis, max(before, 0), 1
            )
        else:
            x = x.pad(axis, max(before, 0), size)
    return x


def _diagonal_index(x: Value) -> Value:
    """How far each element lies above the diagonal of the last two axes."""
    return x.graph.iota(x.shape, x.rank - 1) - x.graph.iota(x.shape, x.rank - 2)


rule("tril")(lambda _, x, offset: x.where(_diagonal_index(x) <= offset))
rule("triu")(lambda _, x, offset: x.where(_diagonal_index(x) >= offset))


@rule("diagonal")
def _diagonal(out: Result, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [x.axis(first), x.axis(second)]
    x = x.transpose([axis for axis in range(x.rank) if axis not in pair] + pair)
    rows = x.slice(x.rank - 2, max(-offset, 0), out.shape[-1])
    return rows.gather(out.graph.iota(out.shape, x.rank - 2) + max(offset, 0), x.rank - 1)


@rule("unfold")
def _unfold(out: Result, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x.expand(out.shape)
    axis = x.axis(dim)
    shape = replace_axis(x.shape, axis, out.shape[axis], size)
    if size == step:
        windows = x.slice(axis, 0, out.shape[axis] * size).reshape(shape)
    else:
        windows = x.gather(x.graph.iota(shape, axis) * step + x.graph.iota(shape, axis + 1), axis)
    return windows.transpose([*(other for other in range(len(shape)) if other != axis + 1), axis + 1])


@rule("as_strided")
def _as_strided(out: Result, x: Value, _size: object, strides: list[Size], offset: Size | None) -> Value:
    """The interpreter lets only a dense tensor that starts its memory come here."""
    position = out.graph.full(offset or 0, torch.int64, out.shape)
    for axis, stride in enumerate(strides):
        position = position + out.graph.iota(out.shape, axis) * stride
    return x.reshape((product(x.shape),)).gather(position, 0)
