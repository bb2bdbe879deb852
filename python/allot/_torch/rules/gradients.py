"""Gives values a backward pass of the user's own.

The IR has no op for that, but a backward pass is nearly always a linear map L of the incoming gradient. The
transpose of L, applied to x - stop_gradient(x), is zero and has L for its gradient. The result gains it.
"""

from ..errors import UnsupportedError
from ..graph import PRODUCTS, VIEWS, Splat, Value, reachable

# Linear in all of their operands together, in either one, and in the first.
_SUMS = ("add", "sub", "concat", "select", "lower.add_bias", "lower.scatter")
_BILINEAR = ("mul", *PRODUCTS)
_OF_FIRST = (
    *VIEWS,
    *("neg", "div", "cast", "reduce_precision", "slice", "pad", "gather", "resample", "lower.repeat_heads"),
    *("lower.cumsum", "lower.pad_from_itself", "lower.average_pool", "lower.adaptive_average_pool"),
)


def _not_linear() -> UnsupportedError:
    return UnsupportedError("has a backward pass that is not plainly linear in the gradient that it is given")


def _is_zero(x: Value) -> bool:
    if x.op in ("reshape", "broadcast", "stop_gradient", "cast"):
        return _is_zero(x.inputs[0])
    return x.op == "constant" and isinstance(splat := x.attributes["value"], Splat) and splat.number == 0


def _is_linear(node: Value, varies: list[bool]) -> bool:
    if node.op in _SUMS and not node.compares_writes():
        terms = zip(node.inputs, varies, strict=True)
        return all(is_varying or _is_zero(x) or not x.dtype.is_floating_point for x, is_varying in terms)
    is_sum = node.op == "reduce" and node.attributes["kind"] == "sum"
    return sum(varies) == 1 and (node.op in _BILINEAR or (varies[0] and (is_sum or node.op in _OF_FIRST)))


def _linear_maps(probes: list[Value], gradients: list[Value]) -> dict[Value, Value]:
    """A copy of each value that follows from the probes, through which gradients reach those and no other."""
    copies = {probe: probe.graph.full(0, probe.dtype, probe.shape) for probe in probes}
    for node in reachable(gradients):
        if not any(varies := [x in copies for x in node.inputs]):
            continue
        if not (node.dtype.is_floating_point and _is_linear(node, varies)):
            raise _not_linear()
        first, *others = (copies.get(x) or x.detach() for x in node.inputs)
        if node.op == "stop_gradient":
            copies[node] = first
        else:
            copies[node] = node.graph.node(
                node.op, [first, *others], node.dtype, node.shape, **node.attributes
            )
    return copies


def with_backward(
    results: list[Value], probes: list[Value], inputs: list[Value], gradients: list[Value]
) -> list[Value]:
    """The results, such that `probes` for their gradients give `gradients` for those of `inputs`."""
    maps, tied = _linear_maps(probes, gradients), [y.detach() for y in results]
    for x, gradient in zip(inputs, gradients, strict=True):
        if gradient not in maps:
            if not _is_zero(gradient):
                raise _not_linear()
            continue
        zero, sources = (
            (x - x.detach()).cast(gradient.dtype).expand(gradient.shape),
            reachable([maps[gradient]]),
        )
        for at, probe in enumerate(maps[each] for each in probes):
            if probe in sources:
                operands = maps[gradient], probe, zero
                tied[at] += x.graph.node("lower.transposed", operands, probe.dtype, probe.shape)
    return tied
