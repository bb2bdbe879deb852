"""Gives values a backward pass of the user's own.

The IR has no op for that, but a backward pass is nearly always a linear map L of the incoming gradient. The
transpose of L, applied to x - stop_gradient(x), is zero and has L for its gradient. The result gains it.
"""

from collections.abc import Iterator

from ..errors import UnsupportedError
from ..graph import Splat, Value, reachable
from .layers import matmul


def _not_linear() -> UnsupportedError:
    return UnsupportedError("has a backward pass that is not plainly linear in the gradient that it is given")


def _is_zero(x: Value) -> bool:
    if x.op in ("reshape", "broadcast", "stop_gradient", "cast"):
        return _is_zero(x.inputs[0])
    return x.op == "constant" and isinstance(splat := x.attributes["value"], Splat) and splat.number == 0


def _transposed(node: Value, varies: list[bool], given: Value) -> Iterator[tuple[Value, Value]]:
    """Each varying operand of a linear node, with its share of `given`."""
    x, y, attributes = node.inputs[0], node.inputs[-1], node.attributes
    match node.op, varies:
        case (("add" | "sub" | "concat" | "select"), _):
            terms = list(zip(node.inputs, varies, strict=True))[node.op == "select" :]
            if (node.op == "select" and varies[0]) or not all(
                is_varying or _is_zero(x) for x, is_varying in terms
            ):
                raise _not_linear()
            for position, (term, is_varying) in enumerate(terms):
                if not is_varying:
                    continue
                if node.op == "concat":
                    axis = attributes["axis"]
                    start = sum(earlier.shape[axis] for earlier, _ in terms[:position])
                    yield term, given.slice(axis, start, term.shape[axis])
                elif node.op == "select":
                    yield term, given.where(~x if position else x)
                else:
                    yield term, -given if node.op == "sub" and position else given
        case (("mul" | "div"), [True, False]):
            yield x, given.apply(node.op, y.detach())
        case "mul", [False, True]:
            yield y, given * x.detach()
        case "matmul", [True, False]:
            yield x, matmul(given, y.detach().swap(-1, -2))
        case "matmul", [False, True]:
            yield y, matmul(x.detach().swap(-1, -2), given)
        case (("neg" | "reduce_precision"), _):
            yield x, given.derive(node.op, **attributes)
        case (("cast" | "reshape" | "stop_gradient"), _) if node.dtype.is_floating_point:
            yield x, given.cast(x.dtype).reshape(x.shape)
        case "transpose", _:
            yield x, given.transpose(map(attributes["perm"].index, range(x.rank)))
        case "broadcast", _:
            yield x, given.sum(set(range(node.rank)) - set(attributes["axes"]))
        case "reduce", _ if attributes["kind"] == "sum":
            yield x, given.spread(x.shape, attributes["axes"])
        case (("slice" | "pad"), _):
            yield x, given.derive("pad" if node.op == "slice" else "slice", shape=x.shape, **attributes)
        case (("gather" | "scatter_add"), [True, False]):
            yield (
                x,
                given.derive(
                    "scatter_add" if node.op == "gather" else "gather", y, shape=x.shape, **attributes
                ),
            )
        case _:
            raise _not_linear()


def with_backward(
    results: list[Value], probes: list[Value], inputs: list[Value], gradients: list[Value]
) -> list[Value]:
    """The results, such that `probes` for their gradients give `gradients` for those of `inputs`."""
    varying = dict.fromkeys(probes)
    for node in reachable(gradients):
        if any(x in varying for x in node.inputs):
            varying[node] = None
    shares: dict[Value, Value] = {}

    def give(node: Value, share: Value) -> None:
        shares[node] = shares[node] + share if node in shares else share

    for x, gradient in zip(inputs, gradients, strict=True):
        if gradient in varying:
            give(gradient, (x - x.detach()).cast(gradient.dtype).expand(gradient.shape))
        elif not _is_zero(gradient):
            raise _not_linear()
    for node in reversed(varying):
        if node in shares and node not in probes:
            for x, share in _transposed(node, [x in varying for x in node.inputs], shares[node]):
                give(x, share)
    return [y.detach() + shares.get(probe, 0) for y, probe in zip(results, probes, strict=True)]
