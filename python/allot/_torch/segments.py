"""Runs one of Dynamo's graphs: on Allot, but for the nodes that only PyTorch can run."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from allot._errors import Error, OutOfMemoryError

from .arguments import Roles, Signature, hashable, is_module_state, size_symbols, tf32_settings
from .errors import FixedSizeError, SymbolsRefusedError
from .extents import Sizes
from .functions import function_in_pytorch
from .graph import VIEWS
from .lengths import Attempts, History
from .lower import StopError, lower
from .nodes import Naming, arguments_of, attribute_of, example_of, name_of_call
from .runner import Runner
from .scope import Scope
from .substitutes import BEYOND_MINLENGTH, is_speculative
from .symbols import symbols_in

# Past this many shapes, a segment leaves new ones to PyTorch, which bounds its plans and never drops one.
MOST_SHAPES = 128
_MOST_SIGNATURES = 4096
_NO_WORK = (*VIEWS, "slice", "input", "read", "constant", "cast")

# Takes a segment's arguments and their sizes, and gives its outputs.
type Way = Callable[[Sequence[Any], Sizes], list[Any]]


@dataclass(frozen=True)
class _Context:
    scope: Scope
    naming: Naming
    size_symbols: set[Any]
    # Within a transform such as vmap, tensors cannot pass between Allot and PyTorch.
    can_split: bool


class Segment:
    """Nodes that follow each other. It is lowered when it first meets arguments of new shapes."""

    def __init__(self, nodes: Sequence[fx.Node], context: _Context, *, is_whole: bool = False) -> None:
        self._nodes, self._context, self._is_whole = nodes, context, is_whole
        own = set(nodes)
        self.inputs = list({x: None for node in nodes for x in node.all_input_nodes if x not in own})
        self.outputs = [node for node in nodes if not own.issuperset(node.users)]
        last_users = {x: node for node in nodes for x in node.all_input_nodes}
        self._spent: dict[fx.Node, list[fx.Node]] = {node: [] for node in nodes}
        for x in (own - set(self.outputs)) & last_users.keys():
            self._spent[last_users[x]].append(x)
        # Integers that Dynamo lets change, and that are no size of a tensor.
        self._counts = {
            position
            for position, node in enumerate(self.inputs)
            if isinstance(x := example_of(node), torch.SymInt) and symbols_in(x) - context.size_symbols
        }
        self._tensors: list[int] | None = None
        self._varying: list[int] = []
        self._recent: dict[Hashable, tuple[Way, Sizes]] = {}
        # The latest is first.
        self._variants: list[tuple[Roles, Way]] = []
        self._attempts = Attempts()
        self._speculates = True
        self._splits: dict[tuple[int, bool], _Split] = {}
        self._lowerings = 0

    def run(self, args: Sequence[Any]) -> list[Any]:
        way, sizes = self.way_for(args)
        return way(args, sizes)

    def in_pytorch(self, args: Sequence[Any], _sizes: Sizes = ()) -> list[Any]:
        if self._context.scope.call:
            self._context.scope.call.before_pytorch()
        values = dict(zip(self.inputs, args, strict=True))
        for node in self._nodes:
            operands, settings = arguments_of(node, values)
            values[node] = function_in_pytorch(node, operands)(*operands, **settings)
            for spent in self._spent[node]:
                del values[spent]
        return [values[node] for node in self.outputs]

    def way_for(self, args: Sequence[Any]) -> tuple[Way, Sizes]:
        if self._tensors is None:
            self._tensors = [at for at, x in enumerate(args) if isinstance(x, torch.Tensor)]
            self._varying = [at for at, x in enumerate(args) if not is_module_state(self.inputs[at], x)]
        signature = self._signature(args)
        if (found := self._recent.get(signature)) is None:
            found = self._choose(args)
            if len(self._recent) == _MOST_SIGNATURES:
                self._recent.clear()
            self._recent[self._signature(args)] = found
        return found

    def _signature(self, args: Sequence[Any]) -> Hashable:
        """It tells calls apart as a `Signature` does, and is quicker to make."""
        parts: list[Hashable] = [args[at].requires_grad for at in self._tensors or ()]
        parts += tf32_settings()
        for at in self._varying:
            if isinstance(x := args[at], torch.Tensor):
                parts += (x.shape, x.stride()) if x.layout == torch.strided and not x.is_nested else ()
            elif not (type(x) is float or at in self._counts):
                parts.append(hashable(x))
        return tuple(parts)

    def _choose(self, args: Sequence[Any]) -> tuple[Way, Sizes]:
        variables = set(range(len(args))) - set(self._varying)
        roles = Roles.of(self.inputs, args, variables, self._counts)
        if roles.rows == 0:
            return self.in_pytorch, ()
        for variant in self._variants:
            if sizes := _sizes_for(*variant, roles.call):
                return variant[1], sizes
        if self._lowerings >= MOST_SHAPES:
            self._report(0, f"its graph has met more than {MOST_SHAPES} shapes, and these are new")
            return self.in_pytorch, ()
        names = [node.name for node in self.inputs]
        tensors = tuple(names[at] for at in self._varying if torch.is_tensor(args[at]))
        seen = self._context.scope.histories.setdefault(tensors, History()).add(roles, names)
        for attempt in self._attempts(roles, seen):
            try:
                way = self._lower(args, attempt)
            except FixedSizeError:
                self._attempts.note_failure(attempt)
                continue
            except StopError as stop:
                if self._counts and "number that changes" in stop.problem:
                    # Some of the integers are sizes or positions, so each value gets a plan.
                    self._counts, self._recent, self._variants = set(), {}, []
                    return self._choose(args)
                way = self._split(stop)
            self._add(attempt, way)
            return way, attempt.sizes
        raise AssertionError("the last attempt has no symbols")

    def _lower(self, args: Sequence[Any], roles: Roles) -> Way:
        if not self._speculates and (guesses := list(filter(is_speculative, self._nodes))):
            raise StopError(self._nodes.index(guesses[0]), BEYOND_MINLENGTH, follows_products=True)
        arguments = dict(zip(self.inputs, args, strict=True))
        lowered = lower(self._nodes, arguments, self.outputs, roles, self._context.naming)
        runner = Runner(lowered, args, self._context.scope)
        if self._is_whole:
            has_work = any(x.op not in _NO_WORK for x in runner.values)
        else:
            # Between two of PyTorch's parts, less than a product does not repay moving the tensors.
            has_work = bool(lowered.graph.products)
        return _OnAllot(runner, self, roles) if has_work else self.in_pytorch

    def _add(self, roles: Roles, way: Way) -> None:
        """A variant with lengths replaces those whose first calls it would have taken."""
        self._lowerings += 1
        for old_roles, old in self._variants[:] if roles.bounds else ():
            if _sizes_for(roles, way, old_roles.call):
                self._drop(old)
                if isinstance(way, _OnAllot) and isinstance(old, _OnAllot) and not roles.is_tight:
                    way.runner.batch = max(way.runner.batch, old.runner.batch)
        self._variants.insert(0, (roles, way))

    def _drop(self, way: Way) -> None:
        if isinstance(way, _OnAllot):
            way.runner.unload()
            self._variants, self._recent = [each for each in self._variants if each[1] is not way], {}

    def _gives_way(self, way: "_OnAllot", failure: Exception) -> bool:
        """Whether another lowering may succeed where this one has failed. It will then be the next tried."""
        if isinstance(failure, SymbolsRefusedError) or (
            isinstance(failure, OutOfMemoryError) and way.roles.bounds
        ):
            self._attempts.note_refusal(way.roles)
        elif BEYOND_MINLENGTH in str(failure):
            self._speculates = False
        else:
            return False
        self._drop(way)
        return True

    def _report(self, index: int, problem: str) -> None:
        if problem:
            self._context.scope.left_to_pytorch[
                self._context.naming.origin_of(self._nodes[index]), problem
            ] = None

    def _split(self, stop: StopError) -> Way:
        self._report(stop.index, stop.problem)
        if not self._context.can_split:
            self._report(stop.index, "the rest of its graph, which has a function transform")
            return self.in_pytorch
        key = stop.index, stop.follows_products
        if key not in self._splits:
            nodes, start, end = self._nodes, stop.index if stop.follows_products else 0, stop.index + 1
            while (
                end < len(nodes)
                and nodes[end].target is operator.getitem
                and nodes[end].args[0] is nodes[stop.index]
            ):
                end += 1
            parts = (
                Segment(each, self._context) if each else None
                for each in (nodes[:start], nodes[start:end], nodes[end:])
            )
            self._splits[key] = _Split(self, *parts)  # type: ignore[arg-type]
        return self._splits[key]


def _sizes_for(roles: Roles, way: Way, call: Signature) -> Sizes | None:
    """None unless the variant takes the call."""
    sizes = roles.sizes_in(call)
    if sizes and isinstance(way, _OnAllot) and not way.runner.lowered.symbols.allows(sizes):
        return None
    return sizes


@dataclass(eq=False)
class _OnAllot:
    runner: Runner
    segment: Segment
    roles: Roles

    def __post_init__(self) -> None:
        lowered = self.runner.lowered
        self._changed = [*lowered.assignments, *lowered.outputs.writes]
        self._tensors = [
            at for at in (*lowered.variables, *lowered.inputs) if at in (self.segment._tensors or ())
        ]

    def __call__(self, args: Sequence[Any], sizes: Sizes) -> list[Any]:
        if self._changed and self._changes_shared_memory(args):
            self.segment._report(
                0, "its graph changes a tensor that shares memory with another of its inputs"
            )
            return self.segment.in_pytorch(args)
        planned = self.runner.batch
        try:
            if not self.runner.lowered.is_meta:
                return self.runner(args, sizes)
            self.runner.plan(args, sizes)
            return self.segment.in_pytorch(args)
        except (Error, SymbolsRefusedError) as failure:
            if self.runner.batch != planned:
                self.runner.shrink(planned)
            if not self.segment._gives_way(self, failure):
                raise
            cause = failure.__cause__
        try:
            return self.segment.run(args)
        except Error:
            # A fixed batch has limits of its own, which would hide the real fault.
            if isinstance(cause, Error) and not self.roles.bounds:
                raise cause from None
            raise

    def _changes_shared_memory(self, args: Sequence[Any]) -> bool:
        storages = {at: torch._C._storage_id(args[at]) for at in self._tensors}  # type: ignore[attr-defined]
        if len(set(storages.values())) == len(storages):
            return False
        return any(
            storages[at] == other for at in self._changed for each, other in storages.items() if each != at
        )


@dataclass(eq=False)
class _Split:
    """A segment in three parts, of which PyTorch runs the middle one."""

    whole: Segment
    before: Segment | None
    middle: Segment
    after: Segment | None

    def __call__(self, args: Sequence[Any], _sizes: Sizes) -> list[Any]:
        values = dict(zip(self.whole.inputs, args, strict=True))

        def run(part: Segment, function: Callable[[Sequence[Any]], list[Any]]) -> None:
            values.update(zip(part.outputs, function([values[x] for x in part.inputs]), strict=True))

        split: _Split | None = self
        # The last part may split again, as often as the graph has nodes, so this loops and does not recurse.
        while split:
            if split.before:
                run(split.before, split.before.run)
            run(split.middle, split.middle.in_pytorch)
            after, split = split.after, None
            if after and isinstance(way := after.way_for([values[x] for x in after.inputs])[0], _Split):
                split = way
            elif after:
                run(after, after.run)
        return [values[x] for x in self.whole.outputs]


class WholeGraph:
    """Takes the graph's placeholders and gives its outputs, as Dynamo expects."""

    def __init__(self, graph: fx.Graph, scope: Scope) -> None:
        calls = [node for node in graph.nodes if node.op.startswith("call_")]
        transforms = {
            name_of_call(node) for node in calls if name_of_call(node).endswith("_increment_nesting")
        }
        context = _Context(scope, Naming(graph, scope.model, scope.loss), size_symbols(graph), not transforms)
        self.segment = Segment(calls, context, is_whole=True)
        attributes = graph.find_nodes(op="get_attr")
        self._attributes = [attribute_of(node) for node in attributes]
        given = [*graph.find_nodes(op="placeholder"), *attributes]
        positions = {node: at for at, node in enumerate((*given, *self.segment.outputs))}
        self._inputs = [positions[node] for node in self.segment.inputs]
        returned = graph.output_node().args[0]
        # A part of a graph that Dynamo has cut for DistributedDataParallel may return one value alone.
        self._is_single = isinstance(returned, fx.Node)
        self._outputs = [positions[node] for node in ([returned] if self._is_single else returned)]  # type: ignore[union-attr]

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        given = (*args, *self._attributes)
        return [given[at] for at in self._inputs]

    def results(self, args: Sequence[Any], outputs: Sequence[Any]) -> Any:
        known = (*args, *self._attributes, *outputs)
        return known[self._outputs[0]] if self._is_single else tuple([known[at] for at in self._outputs])

    def __call__(self, args: Sequence[Any]) -> Any:
        return self.results(args, self.segment.run(self.arguments(args)))
