"""Reading and writing elements at positions that tensors give."""

import math
from collections.abc import Sequence

import torch

from ..errors import UnsupportedError
from ..extents import Shape, Size, has_lengths, product, replace_axis
from ..graph import Operand, Value
from .table import Result, rule


def name_of_axis(size: Size) -> str:
    return "their axis" if has_lengths(size) else "the batch"


def _bounded(result: Value, index: Value, size: Size, *, may_wrap: bool = False) -> Value:
    """The IR gives 0 for an index out of range, where PyTorch fails."""
    if index.op == "iota" and index.shape[index.attributes["axis"]] == size:
        return result
    remedy = "keep indices within the tensor that they pick from"
    if isinstance(size, int):
        result.graph.check_range(index, -size if may_wrap else 0, size - 1, "index", remedy)
    else:
        index = index.cast(torch.int64)
        is_bad = (index >= size) | (index < (-size if may_wrap else 0))
        result.graph.forbid(is_bad, "there are", f"indices outside {name_of_axis(size)}", remedy)
    return result


def _lined_up(table: Value, index: Value, axis: int) -> Value:
    """The same index for each position on the table's other axes."""
    shape = replace_axis(table.shape, axis, *index.shape)
    return index.cast(torch.int64).broadcast(shape, range(axis, axis + index.rank))


@rule("index_select")
def _index_select(_: Result, x: Value, dim: int, index: Value) -> Value:
    x = x.reshape(x.shape or (1,))
    return _bounded(x.gather(_lined_up(x, index, x.axis(dim)), x.axis(dim)), index, x.shape[dim])


@rule("embedding")
def _embedding(
    out: Result, table: Value, index: Value, padding: int, scale_by_frequency: bool, sparse: bool
) -> Value:
    if table.tracked and (scale_by_frequency or sparse):
        raise UnsupportedError("is not supported with scale_grad_by_freq or a sparse gradient")
    rows = _index_select(out, table, 0, index)
    return rows if padding < 0 else rows.fill(_lined_up(table, index, 0).equal(padding), rows.detach())


@rule("one_hot")
def _one_hot(out: Result, labels: Value) -> Value:
    is_label = labels.spread(out.shape, [labels.rank]).equal(out.graph.iota(out.shape, labels.rank))
    return _bounded(is_label, labels, out.shape[-1])


def _corner(x: Value, shape: Shape, skipped: int = -1) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == skipped else x.slice(axis, 0, size)
    return x


@rule("gather")
def _gather(_: Result, x: Value, dim: int, index: Value) -> Value:
    x, axis = x.reshape(x.shape or (1,)), x.axis(dim)
    positions = index.reshape(index.shape or (1,)).cast(torch.int64)
    return _bounded(_corner(x, positions.shape, axis).gather(positions, axis), index, x.shape[axis])


def _scatter(
    table: Value, index: Value, values: Value, axis: int, how: str, include_self: bool = True
) -> Value:
    """`index` and `values` are as a gather from the table would have them."""
    if table.dtype == torch.bool and how not in ("none", "sum"):
        raise UnsupportedError(f"is not supported for {table.dtype}")
    if how == "none" and values.tracked:
        # The last write to a place wins. In PyTorch, those that lose get its gradient too.
        zeros = (values - values.detach()).where(abs(values) < math.inf)
        return _scatter(_scatter(table, index, values.detach(), axis, how), index, zeros, axis, "sum")
    return table.lower("scatter", index, values, axis=axis, reduction=how, include_self=int(include_self))


@rule("scatter_reduce")
def _scatter_reduce(
    out: Result, x: Value, dim: int, index: Value, source: Operand, how: str, *, include_self: bool = True
) -> Value:
    x, axis = x.reshape(x.shape or (1,)), x.axis(dim)
    positions, values = index.reshape(index.shape or (1,)).cast(torch.int64), out.take(source)
    values = _corner(values, positions.shape) if values.rank else values.expand(positions.shape)
    for other, size in enumerate(x.shape):
        if other != axis and size != positions.shape[other]:
            positions, values = (positions + 1).pad(other, 0, size) - 1, values.pad(other, 0, size)
    return _bounded(_scatter(x, positions, values, axis, how, include_self), index, x.shape[axis])


@rule("scatter")
def _scatter_plain(
    out: Result, x: Value, dim: int, index: Value, source: Operand, *, reduce: str = ""
) -> Value:
    return _scatter_reduce(out, x, dim, index, source, {"": "none", "add": "sum", "multiply": "prod"}[reduce])


rule("scatter_add")(lambda out, x, dim, index, source: _scatter_reduce(out, x, dim, index, source, "sum"))


@rule("index_fill")
def _index_fill(out: Result, x: Value, dim: int, index: Value, number: Operand) -> Value:
    """Unlike a scatter, it gives the number one gradient for each place, however often that is named."""
    x, axis = x.reshape(x.shape or (1,)), x.axis(dim)
    size, places = x.shape[axis], index.reshape((product(index.shape),)).cast(torch.int64)
    is_named = places.fill(places < 0, places + size).derive("last_write", shape=(size,), axis=0) >= 0
    return _bounded(x.fill(is_named.broadcast(x.shape, [axis]), out.take(number)), index, size, may_wrap=True)


@rule("embedding_bag _embedding_bag")
def _embedding_bag(
    out: Result, table: Value, index: Value, offsets: Value, scale_by_frequency: bool, mode: int,
    sparse: bool, weights: Value | None, _has_end: bool, padding: int | None = None,
) -> Value:  # fmt: skip
    rows = _embedding(out, table, index, -1, scale_by_frequency, sparse)
    rows = rows if weights is None else rows * weights.broadcast(rows.shape, [0])
    pairs = index.shape + offsets.shape
    has_begun = offsets.cast(torch.int64) <= out.graph.iota(pairs, 0)
    bag = has_begun.cast(torch.int64).sum([1]) - 1
    bag = bag if padding is None else bag.fill(index.equal(padding % int(table.shape[0])), -1)
    how = ("sum", "mean", "amax")[mode]
    return _scatter(out.full(0), bag.broadcast(rows.shape, [0]), rows, 0, how, include_self=False)


class _Indexed:
    """NumPy's advanced indexing, as one gather from a table whose indexed axes are joined."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        self.given = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes = list(self.given)
        rest = [axis for axis in range(x.rank) if axis not in axes]
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.order = rest[: self.axis] + axes + rest[self.axis :]
        self.shape = x.shape
        shape: list[Size] = [x.shape[axis] for axis in rest]
        shape.insert(self.axis, product(x.shape[axis] for axis in axes))
        self.table = x.transpose(self.order).reshape(tuple(shape))
        flat = x.graph.full(0, torch.int64)
        for axis, index in self.given.items():
            index = index.cast(torch.int64)
            flat = flat * x.shape[axis] + index.fill(index < 0, index + x.shape[axis])
        self.index = _lined_up(self.table, flat, self.axis)

    def bounded(self, result: Value) -> Value:
        for axis, index in self.given.items():
            _bounded(result, index, self.shape[axis], may_wrap=True)
        return result

    def restore(self, table: Value) -> Value:
        moved = table.reshape(tuple(self.shape[axis] for axis in self.order))
        return moved.transpose(map(self.order.index, range(moved.rank)))


@rule("index _unsafe_index")
def _index(_: Result, x: Value, indices: list[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return indexed.bounded(indexed.table.gather(indexed.index, indexed.axis))


@rule("index_put _unsafe_index_put _index_put_impl")
def _index_put(out: Result, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> Value:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    values = out.take(values)
    while values.shape[:1] == (1,):
        values = values.reshape(values.shape[1:])
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        axis, mask = next(iter(given.items()))
        if len(given) > 1 or values.rank > x.rank - axis - mask.rank:
            raise UnsupportedError("can assign through a mask only one value for all; use torch.where")
        chosen = mask.cast(torch.bool).broadcast(x.shape, range(axis, axis + mask.rank))
        return x.fill(chosen, x + values if accumulate else values)
    indexed = _Indexed(x, indices)
    how = "sum" if accumulate else "none"
    table = _scatter(indexed.table, indexed.index, values.expand(indexed.index.shape), indexed.axis, how)
    return indexed.restore(indexed.bounded(table))


@rule("masked_scatter")
def _masked_scatter(out: Result, x: Value, mask: Value, source: Value) -> Value:
    count, available = product(out.shape), product(source.shape)
    chosen = mask.expand(out.shape).reshape((count,))
    position = (chosen.cast(torch.int64).lower("cumsum", axis=0) - 1).where(chosen)
    picked = _bounded(source.reshape((available,)).gather(position, 0), position, available)
    return x.fill(mask, picked.reshape(out.shape))


rule("cumsum")(lambda out, x, dim: out.take(x).lower("cumsum", axis=x.axis(dim)) if x.rank else x)
rule("cumprod")(lambda out, x, dim: out.take(x).lower("cumprod", axis=x.axis(dim)) if x.rank else x)
