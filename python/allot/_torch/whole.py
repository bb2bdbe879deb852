"""Traces a call as one graph that needs no Python, to be written to a file."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import fx, nn

from allot._errors import Error

from . import calls, dynamo, modules, names, nests, reports
from .arguments import Roles
from .calls import Call, Caller
from .errors import FixedSizeError, user_error
from .extents import BATCH
from .graph import ELEMENT_NAMES, Graph, Origin, Value, held_as
from .lower import Lowered, StopError, lower
from .nodes import Naming, attribute_of, example_of
from .symbols import expression_of, symbols_in

_REMEDY = "a file holds one graph and no Python, so write this with tensor operations that keep their shapes"
# Every batch up to this one is tried against the trace's conditions, and then only powers of two.
_MOST_BATCHES_TRIED = 1024


@dataclass
class Whole:
    lowered: Lowered
    inputs: list[Value]
    # The loss comes first, if there is one.
    outputs: dict[str, Value]
    reads: list[tuple[torch.Tensor, Value]]
    assignments: list[tuple[torch.Tensor, Value]]
    rows: int


@dataclass
class _Run:
    """A graph of Dynamo's, and one call of it."""

    module: fx.GraphModule
    arguments: dict[fx.Node, Any]


@dataclass
class _EnteredError(Exception):
    """Stops a call as its graph is about to run."""

    run: _Run


class _Entry:
    """Calls a task up to its graph, or with given outputs in place of the graph."""

    def __init__(self, task: calls.Task, has_loss: bool) -> None:
        self._outputs: Sequence[Any] | None = None

        def backend(module: fx.GraphModule, examples: Sequence[Any]) -> Any:
            dynamo.require_symbolic_batch(module, examples)
            return functools.partial(self._run, module)

        self._call = functools.partial(
            calls.compile_anew(backend, fullgraph=True), *task, has_loss, not has_loss
        )

    def _run(self, module: fx.GraphModule, *args: Any) -> Sequence[Any]:
        if self._outputs is not None:
            return self._outputs
        arguments = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
        attributes = {node: attribute_of(node) for node in module.graph.find_nodes(op="get_attr")}
        raise _EnteredError(_Run(module, arguments | attributes))

    def enter(self) -> _Run:
        self._outputs = None
        try:
            self._call()
        except _EnteredError as entered:
            return entered.run
        raise user_error("the model", "it computes nothing with tensors", "give a model that does")

    def finish(self, outputs: Sequence[Any]) -> Any:
        self._outputs = outputs
        return self._call()


class Tracer:
    """Runs the call once in PyTorch, and leaves the model and the random generators as they were."""

    def __init__(self, model: nn.Module, loss: object, caller: Caller, *, has_loss: bool) -> None:
        self._model, self._loss, self._caller, self._has_loss = model, loss, caller, has_loss
        self._title = type(names.unwrap(model)).__name__

    def trace(self, call: Call, *, is_fixed: bool = False) -> Whole:
        # Dynamo would take a tensor that is given twice for one input.
        call = Call(
            call.nest, [x.detach().clone(memory_format=torch.contiguous_format) for x in call.tensors]
        )
        given = {id(x) for x in call.tensors}
        with self._tracing(call) as entry:
            run = entry.enter()
            args = list(run.arguments.values())
            variables = [
                at for at, x in enumerate(args) if isinstance(x, torch.Tensor) and id(x) not in given
            ]
            roles = Roles.of(list(run.arguments), args, variables, ())
            lowered = self._lower(run, roles.fixed() if is_fixed or not _batch_axes(roles) else roles)
            changed = {*lowered.assignments, *lowered.outputs.writes}
            copies = [
                (x.data.clone() if at in changed else x.data) if torch.is_tensor(x) else x
                for at, x in enumerate(args)
            ]
            outputs = run.module(*copies[: len(run.module.graph.find_nodes(op="placeholder"))])
            result = entry.finish(outputs)
            # The start of a second call shows what the first has changed.
            later = entry.enter()
        if later.module is not run.module:
            self._refuse_state("it changes Python values that it also reads")
        values = {id(args[at]): x for at, x in (lowered.inputs | lowered.variables).items()}
        values |= {id(x): value for x, value in zip(outputs, lowered.outputs.values, strict=True) if value}
        assignments = [(args[at], x) for at, x in lowered.assignments.items()]
        for at, (node, now) in enumerate(later.arguments.items()):
            if now is args[at] or (not isinstance(now, torch.Tensor) and now == args[at]):
                continue
            # A buffer or another tensor has been replaced by what the graph computed.
            if at not in lowered.variables or id(now) not in values or isinstance(now, nn.Parameter):
                self._refuse_state(
                    f"'{self._naming(run).of_tensor(node, args[at])}' differs from call to call"
                )
            assignments.append((args[at], values[id(now)].detach()))
        inputs = self._inputs(call, lowered, values, roles.rows)
        if lowered.symbols.has_batch:
            self._limit_batch(call, run, roles, lowered)
        reads = [(args[at], x) for at, x in lowered.variables.items()]
        return Whole(lowered, inputs, self._outputs(result, values), reads, assignments, roles.rows)

    def _naming(self, run: _Run) -> Naming:
        return Naming(run.module.graph, self._model, self._loss)

    def _refuse_state(self, problem: str) -> NoReturn:
        remedy = "keep what changes in a buffer of a fixed shape, and draw random numbers with torch"
        raise user_error(self._title, f"{problem}, which a file cannot follow", remedy)

    @contextlib.contextmanager
    def _tracing(self, call: Call) -> Iterator[_Entry]:
        """Distributions do not check their arguments meanwhile, since Python would have to."""
        model, validates = self._model, torch.distributions.Distribution._validate_args
        torch.distributions.Distribution.set_default_validate_args(False)
        try:
            with (
                modules.restoring_attributes(model),
                modules.as_plain_layers(list(model.modules())),
                modules.keeping_random_state(model),
                calls.explaining_failures(model, _REMEDY),
            ):
                yield _Entry(self._caller.task(*call.arguments()), self._has_loss)
        finally:
            torch.distributions.Distribution.set_default_validate_args(validates)

    def _lower(self, run: _Run, roles: Roles) -> Lowered:
        graph, naming = run.module.graph, self._naming(run)
        nodes = _calls(graph)
        try:
            return lower(nodes, run.arguments, graph.output_node().args[0], roles, naming, is_for_file=True)  # type: ignore[arg-type]
        except FixedSizeError:
            return self._lower(run, roles.fixed())
        except StopError as stop:
            note = naming.origin_of(nodes[stop.index]), stop.problem or "only PyTorch can run this"
            raise Error(
                f"{reports.describe(note)}\n  fix: a file has only Allot's operations, so use others"
            ) from None

    def _inputs(self, call: Call, lowered: Lowered, values: dict[int, Value], rows: int) -> list[Value]:
        graph, inputs = lowered.graph, []
        labels = self._caller.labels(self._caller.task(*call.arguments()))
        for name, x in zip(call.input_names(labels), call.tensors, strict=True):
            graph.origin = Origin(self._title, f"input '{name}'")
            if held_as(x.dtype) not in ELEMENT_NAMES or x.is_complex():
                raise user_error(
                    f"input '{name}'", f"is {x.dtype}", "give floats, int32, int64, uint8 or bool"
                )
            if id(x) not in values:
                has_batch = lowered.symbols.has_batch and x.shape[:1] == (rows,)
                shape = (BATCH, *x.shape[1:]) if has_batch else tuple(x.shape)
                values[id(x)] = graph.node("input", (), held_as(x.dtype), shape)
            inputs.append(values[id(x)])
            inputs[-1].attributes["name"], inputs[-1].origin = name, graph.origin
        return inputs

    def _outputs(self, result: Any, values: dict[int, Value]) -> dict[str, Value]:
        tensors: list[torch.Tensor] = []
        paths = nests.split(result[1], tensors, keep_objects=False).paths()
        if self._has_loss:
            return {"loss": values[id(result[0])]}
        if not tensors or any(id(x) not in values for x in tensors):
            raise user_error(
                self._title, "it does not return tensors that it has computed", "return its results"
            )
        taken: set[str] = set()
        return {
            names.unique(path if path[:1].isalpha() else names.join("output", path), taken): values[id(x)]
            for path, x in zip(paths, tensors, strict=True)
        }

    def _limit_batch(self, call: Call, run: _Run, roles: Roles, lowered: Lowered) -> None:
        """Makes the graph refuse each batch at which the model's Python would take another path."""
        conditions = _dynamo_conditions(run, roles) + lowered.symbols.conditions()

        def holds(batch: int) -> bool:
            return all(each.subs(dict.fromkeys(each.free_symbols, batch)) == True for each in conditions)  # noqa: E712

        low = high = roles.rows
        while low > 2 and holds(low - 1):
            low -= 1
        while high < 2**31 and holds(following := high + 1 if high < _MOST_BATCHES_TRIED else 2 * high):
            high = following
        if low == 2 and self._suits_one_row(call, run, roles):
            low = 1
        if low > 1 or high < 2**31:
            graph: Graph = lowered.graph
            graph.origin = Origin(self._title, "the batch")
            remedy = "the model's Python does something else at this size; save it again with such an example"
            graph.check_range(graph.full(BATCH, torch.int64), low, high, "the number of rows", remedy)

    def _suits_one_row(self, call: Call, run: _Run, roles: Roles) -> bool:
        """Dynamo assumes without a record that a symbolic size is not 1, so that size needs its own trace."""
        args = list(run.arguments.values())
        axes = {id(args[at]): each for at, each in _batch_axes(roles).items()}

        def first_row(x: torch.Tensor) -> torch.Tensor:
            for axis in axes.get(id(x), [0] if x.shape[:1] == (roles.rows,) else []):
                x = x.narrow(axis, 0, 1)
            return x.clone(memory_format=torch.contiguous_format)

        try:
            with self._tracing(Call(call.nest, list(map(first_row, call.tensors)))) as entry:
                other = entry.enter()
        except Error:
            return False
        return _same_work(run.module.graph, other.module.graph)


def _calls(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op.startswith("call_")]


def _batch_axes(roles: Roles) -> dict[int, list[int]]:
    """Those that Dynamo's guards let change, by the position of their tensor."""
    axes: dict[int, list[int]] = {}
    for position, axis in roles.extents:
        if axis is not None and (position, axis) in roles.dynamic:
            axes.setdefault(position, []).append(axis)
    return axes


def _dynamo_conditions(run: _Run, roles: Roles) -> list[Any]:
    """Dynamo's guards on sizes, with symbols left only for the batch."""
    nodes = list(run.arguments)
    sizes = [example_of(nodes[at]).shape[axis] for at, axes in _batch_axes(roles).items() for axis in axes]
    env, batch = sizes[0].node.shape_env, set().union(*map(symbols_in, sizes))
    guards = (env.replace(guard.expr) for guard in env.guards)
    others = {symbol: value for symbol, value in env.var_to_val.items() if symbol not in batch}
    if not all(expression_of(size).is_Symbol for size in sizes):
        # Dynamo has found the batch to be a multiple of something, which no symbol here stands for.
        return [expression_of(sizes[0]) < 0]
    return [
        each for guard in guards if (each := guard.subs(others)).free_symbols and each.free_symbols <= batch
    ]


def _same_work(symbolic: fx.Graph, fixed: fx.Graph) -> bool:
    """Whether two traces make the same calls on tensors, apart from the sizes that one of them computes."""
    first, second = (
        [x for x in _calls(graph) if any(map(torch.is_tensor, nests.leaves_of(example_of(x))))]
        for graph in (symbolic, fixed)
    )
    twins = dict(zip(first, second, strict=False))

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, fx.Node):
            if a.op == "placeholder" and torch.is_tensor(example_of(a)):
                return isinstance(b, fx.Node) and a.name == b.name
            return twins.get(a, b) is b
        if isinstance(a, slice) and isinstance(b, slice):
            return same((a.start, a.stop, a.step), (b.start, b.stop, b.step))
        if isinstance(a, dict) and isinstance(b, dict):
            return same(list(a.items()), list(b.items()))
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(same, a, b))
        return bool(a == b)

    return len(first) == len(second) and all(
        a.target == b.target and same((a.args, a.kwargs), (b.args, b.kwargs)) for a, b in twins.items()
    )
