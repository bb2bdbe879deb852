"""The compiler's `lower.` functions, each as the op of PyTorch's that it came from. See reference.py."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .graph import RECURRENCES

_SAME_NAMES = "tan sinh cosh atan asin acos asinh acosh atanh expm1"
_WITHOUT_ATTRIBUTES: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAMES.split()},
    "matmul": torch.matmul,
    "add_bias": torch.add,
    "binary_cross_entropy": lambda x, y: functional.binary_cross_entropy(x, y, reduction="none"),
    "binary_cross_entropy_with_logits": lambda x, y, weight: functional.binary_cross_entropy_with_logits(
        x, y, pos_weight=weight, reduction="none"
    ),
    "mish": functional.mish,
    "hard_swish": functional.hardswish,
    "leaky_relu": lambda x, slope: x.where(x > 0, x * slope),
    "root_of_sum": lambda x: x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0),
}


def call(function: str, operands: Sequence[Tensor], given: Mapping[str, Any]) -> Any:
    """Gives the function's result, or a sequence of them."""
    if function in _WITHOUT_ATTRIBUTES:
        return _WITHOUT_ATTRIBUTES[function](*operands)
    if f"lower.{function}" in RECURRENCES:
        return _recur(function.removeprefix("projected_"), operands, bool(given["backwards"]))
    x, weight = operands[0], operands[-1]

    def for_rank(name: str) -> Any:
        return getattr(functional, f"{name}{x.dim() - 2}d")

    size, stride, padding, gap = map(given.get, ("size", "strides", "pad_begin", "dilations"))
    match function:
        case "elu":
            return functional.elu(x, given["alpha"])
        case "gelu":
            return functional.gelu(x, approximate="tanh" if given["tanh"] else "none")
        case "softplus":
            return functional.softplus(x, threshold=given["threshold"])
        case "hard_tanh":
            return functional.hardtanh(x, given["low"], given["high"])
        case "masked_softmax":
            return torch.ops.aten._safe_softmax(x, given["axis"])
        case "cumsum" | "cumprod":
            return getattr(x, function)(given["axis"])
        case "log_sum_exp":
            return x.logsumexp(given["axes"])
        case "pad_from_itself":
            return _padded(x, given, {"edge": "replicate", "wrap": "circular"}.get(given["mode"], "reflect"))
        case "convolution":
            return for_rank("conv")(_padded(x, given), weight, None, stride, 0, gap, given["groups"])
        case "transposed_convolution":
            extra = given["output_padding"]
            return for_rank("conv_transpose")(x, weight, None, stride, padding, extra, given["groups"], gap)
        case "max_pool" | "max_pool_indices":
            pooled = for_rank("max_pool")(x, size, stride, padding, gap, bool(given["ceil_mode"]), True)
            return pooled[function == "max_pool_indices"]
        case "average_pool":
            flags = bool(given["ceil_mode"]), bool(given["count_padding"])
            return for_rank("avg_pool")(x, size, stride, padding, *flags)
        case "adaptive_average_pool":
            return for_rank("adaptive_avg_pool")(x, size)
        case "repeat_heads":
            return x.repeat_interleave(given["heads"] // x.shape[-3], -3)
        case "standardize":
            return _standardize(x, given["axes"], given["epsilon"])
        case "group_norm":
            y, *statistics = _standardize(x.reshape(len(x), given["groups"], -1), [2], given["epsilon"])
            return y.reshape(x.shape), *statistics
        case "rms_norm":
            return x * (x.square().mean(given["axes"], keepdim=True) + given["epsilon"]).rsqrt()
        case "move_statistics":
            _, variance, seen_mean, seen_variance, count = operands
            unbiased = seen_variance * count / (count - 1).clamp(min=1)
            return x.lerp(seen_mean, given["momentum"]), variance.lerp(unbiased, given["momentum"])
        case "negative_log_likelihood":
            # With smoothing the scores come from a log-softmax, and a second one changes nothing.
            loss = functional.cross_entropy if given["smoothing"] else functional.nll_loss
            more: dict[str, Any] = {"label_smoothing": given["smoothing"]} if given["smoothing"] else {}
            weights = weight if weight.dim() else None
            return loss(
                x, operands[1], weights, ignore_index=given["ignored"], reduction=given["reduction"], **more
            )
        case "scatter":
            return _scatter(x, operands[1], weight, given)
    raise AssertionError(f"no rule makes the op {function}")


def _padded(x: Tensor, window: Mapping[str, Any], mode: str = "constant") -> Tensor:
    pairs = zip(window["pad_begin"][::-1], window["pad_end"][::-1], strict=True)
    return functional.pad(x, list(itertools.chain(*pairs)), mode)


def _standardize(x: Tensor, axes: list[int], epsilon: float) -> list[Tensor]:
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    factor = (variance + epsilon).rsqrt()
    return [(x - mean) * factor, *(each.squeeze(axes) for each in (mean, factor, variance))]


def _recur(kind: str, operands: Sequence[Tensor], backwards: bool) -> list[Tensor]:
    x = operands[0].flip(1) if backwards else operands[0]
    state, weights = [each[None] for each in operands[5:7]], [*operands[1:5], *operands[7:]]
    # The fused layers of cuDNN have no second derivative.
    with torch.backends.cudnn.flags(enabled=False):
        layer = getattr(torch, kind)
        y, *ends = layer(x, state if kind == "lstm" else state[0], weights, True, 1, 0.0, True, False, True)
    return [y.flip(1) if backwards else y, *(end[0] for end in ends)]


def _scatter(table: Tensor, indices: Tensor, values: Tensor, given: Mapping[str, Any]) -> Tensor:
    axis, size = given["axis"], table.shape[given["axis"]]
    listed = (*table.shape[:axis], -1, *table.shape[axis + 1 :])
    # An index out of range writes to a place beyond the table.
    places = indices.masked_fill((indices < 0) | (indices >= size), size).reshape(listed)
    wider = torch.cat([table, torch.zeros_like(table.narrow(axis, 0, 1))], axis)
    if given["reduction"] == "none":
        order = torch.ones_like(places).cumsum(axis)
        last = torch.zeros_like(wider, dtype=torch.int64).scatter_reduce(axis, places, order, "amax")
        wider = wider.where(last == 0, values.reshape(listed).gather(axis, (last - 1).clamp(min=0)))
    else:
        includes = bool(given["include_self"])
        wider = wider.scatter_reduce(
            axis, places, values.reshape(listed), given["reduction"], include_self=includes
        )
    return wider.narrow(axis, 0, size)
