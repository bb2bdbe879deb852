"""Recurrent layers, unrolled over a sequence of fixed length."""

from collections.abc import Callable, Sequence

from ..errors import UnsupportedError
from ..extents import replace_axis
from ..graph import Value, concat, stack
from .layers import linear
from .table import Result, rule

# From the input's and the state's terms of the gates, and the state, to the next state.
type Cell = Callable[[Value, Value, list[Value]], list[Value]]


def _gates(x: Value, count: int) -> list[Value]:
    parts = x.reshape(replace_axis(x.shape, 1, count, x.shape[1] // count))
    return [parts.pick(1, gate) for gate in range(count)]


def _lstm(given: Value, recalled: Value, state: list[Value]) -> list[Value]:
    admit, keep, new, emit = _gates(given + recalled, 4)
    cell = keep.apply("sigmoid") * state[1] + admit.apply("sigmoid") * new.apply("tanh")
    return [emit.apply("sigmoid") * cell.apply("tanh"), cell]


def _gru(given: Value, recalled: Value, state: list[Value]) -> list[Value]:
    x, h = _gates(given, 3), _gates(recalled, 3)
    new = (x[2] + (x[0] + h[0]).apply("sigmoid") * h[2]).apply("tanh")
    return [new + (x[1] + h[1]).apply("sigmoid") * (state[0] - new)]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, recalled, _: [(given + recalled).apply("tanh")],
    "rnn_relu": lambda given, recalled, _: [(given + recalled).apply("relu")],
}


def _sweep(
    cell: Cell, x: Value, state: list[Value], weights: Sequence[Value], has_bias: bool, backwards: bool
) -> tuple[Value, list[Value]]:
    """One layer in one direction, over x[batch, time, feature]."""
    biases = weights[2:4] if has_bias else (None, None)
    given = linear(x, weights[0], biases[0])
    times = range(x.shape[1])
    outputs = {}
    for time in reversed(times) if backwards else times:
        state = cell(given.pick(1, time), linear(state[0], weights[1], biases[1]), state)
        if len(weights) % 2:
            state[0] = linear(state[0], weights[-1], None)
        outputs[time] = state[0]
    return stack([outputs[time] for time in times], 1), state


def _register(name: str, cell: Cell) -> None:
    @rule(f"{name}.input")
    def _layers(
        out: Result, x: Value, start: Value | list[Value], weights: list[Value], has_bias: bool, layers: int,
        dropout: float, train: bool, bidirectional: bool, batch_first: bool,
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
                own, state = (
                    weights[index * count : (index + 1) * count],
                    [part.pick(0, index) for part in starts],
                )
                output, end = _sweep(cell, x, state, own, has_bias, index % directions == 1)
                outputs.append(output)
                ends.append(end)
            x = concat(outputs, 2)
        return [x if batch_first else x.swap(0, 1), *(stack(parts, 0) for parts in zip(*ends, strict=True))]

    @rule(f"{name}.data")
    def _packed(_: Result) -> Value:
        raise UnsupportedError("cannot take a packed sequence; pad it, and mask the results")

    @rule(f"{name}_cell")
    def _step(
        _: Result, x: Value, start: Value | list[Value], input_weight: Value, state_weight: Value,
        input_bias: Value | None, state_bias: Value | None,
    ) -> list[Value]:  # fmt: skip
        state = start if isinstance(start, list) else [start]
        return cell(linear(x, input_weight, input_bias), linear(state[0], state_weight, state_bias), state)


for _name, _cell in _CELLS.items():
    _register(_name, _cell)
