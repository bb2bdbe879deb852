"""Products, normalisations, softmax and attention, mostly as the compiler's own functions."""

import math
from collections.abc import Iterable, Sequence

import torch

from ..aliases import with_zero_gradient
from ..errors import FixedSizeError
from ..extents import common_shape, drop_axes, product, replace_axis
from ..graph import Value
from .table import Result, rule


def matmul(x: Value, y: Value) -> Value:
    rows, columns = x.shape[-2:-1], y.shape[-1:] if y.rank > 1 else ()
    return x.lower("matmul", y, shape=(*common_shape([x.shape[:-2], y.shape[:-2]]), *rows, *columns))


def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    y = matmul(x, weight.swap(0, -1))
    return y if bias is None else y.lower("add_bias", bias)


rule("matmul mm bmm mv")(lambda _, x, y: matmul(x, y))
rule("dot vdot")(lambda _, x, y: (x * y).sum())
rule("linear")(lambda _, x, weight, bias: linear(x, weight, bias))


@rule("addmm addmv baddbmm")
def _addmm(_: Result, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    result = matmul(x, y) * alpha
    if beta == 0:
        return with_zero_gradient(result, bias) if bias.tracked else result
    return result + bias * beta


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


def _standardize(x: Value, axes: Iterable[int], epsilon: float) -> list[Value]:
    """With the mean, the inverse deviation and the biased variance."""
    axes = list(axes)
    y = x.lower("standardize", axes=axes, epsilon=float(epsilon))
    return [y, *(y.result(index, drop_axes(x.shape, axes)) for index in (1, 2, 3))]


@rule("layer_norm native_layer_norm")
def _layer_norm(
    _: Result, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    y, *statistics = _standardize(x, range(x.rank - len(shape), x.rank), epsilon)
    y = y if weight is None else y * weight
    return [y if bias is None else y + bias, *map(Value.detach, statistics)]


@rule("rms_norm")
def _rms_norm(
    _: Result, x: Value, shape: Sequence[int], weight: Value | None, epsilon: float | None
) -> Value:
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else float(epsilon)
    y = x.lower("rms_norm", axes=list(range(x.rank - len(shape), x.rank)), epsilon=epsilon)
    return y if weight is None else y * weight


@rule("group_norm")
def _group_norm(
    _: Result, x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    if not isinstance(x.shape[1], int):
        raise FixedSizeError("it needs its channels as a plain number")
    y = x.lower("group_norm", groups=int(groups), epsilon=float(epsilon))
    return [
        channel_affine(y, weight, bias),
        *(y.result(index, (x.shape[0], groups)).detach() for index in (1, 2)),
    ]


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
    y, mean, inverse_deviation, variance = _standardize(x, axes, epsilon)
    if running_mean is not None or running_variance is not None:
        # An instance norm has statistics for each row.
        seen = [each.mean(range(each.rank - 1)) for each in (mean, variance)]
        count = x.like(product(x.shape[axis] for axis in axes))
        old = running_mean or seen[0], running_variance or seen[1]
        moved = old[0].lower("move_statistics", old[1], *seen, count, momentum=float(momentum))
        out.changes.update(zip(old, (moved, moved.result(1, moved.shape)), strict=True))
    return [channel_affine(y, weight, bias), mean.detach(), inverse_deviation.detach()]


@rule("batch_norm native_batch_norm _native_batch_norm_legit.default")
def _batch_norm(out: Result, x: Value, *args: object) -> list[Value]:
    return _normalize_channels(out, [0, *range(2, x.rank)], x, *args[:7])  # type: ignore[arg-type]


rule("instance_norm")(lambda out, x, *args: _normalize_channels(out, list(range(2, x.rank)), x, *args[:7]))
rule("_native_batch_norm_legit.no_stats")(
    lambda out, x, weight, bias, *args: _batch_norm(out, x, weight, bias, None, None, *args)
)
rule("_batch_norm_with_update")(lambda out, *args: _batch_norm(out, *args[:5], True, *args[5:]))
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
    return x.lower("repeat_heads", shape=replace_axis(x.shape, x.rank - 3, heads), heads=heads)
