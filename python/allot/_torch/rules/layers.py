"""Products, normalisations, softmax and attention, built from the IR's composites."""

import math
from collections.abc import Iterable, Sequence

import torch

from ..extents import common_shape, product, replace_axis
from ..graph import Value
from .table import Result, rule


def matmul(x: Value, y: Value) -> Value:
    """As torch.matmul. All rows that meet one matrix make one product."""
    if y.rank <= 2:
        rows = x.reshape((product(x.shape[:-1]), x.shape[-1]))
        columns = y if y.rank == 2 else y.reshape((*y.shape, 1))
        flat = rows.derive("matmul", columns, shape=(rows.shape[0], columns.shape[1]))
        return flat.reshape(x.shape[:-1] + y.shape[1:])
    if x.rank == 1:
        return matmul(x.reshape((1, *x.shape)), y).reshape((*y.shape[:-2], y.shape[-1]))
    batch = common_shape([x.shape[:-2], y.shape[:-2]])
    shape = (*batch, x.shape[-2], y.shape[-1])
    return x.expand(batch + x.shape[-2:]).derive("matmul", y.expand(batch + y.shape[-2:]), shape=shape)


def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    # The bias comes before the reshape, where the library call can absorb it.
    flat = matmul(x.reshape((product(x.shape[:-1]), x.shape[-1])), weight.swap(0, -1))
    return (flat if bias is None else flat + bias).reshape(x.shape[:-1] + weight.shape[:-1])


rule("matmul mm bmm mv")(lambda _, x, y: matmul(x, y))
rule("dot vdot")(lambda _, x, y: (x * y).sum())
rule("linear")(lambda _, x, weight, bias: linear(x, weight, bias))


@rule("addmm addmv baddbmm")
def _addmm(_: Result, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    result = matmul(x, y) * alpha
    return result if beta == 0 else result + bias * beta


@rule("bilinear")
def _bilinear(out: Result, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    outer = x.reshape((*x.shape, 1)) * y.reshape((*y.shape[:-1], 1, y.shape[-1]))
    pairs = product(weight.shape[1:])
    return linear(outer.reshape((*x.shape[:-1], pairs)), weight.reshape((weight.shape[0], pairs)), bias)


rule("softmax _softmax")(lambda out, x, dim: out.take(x).reshape(x.shape or (1,)).softmax(x.axis(dim)))
rule("log_softmax _log_softmax")(
    lambda out, x, dim: out.take(x).reshape(x.shape or (1,)).derive("softmax", axis=x.axis(dim), log=1)
)


def channel_affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight.broadcast(x.shape, [1])
    return x if bias is None else x + bias.broadcast(x.shape, [1])


def _standardize(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean and the biased variance."""
    axes = list(axes)
    mean, variance = x.moment(axes, 1), x.moment(axes, 2)
    return x.derive("normalize", mean, variance, axes=axes, epsilon=float(epsilon)), mean, variance


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / (variance + epsilon).apply("sqrt")


@rule("layer_norm native_layer_norm")
def _layer_norm(
    _: Result, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    y, mean, variance = _standardize(x, range(x.rank - len(shape), x.rank), epsilon)
    y = y if weight is None else y * weight
    return [y if bias is None else y + bias, mean, _inverse_deviation(variance, epsilon)]


@rule("rms_norm")
def _rms_norm(
    _: Result, x: Value, shape: Sequence[int], weight: Value | None, epsilon: float | None
) -> Value:
    axes = range(x.rank - len(shape), x.rank)
    scale = _inverse_deviation((x * x).mean(axes), torch.finfo(x.dtype).eps if epsilon is None else epsilon)
    return x * scale.spread(x.shape, axes) * (1 if weight is None else weight)


@rule("group_norm")
def _group_norm(
    _: Result, x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    grouped = x.reshape(replace_axis(x.shape, 1, groups, x.shape[1] // groups))
    y, mean, variance = _standardize(grouped, range(2, grouped.rank), epsilon)
    return [channel_affine(y.reshape(x.shape), weight, bias), mean, _inverse_deviation(variance, epsilon)]


rule("native_group_norm")(
    lambda out, x, weight, bias, _n, _c, _area, groups, epsilon: _group_norm(
        out, x, groups, weight, bias, epsilon
    )
)


def _normalize_channels(
    out: Result, axes: list[int], x: Value, weight: Value | None, bias: Value | None,
    running_mean: Value | None, running_variance: Value | None, use_input: bool, momentum: float,
    epsilon: float,
) -> list[Value]:  # fmt: skip
    if not use_input and running_mean is not None and running_variance is not None:
        others = [0, *range(2, x.rank)]
        y = x.derive("normalize", running_mean, running_variance, axes=others, epsilon=float(epsilon))
        return [channel_affine(y, weight, bias)]
    y, mean, variance = _standardize(x, axes, epsilon)
    count = x.like(product(x.shape[axis] for axis in axes))
    for running, seen in (
        (running_mean, mean),
        (running_variance, variance * (count / (count - 1).apply("max", 1))),
    ):
        if running is not None:
            out.changes[running] = running * (1 - momentum) + seen.mean(range(seen.rank - 1)) * momentum
    return [channel_affine(y, weight, bias), mean, _inverse_deviation(variance, epsilon)]


@rule("batch_norm native_batch_norm _native_batch_norm_legit.default")
def _batch_norm(out: Result, x: Value, *args: object) -> list[Value]:
    return _normalize_channels(out, [0, *range(2, x.rank)], x, *args[:7])  # type: ignore[arg-type]


rule("instance_norm")(lambda out, x, *args: _normalize_channels(out, list(range(2, x.rank)), x, *args[:7]))
rule("_native_batch_norm_legit.no_stats")(
    lambda out, x, weight, bias, *args: _batch_norm(out, x, weight, bias, None, None, *args)
)
rule("_native_batch_norm_legit_no_training")(lambda out, *args: _batch_norm(out, *args[:5], False, *args[5:]))


@rule("_safe_softmax")
def _safe_softmax(out: Result, scores: Value, dim: int) -> Value:
    """A row of nothing but -inf gives zeros."""
    return out.take(scores).lower("masked_softmax", axis=scores.axis(dim))


@rule("scaled_dot_product_attention")
def _attention(
    out: Result, query: Value, key: Value, value: Value, mask: Value | None, dropout: float, is_causal: bool,
    *, scale: float | None = None, enable_gqa: bool = False,
) -> Value:  # fmt: skip
    if enable_gqa:
        key, value = (_repeat_heads(x, int(query.shape[-3])) for x in (key, value))
    scores = matmul(query, key.swap(-1, -2)) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    last = scores.rank - 1
    if is_causal:
        scores = scores.where(
            out.graph.iota(scores.shape, last) <= out.graph.iota(scores.shape, last - 1), -math.inf
        )
    if mask is None:
        weights = scores.softmax(last)
    else:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        weights = _safe_softmax(out, scores, last)
    return matmul(out.graph.dropout(weights, dropout) if dropout else weights, value)


def _repeat_heads(x: Value, heads: int) -> Value:
    axis = x.rank - 3
    shared = replace_axis(x.shape, axis, x.shape[axis], heads // int(x.shape[axis]))
    return x.spread(shared, [axis + 1]).reshape(replace_axis(x.shape, axis, heads))
