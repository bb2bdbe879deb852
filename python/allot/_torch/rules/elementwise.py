"""Arithmetic, comparisons and activations. Each has PyTorch's gradient at its corners too."""

import functools
import math
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ..extents import Extent
from ..graph import Operand, Value
from .table import Result, rule


def root(x: Value, degree: float = 2) -> Value:
    """With a gradient of 0 at 0, as norms have."""
    if degree == 2:
        return x.lower("root_of_sum")
    # The power never sees a 0, so no NaN reaches the gradient.
    is_zero = x.equal(0)
    return x.fill(is_zero, 1).apply("pow", 1 / degree).fill(is_zero, 0)


def log_sigmoid(x: Value) -> Value:
    return x.apply("min", 0) - (-abs(x)).apply("exp").apply("log1p")


def _trunc(x: Value) -> Value:
    return x.apply("ceil").where(x < 0, x.apply("floor"))


def _has_sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def _atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    larger = y.where(is_steep, x)
    is_origin = larger.equal(0)
    angle = (x.where(is_steep, y).fill(is_origin, 0) / larger.fill(is_origin, 1)).lower("atan")
    half_turn = y.like(math.pi).fill(_has_sign_bit(y), -math.pi)
    return (half_turn * 0.5 - angle).where(is_steep, angle + half_turn.where(_has_sign_bit(x)))


def _shift_right(x: Value, count: Value) -> Value:
    """It keeps the sign. A count that is negative, or beyond the type, shifts out all else."""
    is_negative = x < 0
    inside = (count >= 0) & (count < torch.iinfo(x.dtype).bits)
    shifted = (~x).where(is_negative, x).apply("shift_right", count).where(inside)
    return (~shifted).where(is_negative, shifted)


def _power_of_two(count: Value) -> Value:
    """0 where the count is negative, or the result beyond the type."""
    bits = torch.iinfo(count.dtype).bits
    inside = (count >= 0) & (count < bits)
    highest = count.like(1 << (bits - 2)).apply(
        "shift_right", bits - 2 - count.where(inside).apply("min", bits - 2)
    )
    return (highest + highest.where(count.equal(bits - 1))).where(inside)


def _sinc(x: Value) -> Value:
    # The quotient never sees a 0, so no NaN reaches the gradient.
    angle = x.fill(is_zero := x.equal(0), 1) * math.pi
    return (angle.apply("sin") / angle).fill(is_zero, 1)


def _hardtanh(x: Value, low: float, high: float) -> Value:
    return x.lower("hard_tanh", low=float(low), high=float(high))


_UNARY: dict[str, Callable[[Value], Value]] = {
    **{
        name: operator.methodcaller("apply", name)
        for name in (
            "neg",
            "abs",
            "exp",
            "log",
            "log1p",
            "sqrt",
            "tanh",
            "erf",
            "sin",
            "cos",
            "sigmoid",
            "relu",
        )
    },
    **{
        name: operator.methodcaller("lower", name)
        for name in (
            "tan",
            "sinh",
            "cosh",
            "atan",
            "asin",
            "acos",
            "asinh",
            "acosh",
            "atanh",
            "expm1",
            "mish",
        )
    },
    "sign sgn": lambda x: x if x.dtype == torch.bool else x.apply("sign"),
    "bitwise_not": operator.invert,
    "sinc special_sinc": _sinc,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "exp2": lambda x: x.like(2).apply("pow", x),
    "log2": lambda x: x.apply("log") / math.log(2),
    "log10": lambda x: x.apply("log") / math.log(10),
    "erfc": lambda x: 1 - x.apply("erf"),
    "silu": lambda x: x * x.apply("sigmoid"),
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x.lower("hard_swish"),
    "log_sigmoid log_sigmoid_forward": log_sigmoid,
}
_ROUNDING: dict[str, Callable[[Value], Value]] = {
    "floor": lambda x: x.apply("floor"),
    "ceil": lambda x: x.apply("ceil"),
    "trunc": _trunc,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "mul": lambda x, y: x & y if x.dtype == torch.bool else x * y,
    "true_divide": operator.truediv,
    "fmod": lambda x, y: x.apply("rem", y),
    "maximum max.other": lambda x, y: x | y if x.dtype == torch.bool else x.apply("max", y),
    "minimum min.other": lambda x, y: x & y if x.dtype == torch.bool else x.apply("min", y),
    "atan2": _atan2,
    "xlogy": lambda x, y: x * y.fill(x.equal(0) & ((y <= 0) | y.equal(math.inf)), 1).apply("log"),
    "special_xlog1py": lambda x, y: (
        x * y.fill(x.equal(0) & ((y <= -1) | y.equal(math.inf)), 0).apply("log1p")
    ),
    "bitwise_and __and__ logical_and": operator.and_,
    "bitwise_or __or__ logical_or": operator.or_,
    "bitwise_xor __xor__ logical_xor": lambda x, y: x.apply("xor", y),
    "bitwise_right_shift __rshift__": _shift_right,
    "bitwise_left_shift __lshift__": lambda x, y: x * _power_of_two(y),
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equal,
    "ne": lambda x, y: ~x.equal(y),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def promoted(out: Result, *operands: Operand) -> list[Value]:
    def stand_in(x: Operand) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype)
        return 1 if isinstance(x, Extent) else x

    common = out._replace(dtype=torch.result_type(*map(stand_in, operands)))
    return [common.take(x) for x in operands]


def _register(names: str, function: Callable[..., Value], kind: object) -> None:
    if kind is _UNARY:
        rule(names)(lambda out, x: function(out.take(x)))
    elif kind is _ROUNDING:
        rule(names)(lambda _, x: function(x) if x.dtype.is_floating_point else x)
    elif kind is _BINARY:
        rule(names)(lambda out, x, y: function(out.take(x), out.take(y)))
    else:
        rule(names)(lambda out, x, y: function(*promoted(out, x, y)))


for _table in (_UNARY, _ROUNDING, _BINARY, _COMPARISONS):
    for _names, _function in _table.items():
        _register(_names, _function, _table)

rule("logical_not")(lambda _, x: ~x.cast(torch.bool))
rule("isnan")(lambda _, x: ~x.equal(x))
rule("isinf")(lambda out, x: abs(x).equal(math.inf) if x.dtype.is_floating_point else out.full(False))


@rule("round")
def _round(_: Result, x: Value, *, decimals: int = 0) -> Value:
    return (x * 10.0**decimals).apply("round") / 10.0**decimals if x.dtype.is_floating_point else x


@rule("add")
def _add(out: Result, x: Operand, y: Operand, factor: Operand = 1, *, alpha: Operand = 1) -> Value:
    if out.dtype == torch.bool:
        return out.take(x) | out.take(y)
    return out.take(x) + _scaled(out, _scaled(out, y, factor), alpha)


@rule("sub")
def _sub(out: Result, x: Operand, y: Operand, factor: Operand = 1, *, alpha: Operand = 1) -> Value:
    return out.take(x) - _scaled(out, _scaled(out, y, factor), alpha)


@rule("rsub")
def _rsub(out: Result, x: Operand, y: Operand, factor: Operand = 1, *, alpha: Operand = 1) -> Value:
    return _sub(out, y, x, factor, alpha=alpha)


def _scaled(out: Result, x: Operand, factor: Operand) -> Value:
    return out.take(x) if factor == 1 else out.take(x) * out.take(factor)


def _rounds_down(x: Value, y: Value) -> tuple[Value, Value]:
    """The remainder of a truncating division, and where a flooring one differs from it."""
    rest = x.apply("rem", y)
    return rest, ~rest.equal(0) & (rest < 0).apply("xor", y < 0)


@rule("remainder")
def _remainder(out: Result, x: Operand, y: Operand) -> Value:
    rest, differs = _rounds_down(out.take(x), out.take(y))
    return rest + out.take(y).where(differs)


@rule("floor_divide")
def _floor_divide(out: Result, x: Operand, y: Operand) -> Value:
    rest, differs = _rounds_down(out.take(x), out.take(y))
    quotient = (out.take(x) - rest) / out.take(y) - differs.cast(out.dtype)
    if not out.dtype.is_floating_point:
        return quotient
    return quotient.apply("round").fill(out.take(y).equal(0), (out.take(x) / out.take(y)).detach())


@rule("div")
def _div(out: Result, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(out, x, y)
    quotient = out.take(x) / out.take(y)
    return _trunc(quotient) if rounding_mode and out.dtype.is_floating_point else quotient


def _integer_power(base: Value, exponent: Operand) -> Value:
    """By squaring. As in PyTorch it wraps around, and a negative power is 0 unless the base is 1 or -1."""
    result, square = base.like(1), base
    if isinstance(exponent, int):
        for bit in range(exponent.bit_length()):
            result, square = result * square if exponent >> bit & 1 else result, square * square
        return result
    exponent = base.like(exponent)
    for bit in range(torch.iinfo(base.dtype).max.bit_length()):
        result, square = result * square.where(~(exponent & (1 << bit)).equal(0), 1), square * square
    return result.where((exponent >= 0) | abs(base).equal(1))


@rule("pow")
def _pow(out: Result, x: Operand, y: Operand) -> Value:
    if out.dtype.is_floating_point:
        return out.take(x).apply("pow", out.take(y))
    return _integer_power(out.take(x), y if isinstance(y, int) else out.take(y))


@rule("where")
def _where(out: Result, condition: Value, x: Operand, y: Operand) -> Value:
    return out.take(x).where(condition.cast(torch.bool), out.take(y))


@rule("masked_fill")
def _masked_fill(out: Result, x: Value, mask: Value, number: Operand) -> Value:
    return _where(out, mask, number, x)


@functools.cache
def _share_at_bound(is_tensor: bool) -> float:
    """How much of the gradient `clamp` passes to an element on its bound. PyTorch's releases differ."""

    def measure() -> float:
        x = torch.zeros((), dtype=torch.float32, requires_grad=True)
        return torch.autograd.grad(x.clamp(x.detach()) if is_tensor else x.clamp(0), x)[0].item()

    # Lowering switches autograd off for its own thread.
    with ThreadPoolExecutor() as other:
        return other.submit(measure).result()


@rule("clamp clip clamp_min")
def _clamp(out: Result, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    x = out.take(x)
    for given, op in ((low, "max"), (high, "min")):
        if given is not None:
            bound, share = out.take(given), _share_at_bound(isinstance(given, Value))
            under, over = (x, bound) if op == "max" else (bound, x)
            is_bound = (under < over if share else under <= over) | ~bound.equal(bound)
            x = x.apply(op, bound) if 0 < share < 1 else x.fill(is_bound, bound)
    return x


rule("clamp_max")(lambda out, x, high: _clamp(out, x, None, high))
rule("hardtanh")(lambda _, x, low, high: _hardtanh(x, low, high))
rule("leaky_relu _prelu_kernel")(lambda _, x, slope: x.lower("leaky_relu", x.like(slope)))
rule("threshold")(lambda _, x, limit, number: x.fill(x <= limit, number))


@rule("elu")
def _elu(_: Result, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale != 1:
        return x.where(x > 0, (x.fill(x > 0, 0) * input_scale).lower("expm1") * alpha) * scale
    return x.lower("elu", alpha=float(alpha)) * scale


rule("celu")(lambda out, x, alpha: _elu(out, x, alpha, 1, 1 / alpha))


@rule("softplus")
def _softplus(_: Result, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return (x * beta).lower("softplus", threshold=float(threshold)) / beta


@rule("gelu")
def _gelu(_: Result, x: Value, *, approximate: str = "none") -> Value:
    return x.lower("gelu", tanh=int(approximate == "tanh"))
