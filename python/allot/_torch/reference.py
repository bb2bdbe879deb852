"""Computes a graph of the IR with PyTorch's ops, which PyTorch can then differentiate to any order."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .extents import Sizes, shape_at, size_at
from .functions import Application
from .graph import Splat, Value, reachable

_UNARY = "neg abs sign exp log log1p sqrt tanh erf sin cos floor ceil round sigmoid relu"
_LOWERED = "tan sinh cosh atan asin acos asinh acosh atanh expm1"
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_UNARY.split(), "add", "sub", "mul", "pow", "matmul")},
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
    **{f"lower.{name}": getattr(torch, name) for name in _LOWERED.split()},
    "lower.mish": functional.mish,
    "lower.hard_swish": functional.hardswish,
    "lower.leaky_relu": lambda x, slope: x.where(x > 0, x * slope),
    "lower.root_of_sum": lambda x: x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0),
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
    with device, torch.autocast(device.type, enabled=False):
        for x in reachable(roots):
            if x in applications:
                tensors[x] = applications[x].compute(tensors, sizes)
            elif x.op in ("random", "dropout"):
                tensors[x] = draws[x].to(device) * (tensors[x.inputs[0]] if x.op == "dropout" else 1)
            elif x.op not in ("input", "read"):
                shape = shape_at(x.shape, sizes)
                # The positions of a sort come from what it sorts.
                call = x.inputs[0] if x.op == "result" else x
                result = _compute(
                    x.op, [tensors[each] for each in call.inputs], shape, call.attributes, sizes
                )
                tensors[x] = result.to(device, x.dtype)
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
        case "scatter_add":
            return _adjoint(lambda table: _gather(table, operands[1], axis), shape, x)
        case "last_write":
            places = _spread(torch.arange(x.shape[axis]), x.shape, [axis])
            inside = x.clamp(0, shape[axis] - 1)
            return x.new_full(shape, -1).scatter_reduce(
                axis, inside, places.masked_fill(inside != x, -1), "amax"
            )
        case "sort" | "result":
            ordered = x.sort(stable=True, descending=bool(given["descending"]))
            return ordered[op == "result"][..., : shape[-1]]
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
    return _call(op.removeprefix("lower."), x, operands[-1], given)


def _call(function: str, x: Tensor, weight: Tensor, given: Mapping[str, Any]) -> Any:
    """One of the compiler's lowerings, as the op of PyTorch's that it came from."""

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
    raise AssertionError(f"no rule makes the op {function}")


def _spread(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    return x.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)]).expand(shape)


def _adjoint(linear: Callable[[Tensor], Tensor], shape: Sequence[int], y: Tensor) -> Tensor:
    x = y.new_zeros(shape, requires_grad=True)
    return torch.autograd.grad(linear(x), x, y, create_graph=True)[0]


def _gather(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    flat = indices.reshape(*table.shape[:axis], -1, *table.shape[axis + 1 :])
    inside = flat.clamp(0, table.shape[axis] - 1)
    return table.gather(axis, inside).masked_fill(inside != flat, 0).reshape(indices.shape)


def _reduce(x: Tensor, kind: str, axes: list[int]) -> Any:
    flat = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    return getattr(flat, {"product": "prod", "max": "amax", "min": "amin"}.get(kind, kind))(-1)


def _padded(x: Tensor, window: Mapping[str, Any], mode: str = "constant") -> Tensor:
    pairs = zip(window["pad_begin"][::-1], window["pad_end"][::-1], strict=True)
    return functional.pad(x, list(itertools.chain(*pairs)), mode)


def _resample(x: Tensor, given: Mapping[str, Any]) -> Tensor:
    counts = [size * taps for size, taps in zip(given["sizes"], given["taps"], strict=True)]
    tables = (given[key].to(x.device).split(counts) for key in ("indices", "weights"))
    for axis, size, indices, weights in zip(given["axes"], given["sizes"], *tables, strict=True):
        terms = x.movedim(axis, -1).index_select(-1, indices.clamp(min=0)) * weights
        x = terms.unflatten(-1, (size, -1)).sum(-1).movedim(-1, axis)
    return x
