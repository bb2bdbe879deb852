"""From a function of a model to a graph of the IR, with a symbolic batch if the model allows one."""

import linecache
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch.export.graph_signature import InputKind

from allot._errors import Error

from . import names
from .aliases import Slot
from .errors import FixedBatchError, UnsupportedError, user_error
from .export import Trace, export
from .extents import Extent, size_at
from .graph import ELEMENT_NAMES, Graph, Origin, Value, reachable
from .interpret import Interpreter
from .nests import Nest
from .symbols import Symbols
from .tracing import Stamp
from .watch import Watch

_LOSS_MODULE = "(loss)"
# A tensor that the model's code spells out is written in the IR, up to this many elements.
_LARGEST_LITERAL = 1024


@dataclass
class Task:
    """What to capture. `function` takes the inputs, and returns the loss or None, and the outputs."""

    model: nn.Module
    loss: nn.Module | None
    function: Callable[[Iterator[torch.Tensor]], tuple[torch.Tensor | None, Any]]
    input_names: Sequence[str]
    evaluating: bool


@dataclass
class Capture:
    inputs: list[Value]
    loss: Value | None
    outputs: list[Value]
    # What holds the outputs.
    nest: Nest
    assignments: list[tuple[torch.Tensor, Value]]
    symbols: Symbols
    # It is the model's trace while these hold.
    modes: Watch
    settings: Watch

    def batch_of(self, tensors: Sequence[torch.Tensor]) -> int | None:
        """None if the graph is not for such inputs, and 0 if it has no symbolic batch."""
        batch = 0
        for expected, x in zip(self.inputs, tensors, strict=True):
            if expected.dtype != x.dtype or expected.rank != x.dim():
                return None
            for size, actual in zip(expected.shape, x.shape, strict=True):
                batch = batch or (actual if isinstance(size, Extent) else 0)
                if size_at(size, batch) != actual:
                    return None
        return batch if not self.symbols.has_batch or self.symbols.allows(batch) else None

    def roots(self, with_outputs: bool) -> list[Value]:
        losses = [] if self.loss is None else [self.loss]
        return [*losses, *(self.outputs if with_outputs else ()), *(value for _, value in self.assignments)]


def rows_of(tensors: Sequence[torch.Tensor]) -> int:
    return next((len(x) for x in tensors if x.dim() > 0), 1)


def capture(task: Task, tensors: Sequence[torch.Tensor]) -> Capture:
    """Which axes are the batch is a guess. A wrong one costs only another capture, when other inputs come."""
    for name, x in zip(task.input_names, tensors, strict=True):
        if x.dtype not in ELEMENT_NAMES or x.layout != torch.strided:
            problem = f"is {x.dtype if x.layout == torch.strided else x.layout}, which a plan cannot take"
            raise user_error(
                f"input '{name}'",
                problem,
                "give a dense float32, float64, int32, int64, uint8 or bool tensor",
            )
    rows = rows_of(tensors)
    if rows == 0:
        raise user_error("the inputs", "the batch is empty", "give at least one row")
    anywhere = [[axis for axis, size in enumerate(x.shape) if size == rows > 1] for x in tensors]
    leading = [axes[:1] if axes[:1] == [0] else [] for axes in anywhere]

    def trace_with(axes: list[list[int]]) -> tuple[Trace, Symbols]:
        trace = export(task.model, task.loss, task.function, tensors, axes, task.evaluating)
        return trace, Symbols(_examples(trace), rows)

    try:
        trace, symbols = trace_with(leading)
        if not symbols.has_batch and anywhere != leading:
            trace, symbols = trace_with(anywhere)
    except Error:
        if not any(leading):
            raise
        symbols = None
    if symbols is None:
        trace, symbols = trace_with([[] for _ in tensors])
    if trace.reads.changed:
        warnings.warn(
            f"the model changes {', '.join(sorted(set(trace.reads.changed)))} as it runs, but a step runs "
            "no Python, so the value stays as it is; register state that should change as a buffer",
            stacklevel=2,
        )
    try:
        return _lower(task, trace, symbols)
    except FixedBatchError:
        return _lower(task, trace, Symbols(_examples(trace), rows, fixed=True))


def _placeholders(trace: Trace) -> Iterator[tuple[Any, fx.Node]]:
    nodes = trace.program.graph.find_nodes(op="placeholder")
    return zip(trace.program.graph_signature.input_specs, nodes, strict=True)


def _examples(trace: Trace) -> list[torch.Tensor]:
    return [node.meta["val"] for spec, node in _placeholders(trace) if spec.kind == InputKind.USER_INPUT]


def _place_in_memory(x: torch.Tensor) -> tuple[object, ...]:
    return (x.data_ptr(), x.dtype, x.shape, x.stride()) if x.layout == torch.strided else (id(x),)


def _lower(task: Task, trace: Trace, symbols: Symbols) -> Capture:
    graph, model_name = Graph(), type(names.unwrap(task.model)).__name__
    paths = {names.join("model", path): plain for path, plain in names.module_paths(task.model).items()}

    def origin_of(node: fx.Node) -> Origin:
        inside = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path in paths]
        module = paths[inside[-1]] if inside else _LOSS_MODULE
        stamp = Stamp.of(node)
        if stamp and stamp.file:
            return Origin(stamp.file, f"line {stamp.line}", module)
        return Origin(model_name, f"module '{module}'" if inside else "the loss", module)

    own = dict(trace.root.named_parameters(remove_duplicate=False)) | dict(
        trace.root.named_buffers(remove_duplicate=False)
    )
    originals = {_place_in_memory(x): x for x in [*trace.outsiders, *own.values()]}
    input_names = iter(task.input_names)
    inputs, slots = [], []
    variables: dict[int, tuple[torch.Tensor, Value, Slot]] = {}
    for spec, node in _placeholders(trace):
        if spec.kind == InputKind.USER_INPUT:
            name, example = next(input_names), node.meta["val"]
            graph.origin = Origin(model_name, f"input '{name}'")
            inputs.append(
                graph.node("input", (), example.dtype, tuple(map(symbols.size, example.shape)), name=name)
            )
            slots.append(Slot(inputs[-1]))
            continue
        tensor: Any = own[spec.target] if spec.target in own else trace.program.constants[spec.target]
        is_literal = "lifted_tensor_" in spec.target and _place_in_memory(tensor) not in originals
        tensor = tensor if spec.target in own else originals.get(_place_in_memory(tensor), tensor)
        if id(tensor) not in variables:
            graph.origin = origin_of(next(iter(node.users), node))
            value = _stored(graph, tensor, spec.target.removeprefix("model."), is_literal)
            variables[id(tensor)] = tensor, value, Slot(value)
        slots.append(variables[id(tensor)][2])

    results = [
        slot.read() for slot in Interpreter(graph, symbols, origin_of).run(trace.program.graph_module, slots)
    ]
    assignments = [
        (tensor, slot.read())
        for tensor, first, slot in variables.values()
        if first.op == "read" and slot.read() is not first
    ]
    modes, settings = trace.reads.watches()
    settings.add_members(trace.root)
    loss_nest, nest = trace.result.parts
    loss = results.pop(0) if loss_nest.kind is torch.Tensor else None
    return Capture(
        inputs, loss, results, nest, assignments, symbols, Watch() if task.evaluating else modes, settings
    )


def _stored(graph: Graph, tensor: torch.Tensor, name: str, is_literal: bool) -> Value:
    try:
        if tensor.layout != torch.strided:
            raise UnsupportedError("is sparse")
        if tensor.numel() == 0 or (is_literal and tensor.numel() <= _LARGEST_LITERAL):
            return graph.constant(tensor)
        value = graph.node("read", (), tensor.dtype, tuple(tensor.shape), tensor=tensor)
    except UnsupportedError:
        kind = tensor.dtype if tensor.layout == torch.strided else "sparse"
        return graph.node(
            "unsupported",
            (),
            tensor.dtype,
            tuple(tensor.shape),
            message=f"'{name}' is {kind}, which is not supported",
        )
    value.tracked = tensor.is_floating_point() and (tensor.requires_grad or isinstance(tensor, nn.Parameter))
    return value


def require_supported(model: nn.Module, roots: Sequence[Value]) -> None:
    """Fails with one line for each op that the roots need and that could not be lowered."""
    lines: dict[str, None] = {}
    for value in reachable(roots):
        if value.op == "unsupported" and value.attributes["message"]:
            file, place, _ = value.origin
            source = (
                linecache.getline(file, int(place.removeprefix("line "))).strip()
                if place.startswith("line ")
                else ""
            )
            lines[
                f"\n  {file}: {place}: {value.attributes['message']}" + (source and f"\n      {source}")
            ] = None
    if lines:
        raise user_error(
            type(names.unwrap(model)).__name__,
            "Allot cannot compile these operations:" + "".join(lines),
            "write them with other operations, in float32, or move them out of the step",
        )
