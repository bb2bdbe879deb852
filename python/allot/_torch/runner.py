"""Runs a lowered graph on PyTorch's tensors, as one node of PyTorch's autograd graph."""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from allot import _plans
from allot._errors import Error

from . import reference, text
from .errors import SymbolsRefusedError, user_error
from .extents import Sizes, shape_at
from .graph import PRODUCTS, SEED_INPUT, VIEWS, Value, reachable
from .lower import Lowered
from .scope import Scope
from .sessions import Executable, Loaded, in_plan_form

# The gradients of their operands do not depend on the operands' values.
_LINEAR = (
    *VIEWS,
    "add",
    "sub",
    "neg",
    "cast",
    "concat",
    "slice",
    "pad",
    "gather",
    "select",
    "lower.add_bias",
    "lower.repeat_heads",
    "lower.scatter",
)
_MOST_SHAPES_KEPT = 256
_CPU = torch.device("cpu")


def name_of(value: Value) -> str:
    return str(value.attributes["name"])


class Runner:
    """The dicts and lists of positions refer to the graph's arguments."""

    def __init__(self, lowered: Lowered, args: Sequence[Any], scope: Scope) -> None:
        self.lowered, self._scope = lowered, scope
        self.results = lowered.outputs.results
        self.values = reachable(lowered.roots())
        used = set(self.values)
        self.variables = {
            at: name_of(x) for at, x in lowered.variables.items() if x in used or at in lowered.assignments
        }
        self.assigned = {at: self.variables[at] for at in lowered.assignments}
        self.parameters = {
            at: name
            for at, name in self.variables.items()
            if at not in self.assigned and _is_parameter(args[at])
        }
        self._is_random = lowered.graph.seed in used
        self._given = lowered.variables | lowered.inputs
        # For each result, the arguments that its gradient reaches.
        self.reach = self._reach()
        self.differentiated = sorted(set().union(*self.reach))
        self.gradient_names = {at: f"grad.{name_of(self._given[at])}" for at in self.differentiated}
        self.loss_index = next((at for at, each in enumerate(self.results) if each.value is lowered.loss), -1)
        self.loss_reach = sorted(self.reach[self.loss_index]) if self.loss_index >= 0 else []
        # The compiler finds no gradient behind an empty tensor. PyTorch finds 0, so a weight still decays.
        self.has_empty_values = any(x.tracked and 0 in x.shape for x in self.values)
        self.loses_gradients = (
            self.has_empty_values
            and self.loss_index >= 0
            and sorted(self._reach(skips_empty=True)[self.loss_index]) != self.loss_reach
        )
        self.batch = 0
        self._outgrown = 0
        self._has_compiled = False
        self._executable: Executable | None = None
        self._compiled: list[Executable] = []
        self._drawing: dict[Sizes, Executable] = {}
        self._shapes: dict[Sizes, list[list[int]]] = {}

    def __call__(self, args: Sequence[Any], sizes: Sizes) -> list[Any]:
        self.make_room(sizes[0])
        args_in = self._converted(args)
        results = self._scope.call.take_over(self, args_in, sizes) if self._scope.call else None
        if results is None and self.differentiated:
            # The graph may have switched gradients on for itself.
            with contextlib.nullcontext() if torch.is_grad_enabled() else torch.enable_grad():
                results = _Pass.apply((self, args_in, sizes), *[args_in[at] for at in self.differentiated])  # type: ignore[no-untyped-call]
        elif results is None:
            loaded = self.executable().load()
            with loaded.lock:
                results = self.run(loaded, "infer", args_in, sizes, self.draw_seed())[0]
        return self.lowered.outputs.make(args, results, sizes)

    def plan(self, args: Sequence[Any], sizes: Sizes) -> None:
        """For tensors that have no values: compiles what a call would run."""
        self.make_room(sizes[0])
        if self._scope.call:
            self._scope.call.plan(self, args, sizes)
        else:
            self.executable()

    def _reach(self, *, skips_empty: bool = False) -> list[set[int]]:
        masks = {x: 1 << at for at, x in self._given.items() if x.tracked}
        for x in self.values:
            if x.tracked and x not in masks and not (skips_empty and 0 in x.shape):
                masks[x] = functools.reduce(int.__or__, (masks.get(each, 0) for each in x.inputs))
        return [{at for at in self._given if masks.get(each.value, 0) >> at & 1} for each in self.results]

    def make_room(self, batch: int) -> None:
        """A batch that keeps growing, as an expert's share of the rows does, gets room to spare."""
        if batch <= self.batch:
            return
        self.unload()
        self._outgrown += 1
        self.batch = (
            max(batch, self._scope.settings.get("batch") or 0)
            if self._outgrown < 3
            else 1 << (batch - 1).bit_length()
        )
        self._executable = None

    def shrink(self, batch: int) -> None:
        """Goes back to an earlier batch, after a plan for the present one was refused."""
        self.batch, self._executable = batch, None
        self._outgrown -= 1

    def unload(self) -> None:
        """Frees the devices of its plans, for another that replaces them."""
        while self._compiled:
            self._compiled.pop().unload()

    def _converted(self, args: Sequence[Any]) -> list[Any]:
        converted = list(args)
        for at, value in self.lowered.inputs.items():
            x = args[at]
            is_tensor = isinstance(x, torch.Tensor)
            converted[at] = in_plan_form(x) if is_tensor else torch.tensor(x, dtype=value.dtype, device=_CPU)
        return converted

    def compile(self, kind: str, outputs: Mapping[str, Value], recipe: object = None) -> Executable:
        lowered = self.lowered
        lines = text.length_lines(lowered.symbols.ranges)
        lines += [
            text.variable_line(
                "statistic" if at in self.assigned else "parameter" if at in self.parameters else "buffer",
                name,
                (x := lowered.variables[at]).dtype,
                x.shape,
                is_frozen=not x.tracked,
            )
            for at, name in self.variables.items()
        ]
        inputs = [*lowered.inputs.values(), *(x for x in [lowered.graph.seed] if x and self._is_random)]
        assignments = {name: lowered.assignments[at] for at, name in self.assigned.items()}
        lines += text.graph_lines(
            kind, inputs, outputs, assignments, lowered.graph.checks, marks_gradients=kind == "forward"
        )
        names = {*self.variables.values(), *(x.origin.module for x in self.values)}
        batch = self.batch if lowered.symbols.has_batch else 0
        try:
            executable = self._scope.compile(text.module_text(lines), lowered, batch, names, recipe)
        except Error as error:
            # Once a batch has compiled as a symbol, a refusal has another cause, such as memory.
            if lowered.symbols.ranges or (lowered.symbols.has_batch and not self._has_compiled):
                raise SymbolsRefusedError from error
            raise
        self._compiled.append(executable)
        self._has_compiled = True
        return executable

    def training_outputs(self) -> dict[str, Value]:
        """A failed check makes the loss NaN, so that the plan skips its update."""
        loss = self.results[self.loss_index].value
        for has_failed in self.lowered.graph.late_failures():
            self.lowered.graph.origin = loss.origin
            loss = loss.fill(has_failed, math.nan)
        others = {each.name: each.value for at, each in enumerate(self.results) if at != self.loss_index}
        return {"loss": loss, **others}

    def executable(self) -> Executable:
        if self._executable is None:
            outputs = {each.name: each.value for each in self.results}
            outputs = outputs or {"nothing": self.lowered.graph.full(0, torch.float32)}
            self._executable = self.compile("forward" if self.differentiated else "infer", outputs)
        return self._executable

    def draw_seed(self) -> torch.Tensor | None:
        """From PyTorch's generator, so that its seed and saved states decide the graph's random values."""
        return torch.empty((), dtype=torch.int64, device=_CPU).random_() if self._is_random else None

    def shapes(self, sizes: Sizes) -> list[list[int]]:
        if (shapes := self._shapes.get(sizes)) is None:
            if len(self._shapes) == _MOST_SHAPES_KEPT:
                self._shapes.clear()
            shapes = self._shapes[sizes] = [shape_at(x.value.shape, sizes) for x in self.results]
        return shapes

    def start(
        self, loaded: Loaded, args: Sequence[Any], sizes: Sizes, seed: torch.Tensor | None
    ) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        """Brings the session's variables up to date, and gives the inputs and the outputs of a run."""
        loaded.send((name, args[at]) for at, name in self.variables.items())
        loaded.disown(self.assigned.values())
        inputs = {x.attributes["name"]: args[at] for at, x in self.lowered.inputs.items()}
        if seed is not None:
            inputs[SEED_INPUT] = seed
        outputs = {
            each.name: torch.empty(size=shape, dtype=each.value.dtype, device=each.layout.device)
            for each, shape in zip(self.results, self.shapes(sizes), strict=True)
        }
        return inputs, outputs

    def run(
        self, loaded: Loaded, program: str, args: Sequence[Any], sizes: Sizes, seed: torch.Tensor | None
    ) -> tuple[tuple[torch.Tensor, ...], Any]:
        inputs, outputs = self.start(loaded, args, sizes, seed)
        run = loaded.run(program, inputs, outputs)
        if self.assigned:
            loaded.receive((name, args[at]) for at, name in self.assigned.items())
        return tuple(outputs.values()), run

    @functools.cached_property
    def saved_by_pytorch(self) -> list[int]:
        """The parameters that PyTorch's own backward pass would read, and refuse to read once they change."""
        found = set()
        for x in self.values:
            if not x.tracked or (x.op in _LINEAR and not x.compares_writes()):
                continue
            if x.op == "lower.transposed":
                found.update(reachable(x.inputs[:1]))
                continue
            for position, operand in enumerate(x.inputs):
                if x.op in (*PRODUCTS, "mul") and not x.inputs[1 - position].tracked:
                    continue
                while operand.op in VIEWS:
                    operand = operand.inputs[0]
                found.add(operand)
        return [at for at in self.parameters if self._given[at] in found]

    @functools.cached_property
    def behind_gradients(self) -> dict[int, Value]:
        """The arguments that the results with gradients depend on."""
        needed = set(reachable(each.value for each in self.results if each.value.tracked))
        return {at: x for at, x in self._given.items() if x in needed}

    @functools.cached_property
    def overwritten(self) -> list[int]:
        """Those of them that a call changes."""
        return [
            at for at in self.behind_gradients if at in self.assigned or at in self.lowered.outputs.writes
        ]

    def second_order(
        self, args: Sequence[Any], sizes: Sizes, seed: torch.Tensor | None, gradients: Sequence[Any]
    ) -> list[torch.Tensor | None]:
        """The gradients, computed by PyTorch from the same graph so that they have gradients themselves."""
        origin = self.results[0].value.origin
        self._scope.left_to_pytorch[origin, "a backward pass with create_graph=True"] = None
        pairs = [(x.value, y) for x, y in zip(self.results, gradients, strict=True) if y is not None]
        # A view keeps the gradient from flowing on to what the argument was computed from.
        known = {x: in_plan_form(args[at].view_as(args[at])) for at, x in self.behind_gradients.items()}
        results = reference.evaluate(
            [x for x, _ in pairs],
            known,
            self._draws(sizes, seed),
            self.lowered.applications,
            sizes,
            self.lowered.gpu,
        )
        wanted = [known[self._given[at]] for at in self.differentiated]
        return list(
            torch.autograd.grad(results, wanted, [y for _, y in pairs], create_graph=True, allow_unused=True)
        )

    def _draws(self, sizes: Sizes, seed: torch.Tensor | None) -> dict[Value, torch.Tensor]:
        """The random values that a run with this seed used. For dropout, they are its factors."""
        graph = self.lowered.graph
        if seed is None or graph.seed is None:
            return {}
        draws = {x: reference.draw_of(x, sizes) for x in self.values if x.op in ("random", "dropout")}
        outputs = {f"draw{number}": x for number, x in enumerate(draws.values())}
        module = text.module_text(text.graph_lines("infer", [graph.seed], outputs, {}, []))
        if sizes not in self._drawing:
            self._drawing = {sizes: Executable(_plans.compile_text(module, ["--cluster=cpu:1"]), None, self)}
        loaded = self._drawing[sizes].load()
        buffers = {
            name: torch.empty(tuple(map(int, x.shape)), dtype=x.dtype, device=_CPU)
            for name, x in outputs.items()
        }
        loaded.run("infer", {SEED_INPUT: seed}, buffers)
        return dict(zip(draws, buffers.values(), strict=True))


def _is_parameter(x: torch.Tensor) -> bool:
    return isinstance(x, nn.Parameter) and x.is_floating_point()


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[Runner, list[Any], Sizes], *_: torch.Tensor) -> Any:
        runner, args, sizes = call
        executable, seed = runner.executable(), runner.draw_seed()
        kept = list(args)
        for at in runner.overwritten:
            with torch.enable_grad():
                kept[at] = args[at].clone()
        loaded = executable.load()
        with loaded.lock:
            results, run = runner.run(loaded, "forward", args, sizes, seed)
            stamps = {at: loaded.stamps[name] for at, name in runner.parameters.items()}
        versions = {at: kept[at]._version for at in runner.behind_gradients if not kept[at].is_inference()}
        context.runner, context.sizes, context.seed = runner, sizes, seed
        context.kept = executable, loaded, run, kept, stamps, versions
        context.set_materialize_grads(False)
        if not all(runner.reach):
            constant = (x for x, reach in zip(results, runner.reach, strict=True) if not reach)
            context.mark_non_differentiable(*constant)
        return results

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        runner: Runner = context.runner
        if context.kept is None:
            raise user_error(
                "backward",
                "trying to backward through the graph a second time, after its activations were freed",
                "give retain_graph=True to the first backward pass",
            )
        executable, loaded, run, args, stamps, versions = context.kept
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            context.kept = None

        def require_unchanged(positions: Any) -> None:
            for at in positions:
                if at in versions and args[at]._version != versions[at]:
                    raise user_error(
                        f"backward: '{name_of(runner.behind_gradients[at])}'",
                        "it is needed for gradient computation, and was modified by an inplace operation",
                        "change it only after the backward pass",
                    )

        if torch.is_grad_enabled():
            require_unchanged(versions)
            return None, *runner.second_order(args, context.sizes, context.seed, gradients)
        require_unchanged(runner.saved_by_pytorch)
        program = executable.plan.programs["backward"]
        inputs, reached = {}, set()
        for result, reach, shape, x in zip(
            runner.results, runner.reach, runner.shapes(context.sizes), gradients, strict=True
        ):
            if (name := f"grad.{result.name}") in program.inputs:
                value, device = result.value, result.layout.device
                inputs[name] = (
                    torch.zeros(shape, dtype=value.dtype, device=device) if x is None else in_plan_form(x)
                )
            reached |= set() if x is None else reach
        with loaded.lock:
            outputs = {
                name: loaded.gradient_memory.take(name, args[at])
                for at, name in runner.gradient_names.items()
                if name in program.outputs
            }
            # The graph may since have run with another module's weights.
            if replaced := [
                at for at, name in runner.parameters.items() if loaded.stamps[name] != stamps[at]
            ]:
                require_unchanged(replaced)
                loaded.send((runner.parameters[at], args[at]) for at in replaced)
            loaded.run("backward", inputs, outputs, run)
        for at in reached if runner.has_empty_values else ():
            if (name := runner.gradient_names[at]) not in outputs:
                outputs[name] = torch.zeros_like(in_plan_form(args[at]))
        # As in PyTorch, what no given gradient reaches gets none, and an optimizer then leaves it alone.
        wanted = runner.gradient_names.items()
        return None, *[outputs.get(name) if at in reached else None for at, name in wanted]
