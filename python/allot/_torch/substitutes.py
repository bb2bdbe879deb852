"""What is traced in place of calls that the dispatcher does not see, or that would fix the batch."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from .nodes import name_of_call

BEYOND_MINLENGTH = "bincount has a value of minlength or more, so its shape depends on the data"


def _by_name(original: Callable[..., Any], substitute: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo may pass any argument by position."""
    signature = inspect.signature(original)
    return lambda *args, **kwargs: substitute(**signature.bind(*args, **kwargs).arguments)


def _reduced(losses: Tensor, options: dict[str, Any]) -> Tensor:
    reduction = options.get("reduction", "mean")
    if options.get("size_average") is not None or options.get("reduce") is not None:
        reduction = torch.nn._reduction.legacy_get_string(options.get("size_average"), options.get("reduce"))
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    if not target.is_floating_point() or target.shape != input.shape:
        return functional.cross_entropy(input, target, **options)
    axis = min(input.dim() - 1, 1)
    if smoothing := options.get("label_smoothing"):
        target = target * (1 - smoothing) + smoothing / input.shape[axis]
    if (weight := options.get("weight")) is not None:
        target = target * weight.view(-1, *[1] * (input.dim() - 1 - axis))
    return _reduced(-(input.log_softmax(axis) * target).sum(axis), options)


def is_speculative(node: fx.Node) -> bool:
    return name_of_call(node) == "bincount"


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Takes `minlength` for the length. If a run shows otherwise, PyTorch counts from then on."""
    if minlength < 1:
        return input.bincount(weights, minlength)
    torch._assert_async((input.long() < minlength).all(), BEYOND_MINLENGTH)
    if weights is None:
        weights = torch.ones_like(input, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(minlength).scatter_add(0, input.long().clamp(max=minlength - 1), weights)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    shape = [own if size == 1 else size for size, own in zip(indices.shape, input.shape, strict=True)]
    shape[dim] = indices.shape[dim]
    positions, shape[dim] = indices.expand(shape), input.shape[dim]
    return input.expand(shape).gather(dim, positions.where(positions >= 0, positions + shape[dim]))


def _fill_diagonal(x: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    if wrap or x.dim() != 2:
        return x.fill_diagonal_(fill_value, wrap)
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
    return x.masked_fill_(rows[:, None] == columns, fill_value)


SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch._C._autograd._get_data_attr: Tensor.detach,  # type: ignore[attr-defined]
    torch._C._log_api_usage_once: lambda _: None,
    functional.cross_entropy: _by_name(functional.cross_entropy, _cross_entropy),
    torch.bincount: _bincount,
    Tensor.bincount: _bincount,
    torch.take_along_dim: _take_along_dim,
    Tensor.take_along_dim: _take_along_dim,
    Tensor.fill_diagonal_: _fill_diagonal,
}
