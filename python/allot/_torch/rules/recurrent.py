"""Recurrent layers, which the compiler unrolls over a sequence of fixed length."""

import functools
from collections.abc import Sequence

from ..errors import UnsupportedError
from ..graph import Value, concat, stack
from .table import Result, rule

# As frontend/Limits.h has it.
_MOST_STEPS = 4096


def _sweep(
    kind: str, x: Value, state: Sequence[Value], weights: Sequence[Value | None], *, backwards: bool = False
) -> list[Value]:
    """One layer in one direction, over x[batch, time, feature]. Gives all steps' results, then the state.

    `weights` are the input's and the state's, their biases, and any projection.
    """
    if int(x.shape[1]) > _MOST_STEPS:
        raise UnsupportedError(f"is not unrolled over more than {_MOST_STEPS} steps")
    assert weights[0] is not None
    no_bias = x.graph.full(0, x.dtype, weights[0].shape[:1])
    given = [no_bias if each is None else each for each in weights]
    outputs = x.lower(
        f"projected_{kind}" if given[4:] else kind,
        *(*given[:4], *state, *given[4:]),
        shape=(*x.shape[:2], state[0].shape[1]),
        backwards=int(backwards),
    )
    return [outputs, *(outputs.result(index, part.shape) for index, part in enumerate(state, 1))]


def _layers(
    kind: str, out: Result, x: Value, start: Value | list[Value], weights: list[Value], has_bias: bool,
    layers: int, dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> list[Value]:  # fmt: skip
    x = x if batch_first else x.swap(0, 1)
    starts = start if isinstance(start, list) else [start]
    directions = 2 if bidirectional else 1
    count = len(weights) // (layers * directions)
    ends = []
    for layer in range(layers):
        x = out.graph.dropout(x, dropout) if layer and train and dropout else x
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            own = weights[index * count : (index + 1) * count]
            output, *end = _sweep(
                kind,
                x,
                [part.pick(0, index) for part in starts],
                own if has_bias else [*own[:2], None, None, *own[2:]],
                backwards=index % directions == 1,
            )
            outputs.append(output)
            ends.append(end)
        x = concat(outputs, 2)
    return [x if batch_first else x.swap(0, 1), *(stack(parts, 0) for parts in zip(*ends, strict=True))]


def _cell(kind: str, _: Result, x: Value, start: Value | list[Value], *weights: Value | None) -> list[Value]:
    state = start if isinstance(start, list) else [start]
    return _sweep(kind, x.reshape((x.shape[0], 1, x.shape[1])), state, weights)[1:]


def _packed(_: Result) -> Value:
    raise UnsupportedError("cannot take a packed sequence; pad it, and mask the results")


for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    rule(f"{_kind}.input")(functools.partial(_layers, _kind))
    rule(f"{_kind}_cell")(functools.partial(_cell, _kind))
    rule(f"{_kind}.data")(_packed)
