"""Computes a graph of the IR with PyTorch's ops, which PyTorch can then differentiate to any order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import reference_functions
from .extents import Sizes, shape_at, size_at
from .functions import Application
from .graph import Splat, Value, reachable

_UNARY = "neg abs sign exp log log1p sqrt tanh erf sin cos floor ceil round sigmoid relu"
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_UNARY.split(), "add", "sub", "mul", "pow")},
    **{name: getattr(torch, f"bitwise_{name}") for name in ("not", "and", "or", "xor")},
    "div": lambda x, y: x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc"),
    "rem": torch.fmod,
    "max": torch.maximum,
    "min": torch.minimum,
    "equal": torch.eq,
    "less": torch.lt,
    "less_equal": torch.le,
    "shift_right": torch.bitwise_right_shift,
    "select": torch.where,
    "stop_gradient": Tensor.detach,
}


def draw_of(x: Value, sizes: Sizes) -> Value:
    """A value with the draws of a `random` or the factors of a `dropout`, which needs only the seed."""
    shape = tuple(shape_at(x.shape, sizes))
    ones = [x.graph.full(1, x.dtype, shape)] if x.op == "dropout" else []
    return x.graph.node(x.op, [*ones, *x.inputs[-2:]], x.dtype, shape, **x.attributes)


def evaluate(
    roots: Sequence[Value],
    given: Mapping[Value, Tensor],
    draws: Mapping[Value, Tensor],
    applications: Mapping[Value, Application],
    sizes: Sizes,
    gpu: torch.device | None,
) -> list[Tensor]:
    """`given` has the inputs and variables, and `draws` the values of `draw_of`."""
    device = gpu or torch.device("cpu")
    tensors = {value: x.to(device) for value, x in given.items()}
    results: dict[Value, Sequence[Tensor]] = {}
    with device, torch.autocast(device.type, enabled=False):
        for x in reachable(roots):
            if x in applications:
                tensors[x] = applications[x].compute(tensors, sizes)
            elif x.op in ("random", "dropout"):
                tensors[x] = draws[x].to(device) * (tensors[x.inputs[0]] if x.op == "dropout" else 1)
            elif x.op == "result":
                tensors[x] = results[x.inputs[0]][x.attributes["index"]].to(device, x.dtype)
            elif x.op not in ("input", "read"):
                operands = [tensors[each] for each in x.inputs]
                found = _compute(x.op, operands, shape_at(x.shape, sizes), x.attributes, sizes)
                results[x] = [found] if isinstance(found, Tensor) else found
                tensors[x] = results[x][0].to(device, x.dtype)
    return [tensors[x] for x in roots]


def _compute(
    op: str, operands: list[Tensor], shape: list[int], given: Mapping[str, Any], sizes: Sizes
) -> Any:
    if op in _ELEMENTWISE:
        return _ELEMENTWISE[op](*operands)
    x: Any = operands[0] if operands else None
    axis, axes = given.get("axis", 0), given.get("axes", [])
    match op:
        case "constant":
            value = given["value"]
            return torch.full(shape, value.number, dtype=value.dtype) if isinstance(value, Splat) else value
        case "size":
            return torch.tensor(size_at(given["of"], sizes))
        case "iota":
            return _spread(torch.arange(shape[axis]), shape, [axis])
        case "cast" | "reshape":
            return x.reshape(shape)
        case "reduce_precision":
            return x.to(torch.bfloat16 if given["exponent_bits"] == 8 else torch.float16)
        case "transpose":
            return x.permute(given["perm"])
        case "broadcast":
            return _spread(x, shape, axes)
        case "concat":
            return torch.cat(operands, axis)
        case "slice" | "pad":
            count = shape[axis] if op == "slice" else x.shape[axis]
            places = size_at(given["start"], sizes) + given["step"] * torch.arange(count)
            return (
                x.index_select(axis, places)
                if op == "slice"
                else x.new_zeros(shape).index_copy(axis, places, x)
            )
        case "gather":
            return _gather(x, operands[1], axis)
        case "last_write":
            places = _spread(torch.arange(x.shape[axis]), x.shape, [axis])
            inside = x.clamp(0, shape[axis] - 1)
            return x.new_full(shape, -1).scatter_reduce(
                axis, inside, places.masked_fill(inside != x, -1), "amax"
            )
        case "sort":
            return [y[..., : shape[-1]] for y in x.sort(stable=True, descending=bool(given["descending"]))]
        case "reduce":
            return _reduce(x, given["kind"], axes).reshape(shape)
        case "moment":
            return x.mean(axes) if given["order"] == 1 else x.var(axes, correction=0)
        case "normalize":
            mean, variance = (
                _spread(y, shape, sorted(set(range(x.dim())) - set(axes))) for y in operands[1:]
            )
            return (x - mean) * (variance + given["epsilon"]).rsqrt()
        case "softmax":
            return x.log_softmax(axis) if given.get("log") else x.softmax(axis)
        case "lower.transposed":
            # It is there only for its gradient, which the Function's own backward pass gives here.
            return x.new_zeros(shape)
        case "resample":
            return _resample(x, given)
    return reference_functions.call(op.removeprefix("lower."), operands, given)


def _spread(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    return x.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)]).expand(shape)


def _gather(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    flat = indices.reshape(*table.shape[:axis], -1, *table.shape[axis + 1 :])
    inside = flat.clamp(0, table.shape[axis] - 1)
    return table.gather(axis, inside).masked_fill(inside != flat, 0).reshape(indices.shape)


def _reduce(x: Tensor, kind: str, axes: list[int]) -> Any:
    flat = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    return getattr(flat, {"product": "prod", "max": "amax", "min": "amin"}.get(kind, kind))(-1)


def _resample(x: Tensor, given: Mapping[str, Any]) -> Tensor:
    counts = [size * taps for size, taps in zip(given["sizes"], given["taps"], strict=True)]
    tables = (given[key].to(x.device).split(counts) for key in ("indices", "weights"))
    for axis, size, indices, weights in zip(given["axes"], given["sizes"], *tables, strict=True):
        terms = x.movedim(axis, -1).index_select(-1, indices.clamp(min=0)) * weights
        x = terms.unflatten(-1, (size, -1)).sum(-1).movedim(-1, axis)
    return x
