"""Sums, extremes, spreads, norms and sorting."""

import math
from collections.abc import Sequence

import torch

from ..extents import drop_axes, product
from ..graph import Operand, Value
from .elementwise import promoted, root
from .table import Result, axes_of, rule

type Dims = int | Sequence[int] | None

rule("sum")(lambda out, x, dims=None: out.take(x).sum(axes_of(x, dims)))
rule("mean")(lambda out, x, dims=None: out.take(x).mean(axes_of(x, dims)))
rule("prod")(lambda out, x, dims=None: out.take(x).reduce("product", axes_of(x, dims)))
rule("amax max.default")(lambda _, x, dims=None: x.reduce("max", axes_of(x, dims)))
rule("amin min.default")(lambda _, x, dims=None: x.reduce("min", axes_of(x, dims)))
rule("aminmax")(lambda _, x, *, dim=None: [x.reduce(kind, axes_of(x, dim)) for kind in ("min", "max")])
rule("any")(lambda _, x, dims=None: x.cast(torch.bool).reduce("max", axes_of(x, dims)))
rule("all")(lambda _, x, dims=None: x.cast(torch.bool).reduce("min", axes_of(x, dims)))
rule("argmax")(lambda _, x, dims: x.reduce("argmax", axes_of(x, dims)))
rule("argmin")(lambda _, x, dims: x.reduce("argmin", axes_of(x, dims)))


def _extreme(x: Value, dim: int, kind: str) -> tuple[Value, Value]:
    """Unlike `amax`, it gives all of the gradient to the first of equal elements."""
    position = x.reduce(kind, axes_of(x, dim))
    return x.gather(position, x.axis(dim)) if x.rank else x, position


rule("max.dim")(lambda _, x, dim: _extreme(x, dim, "argmax"))
rule("min.dim")(lambda _, x, dim: _extreme(x, dim, "argmin"))


def _variance_and_mean(x: Value, args: Sequence[object], correction: float | None) -> tuple[Value, Value]:
    """The overloads take (unbiased), (dims, unbiased, keepdim) or (dims) with a correction."""
    axes = axes_of(x, args[0] if args and isinstance(args[0], list) else None)
    if correction is None:
        correction = next((int(arg) for arg in args if isinstance(arg, int)), 1)
    count = x.like(product(x.shape[axis] for axis in axes))
    if x.dtype == torch.float32:
        biased, mean = x.moment(axes, 2), x.moment(axes, 1)
    else:
        centred = x - (mean := x.mean(axes)).spread(x.shape, axes)
        biased = (centred * centred).mean(axes)
    return biased * (count / (count - correction).apply("max", 0)), mean


@rule("var var_mean")
def _var(_: Result, x: Value, *args: object, correction: float | None = None) -> tuple[Value, Value]:
    return _variance_and_mean(x, args, correction)


@rule("std std_mean")
def _std(_: Result, x: Value, *args: object, correction: float | None = None) -> tuple[Value, Value]:
    variance, mean = _variance_and_mean(x, args, correction)
    return root(variance), mean


@rule("norm linalg_vector_norm")
def _norm(out: Result, x: Value, order: float | None = 2, dims: Dims = None) -> Value:
    x, axes = out.take(x), axes_of(x, dims)
    if order is None or order == 2:
        return root((x * x).sum(axes))
    if order == 0:
        return (~x.equal(0)).cast(out.dtype).sum(axes)
    if math.isinf(order):
        return abs(x).reduce("max" if order > 0 else "min", axes)
    if 0 < order < 1:
        # The power's slope at 0 is infinite, and PyTorch gives such elements no gradient.
        is_zero = x.equal(0)
        return root(abs(x).fill(is_zero, 1).apply("pow", order).fill(is_zero, 0).sum(axes), order)
    return abs(x).sum(axes) if order == 1 else root(abs(x).apply("pow", order).sum(axes), order)


@rule("cdist _cdist_forward _euclidean_dist")
def _cdist(out: Result, x: Value, y: Value, order: float = 2) -> Value:
    rows, columns = x.reshape((*x.shape[:-1], 1, x.shape[-1])), y.reshape((*y.shape[:-2], 1, *y.shape[-2:]))
    return _norm(out, rows - columns, order, -1)


@rule("_pdist_forward")
def _pdist(out: Result, x: Value, order: float) -> Value:
    count = int(x.shape[0])
    first, second = torch.triu_indices(count, count, 1)
    return (
        _cdist(out, x, x, order)
        .reshape((count * count,))
        .gather(out.graph.constant(first * count + second), 0)
    )


@rule("_weight_norm _weight_norm_interface")
def _weight_norm(out: Result, direction: Value, length: Value, dim: int) -> Value:
    axes = [axis for axis in range(direction.rank) if axis != dim]
    return direction * (length / root((direction * direction).sum(axes)).reshape(length.shape))


@rule("logsumexp")
def _logsumexp(out: Result, x: Value, dims: Dims) -> Value:
    x, axes = out.take(x), axes_of(x, dims)
    return x.lower("log_sum_exp", shape=drop_axes(x.shape, axes), axes=axes) if axes else x


@rule("sort.default topk")
def _sort(out: Result, x: Value, *args: int) -> tuple[Value, Value]:
    dim, descending = args[:2] if len(args) == 2 else args[1:3]
    if x.rank == 0 or out.shape[dim] == 1:
        return _extreme(x, dim, "argmax" if descending else "argmin")
    return x.sort(x.axis(dim), out.shape[dim], descending=bool(descending))


rule("sort.stable")(lambda out, x, *, dim, descending: _sort(out, x, dim, descending))


@rule("median.dim")
def _median(_: Result, x: Value, dim: int) -> list[Value]:
    """It is NaN if any element is."""
    x = x.reshape(x.shape or (1,))
    axis, count = x.axis(dim), (int(x.shape[dim]) + 1) // 2
    middle = x.detach().sort(axis, count, descending=False)[1].pick(axis, count - 1)
    is_nan = ~x.equal(x)
    position = is_nan.reduce("argmax", [axis]).where(is_nan.reduce("max", [axis]), middle)
    return [x.gather(position, axis), position]


@rule("median.default")
def _median_of_all(out: Result, x: Value) -> Value:
    """Elements that equal it share its gradient."""
    median = _median(out, x.reshape((product(x.shape),)), 0)[0]
    if not x.tracked:
        return median
    is_median = x.equal(median)
    return median.detach() + (x - x.detach()).where(is_median & (abs(x) < math.inf)).sum() / is_median.cast(
        x.dtype
    ).sum().apply("max", 1)


@rule("searchsorted")
def _searchsorted(
    out: Result, ordered: Value, given: Operand, *, right: bool = False, side: str | None = None,
    sorter: Value | None = None,
) -> Value:  # fmt: skip
    """A binary search, which halves its ranges as PyTorch's does."""
    ordered, x = promoted(out, ordered, given) if not isinstance(given, Value) else (ordered, given)
    common, axis, size = torch.promote_types(x.dtype, ordered.dtype), ordered.rank - 1, int(ordered.shape[-1])
    ordered, x = ordered.detach().cast(common), x.detach().cast(common)
    ordered = ordered if sorter is None else ordered.gather(sorter, axis)
    low, high = (out.graph.full(end, torch.int64, x.shape) for end in (0, size))
    for _ in range(size.bit_length()):
        middle = (low + high).apply("shift_right", 1)
        found = ordered.gather(middle, axis)
        is_later = ~(found > x if right or side == "right" else found >= x) & (low < high)
        low, high = (middle + 1).where(is_later, low), high.where(is_later, middle)
    return low


rule("bucketize")(lambda out, x, boundaries, *, right=False: _searchsorted(out, boundaries, x, right=right))


@rule("repeat_interleave.Tensor")
def _repeat_interleave(out: Result, counts: Value) -> Value:
    """The position that each element of the result repeats."""
    counts = counts.cast(torch.int64)
    is_bad = ~counts.sum().equal(out.shape[0]) | (counts < 0).reduce("max", [0])
    problem = "list of counts that are negative or do not add up to output_size"
    out.graph.forbid(is_bad, "repeat_interleave has", problem, "give their sum as output_size")
    return _searchsorted(out, counts.lower("cumsum", axis=0), out.graph.iota(out.shape, 0), right=True)
