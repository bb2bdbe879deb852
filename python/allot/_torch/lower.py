"""Lowers a run of Dynamo's nodes to a graph of the IR, by running them on fake tensors."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._dynamo.utils import dynamo_timed
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from . import functions, names
from .aliases import Layout, Slot, with_zero_gradient
from .arguments import Roles, is_plain, tf32_settings
from .errors import FixedSizeError, UnsupportedError
from .extents import BATCH
from .graph import CONVOLUTIONS, ELEMENT_NAMES, SEED_INPUT, Graph, Origin, Value, held_as
from .interpret import Interpreter
from .nests import leaves_of
from .nodes import Naming, arguments_of, attribute_of, example_of, function_of, mark_loss, name_of_call
from .outputs import Outputs
from .rules.gradients import with_backward
from .substitutes import SUBSTITUTES
from .symbols import Symbols, is_symbolic, symbols_in

_CHANGES_MODE = (torch._C._set_grad_enabled, _enter_autocast, _exit_autocast)
# They tell autograd something, which the dispatcher does not see.
_FOR_AUTOGRAD = ("requires_grad_", "retain_grad", "register_hook", "backward", "detach_")
_NO_RESULT = ("setitem", "_log_api_usage_once", "_assert", "_check", "_foreach_", "lazy_load", "_vmap_")
_HALVES = (torch.bfloat16, torch.float16)


@dataclass
class StopError(Exception):
    """PyTorch must run the node at `index`. `problem` is empty if the node does no work worth reporting."""

    index: int
    problem: str
    # Whether the nodes before it hold a product or a convolution.
    follows_products: bool


@dataclass(frozen=True)
class _Opaque:
    """An argument that a plan cannot take."""

    problem: str


@dataclass(eq=False)
class Lowered:
    """The dicts are by position among the arguments."""

    graph: Graph
    symbols: Symbols
    outputs: Outputs
    inputs: dict[int, Value] = field(default_factory=dict)
    variables: dict[int, Value] = field(default_factory=dict)
    assignments: dict[int, Value] = field(default_factory=dict)
    loss: Value | None = None
    precision: str = "fp32"
    gpu: torch.device | None = None
    # The results of autograd Functions.
    applications: dict[Value, functions.Application] = field(default_factory=dict)
    # Whether its tensors are on PyTorch's meta device, and so have no values.
    is_meta: bool = False

    def roots(self) -> list[Value]:
        results = (each.value for each in self.outputs.results)
        return [*results, *self.assignments.values(), *self.graph.checks]


def lower(
    nodes: Sequence[fx.Node],
    arguments: dict[fx.Node, Any],
    outputs: Sequence[fx.Node],
    roles: Roles,
    naming: Naming,
    *,
    is_for_file: bool = False,
) -> Lowered:
    """Raises StopError at the first node that cannot be lowered, or FixedSizeError if a symbol is why."""
    with dynamo_timed("allot.lower"):
        return _Lowering(roles, naming, is_for_file).run(nodes, arguments, outputs)


def _modes() -> tuple[object, ...]:
    kinds = ((torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cpu", "cuda"))
    return torch.is_grad_enabled(), *kinds


def _is_ordinary(x: torch.Tensor) -> bool:
    """Whether ops on it mean what they do on any tensor."""
    is_intercepted = torch._C._has_torch_function_unary(x) or torch._C._dispatch_keys(x).has(
        torch._C.DispatchKey.Python
    )
    return not (is_intercepted or torch._C._functorch.is_functorch_wrapped_tensor(x))


class _Lowering:
    def __init__(self, roles: Roles, naming: Naming, is_for_file: bool) -> None:
        self._roles, self._naming, self._is_for_file = roles, naming, is_for_file
        self._graph = Graph(roles.sizes, roles.bounds, is_for_file=is_for_file)
        self._symbols = Symbols(self._graph, has_batch=BATCH in roles.extents.values())
        self._interpreter = Interpreter(self._graph, self._symbols)
        self._taken = {SEED_INPUT, "loss", "gradient_norm"}
        outputs = Outputs(self._interpreter, self._symbols, self._taken)
        self._lowered = Lowered(self._graph, self._symbols, outputs)
        # The fake tensor of each argument, and its slot.
        self._given: dict[int, tuple[torch.Tensor, Slot]] = {}
        self._autocasts: list[Any] = []
        self._region, self._region_numbers = "", itertools.count()

    def run(
        self, nodes: Sequence[fx.Node], arguments: dict[fx.Node, Any], outputs: Sequence[fx.Node]
    ) -> Lowered:
        self._lowered.is_meta = any(torch.is_tensor(x) and x.is_meta for x in arguments.values())
        values = {node: self._argument(at, node, x) for at, (node, x) in enumerate(arguments.items())}
        self._interpreter.rounds_casts = not any(x.dtype in _HALVES for x, _ in self._given.values())
        modes, settled, products = _modes(), 0, []
        try:
            with torch.set_grad_enabled(torch.is_grad_enabled()), self._interpreter.running():
                for index, node in enumerate(nodes):
                    products.append(bool(self._graph.products))
                    self._graph.origin = self._naming.origin_of(node)
                    values[node] = self._attempt(node, values, index, products[index])
                    settled = index + 1 if _modes() == modes and not self._autocasts else settled
        finally:
            while self._autocasts:
                _exit_autocast(self._autocasts.pop())  # type: ignore[no-untyped-call]
        # A change of mode that outlasts these nodes must really happen.
        if settled < len(nodes):
            raise StopError(settled, "", products[settled])
        self._settle_arguments(list(arguments.values()))
        self._lowered.outputs.count_aliases([values[node] for node in outputs], self._given)
        for node in outputs:
            try:
                self._graph.origin = self._naming.origin_of(node)
                self._lowered.outputs.add(values[node], example_of(node), keeps_aliases=not self._is_for_file)
            except UnsupportedError as error:
                index = nodes.index(node)
                raise StopError(index, f"{name_of_call(node)} {error}", products[index]) from None
        self._lowered.precision = self._precision()
        self._symbols.settle(self._lowered.roots())
        return self._lowered

    def _argument(self, position: int, node: fx.Node, x: Any) -> Any:
        name = names.unique(self._naming.of_tensor(node, x), self._taken)
        user = self._naming.origin_of(next(iter(node.users), node))
        is_variable = position in self._roles.variables
        self._graph.origin = user if is_variable else Origin(user.file, f"input '{name}'")
        if position in self._roles.free_numbers:
            dtype = torch.float64 if isinstance(x, float) else torch.int64
            self._lowered.inputs[position] = self._graph.node("input", (), dtype, (), name=name)
            return self._symbols.stand_in(self._lowered.inputs[position])
        if not isinstance(x, torch.Tensor):
            if extent := self._roles.extents.get((position, None)):
                return self._symbols.integer(extent)
            return x if is_plain(x) else _Opaque("")
        if problem := self._fault_of(x):
            return _Opaque(f"takes '{name}', which {problem}")
        shape = [self._roles.extents.get((position, axis), size) for axis, size in enumerate(x.shape)]
        layout, device = Layout.of(x), self._planned(x.device)
        with self._symbols.fake_mode, torch._C._AutoDispatchBelowADInplaceOrView():
            if shape != list(x.shape):
                sizes = list(map(self._symbols.integer, shape))
                fake = torch.empty_permuted(sizes, layout.order, dtype=x.dtype, device=device)
            else:
                fake = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)
        if x.numel() == 0:
            value = self._graph.full(0, *self._interpreter.type_of(fake))
        else:
            op, found = ("read", self._lowered.variables) if is_variable else ("input", self._lowered.inputs)
            found[position] = value = self._graph.node(op, (), *self._interpreter.type_of(fake), name=name)
            value.tracked = x.requires_grad
        self._given[position] = fake, Slot(value, layout)
        self._interpreter.bind(*self._given[position])
        return fake

    def _fault_of(self, x: torch.Tensor) -> str:
        if x.layout != torch.strided or x.is_nested:
            return "is not dense"
        if held_as(x.dtype) not in ELEMENT_NAMES:
            return f"is {x.dtype}"
        if not self._reaches(self._planned(x.device)):
            return f"is on {x.device}"
        if not _is_ordinary(x):
            return f"is a {type(x).__name__}"
        return "is empty and needs a gradient" if x.requires_grad and not x.numel() else ""

    def _attempt(self, node: fx.Node, values: dict[fx.Node, Any], index: int, follows_products: bool) -> Any:
        try:
            result = self._call(node, values)
            self._symbols.check_assumptions()
            return result
        except FixedSizeError:
            if not self._symbols.is_fixed:
                raise
            problem = "is not supported with these shapes"
        except UnsupportedError as error:
            problem = str(error)
        except GuardOnDataDependentSymNode:
            problem = "branches on a number that changes"
        except Exception as error:
            # PyTorch then runs the node, and raises the error itself if it is the user's.
            if not self._symbols.is_fixed:
                raise FixedSizeError("it cannot be traced with symbolic sizes") from error
            problem = f"is not supported with these arguments ({type(error).__name__})"
        raise StopError(index, problem and f"{name_of_call(node)} {problem}", follows_products)

    def _call(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        args, kwargs = arguments_of(node, values)
        if self._lowered.is_meta:
            args, kwargs = fx.node.map_aggregate((args, kwargs), self._planned)
        operands, name = list(leaves_of((args, kwargs))), name_of_call(node)
        for each in operands:
            if isinstance(each, _Opaque):
                raise UnsupportedError(each.problem)
        function, example = function_of(node, args), example_of(node)
        if function in _CHANGES_MODE:
            return self._change_mode(function, args)
        if name == "item" and is_symbolic(example) and not symbols_in(example):
            # Dynamo has a guard on this number's value.
            return self._symbols.number(example)
        if name in ("autograd_function_apply", "tag_activation_checkpoint", "mark_loss"):
            return self._special(name, args, kwargs)
        if isinstance(function, torch._ops.HigherOrderOperator) or node.op == "call_module":
            raise UnsupportedError("is not supported")
        has_result = any(
            isinstance(x, torch.Tensor | int | float) or is_symbolic(x) for x in leaves_of(example)
        )
        if (
            name in _FOR_AUTOGRAD
            or (getattr(function, "__module__", None) or "").startswith("torch._dynamo")
            or not (
                has_result
                or function is operator.setitem
                or name.startswith(_NO_RESULT)
                or name.endswith("_")
            )
        ):
            raise UnsupportedError("")
        result = SUBSTITUTES.get(function, function)(*args, **kwargs)
        for x in (each for each in leaves_of(result) if isinstance(each, torch.Tensor)):
            if x.requires_grad:
                raise UnsupportedError("makes a leaf that needs a gradient")
            if not self._reaches(x.device):
                raise UnsupportedError(f"gives a tensor on {x.device}")
        if name.endswith("_") and any(
            self._interpreter.slot_of(x) is not slot for x, slot in self._given.values()
        ):
            raise UnsupportedError("changes the shape of a tensor from outside")
        self._keep_zero_gradients(result, example, operands)
        return result

    def _keep_zero_gradients(self, result: Any, example: Any, operands: Sequence[Any]) -> None:
        """PyTorch may pass gradients of 0 to an operand that the result ignores, as `fill` does."""
        # Dynamo's example also shows what later nodes did to it in place.
        is_recorded = torch.is_tensor(example) and example.requires_grad and example._version == 0
        if not (is_recorded and example.grad_fn and torch.is_tensor(result) and torch.is_grad_enabled()):
            return
        slot = self._interpreter.slot_of(result)
        if slot.root() is slot and not slot.read().tracked:
            given = (self._interpreter.slot_of(x).read() for x in operands if torch.is_tensor(x))
            for x in (each for each in given if each.tracked):
                slot.write(with_zero_gradient(slot.read(), x))

    def _planned(self, x: Any) -> Any:
        """What is on the meta device is planned as if it were on the host."""
        is_meta = isinstance(x, torch.device | str) and str(x) == "meta"
        return torch.device("cpu") if is_meta and self._lowered.is_meta else x

    def _reaches(self, device: torch.device) -> bool:
        """The tensors of one run are in host memory or on one GPU."""
        if device.type == "cuda" and not self._lowered.gpu:
            self._lowered.gpu = device
        return device.type == "cpu" or device == self._lowered.gpu

    def _change_mode(self, function: Any, args: Any) -> Any:
        if function is _exit_autocast:
            self._autocasts.remove(args[0])
        result = function(*args)
        if function is _enter_autocast:
            self._autocasts.append(result)
        return result

    def _inline(self, body: fx.GraphModule, args: Sequence[Any]) -> Any:
        values = dict(zip(body.graph.find_nodes(op="placeholder"), args, strict=True))
        for node in body.graph.nodes:
            if node.op == "output":
                return arguments_of(node, values)[0][0]
            if self._region and node.meta.get("stack_trace"):
                origin = self._naming.origin_of(node)
                self._graph.origin = origin._replace(module=names.join(origin.module, self._region))
            if node.op != "placeholder":
                values[node] = attribute_of(node) if node.op == "get_attr" else self._call(node, values)
        raise AssertionError("an FX graph ends with its output")

    def _special(self, name: str, args: Any, kwargs: Any) -> Any:
        if name == "tag_activation_checkpoint":
            return self._checkpoint(args[0], args[1:])
        if name == "autograd_function_apply":
            return self._own_backward(args[0], args[1], args[2:], kwargs)
        self._lowered.loss = self._interpreter.slot_of(loss := mark_loss(args[0])).read()
        return loss

    def _checkpoint(self, body: fx.GraphModule, args: Sequence[Any]) -> Any:
        """A mark that ends its modules' paths has the compiler compute it again for the backward pass."""
        outer, graph = self._region, self._graph
        if not outer and torch.is_grad_enabled():
            self._region = f"(checkpoint {next(self._region_numbers)})"
        variables = [slot for at, (_, slot) in self._given.items() if at in self._lowered.variables]
        before, first_stream = [slot.read() for slot in variables], graph.stream_count
        try:
            results = self._inline(body, args)
            has_changed_state = any(slot.read() is not x for slot, x in zip(variables, before, strict=True))
            # PyTorch's second run changes buffers again, such as running statistics, with the same masks.
            if has_changed_state and torch.is_grad_enabled() and self._has_gradient(results):
                graph.stream_count = first_stream
                self._inline(body, args)
            return results
        finally:
            self._region = outer

    def _has_gradient(self, results: Any) -> bool:
        return any(
            self._interpreter.slot_of(x).read().tracked for x in leaves_of(results) if torch.is_tensor(x)
        )

    def _own_backward(
        self, forward: fx.GraphModule, backward: fx.GraphModule, args: Sequence[Any], settings: Any
    ) -> Any:
        """An autograd Function. Its backward pass is traced on probes; see rules/gradients.py."""

        def value_of(x: torch.Tensor) -> Value:
            return self._interpreter.slot_of(x).read()

        def state() -> list[Value]:
            return [*(slot.read() for _, slot in self._given.values()), *map(value_of, tensors)]

        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        before, checks, streams = state(), self._graph.checks, self._graph.stream_count
        constant = settings["non_differentiable_idx"]
        with torch.no_grad():
            returned, saved = self._inline(forward, [None, *args])
        if not (torch.is_grad_enabled() and any(value_of(x).tracked for x in tensors)):
            return returned
        with torch.no_grad():
            results = [x.clone() for x in (returned if isinstance(returned, tuple | list) else [returned])]
            probes = [torch.zeros_like(x) for x in results]
            varying = [at for at, x in enumerate(results) if x.is_floating_point() and at not in constant]
            stand_ins = [value_of(probes[at]).derive("probe") for at in varying]
            for at, value in zip(varying, stand_ins, strict=True):
                self._interpreter.slot_of(probes[at]).write(value)
            self._graph.checks = []
            gradients = self._inline(backward, [None, *probes, *saved])
            self._graph.checks = checks
        if any(old is not new for old, new in zip(before, state(), strict=True)):
            raise UnsupportedError("is an autograd Function that changes tensors in place")
        wanted = [
            (value_of(x), value_of(gradient))
            for x, gradient in zip(
                args, gradients if isinstance(gradients, tuple) else [gradients], strict=False
            )
            if gradient is not None and isinstance(x, torch.Tensor) and value_of(x).tracked
        ]
        tied = with_backward(
            [value_of(results[at]) for at in varying],
            stand_ins,
            [x for x, _ in wanted],
            [y for _, y in wanted],
        )
        operands = [self._operand_of(x) for x in args]
        call = functools.partial(functions.apply, forward, backward, **settings)
        is_random = self._graph.stream_count > streams
        for at, value in zip(varying, tied, strict=True):
            self._interpreter.slot_of(results[at]).write(value)
            application = functions.Application(call, operands, at, functions.autocast_now(), is_random)
            self._lowered.applications[value] = application
        return tuple(results) if isinstance(returned, tuple | list) else results[0]

    def _operand_of(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return functions.Operand(self._interpreter.slot_of(x).read(), x.dtype)
        return self._symbols.number(x) if is_symbolic(x) else x

    def _settle_arguments(self, args: Sequence[Any]) -> None:
        """Sees to the arguments that the nodes have changed in place."""
        lowered = self._lowered
        for position, (_, slot) in self._given.items():
            first = lowered.variables.get(position) or lowered.inputs.get(position)
            if first is None or (last := slot.read()) is first:
                continue
            if first.op == "read" and (self._is_for_file or not (first.tracked or last.tracked)):
                lowered.assignments[position] = last.detach()
                continue
            if first.op == "read":
                # Autograd must hear of this change, so the tensor goes in and out at each call.
                first.op, lowered.inputs[position] = "input", lowered.variables.pop(position)
            is_leaf = args[position].requires_grad and args[position].is_leaf
            lowered.outputs.add_write(position, slot, last.detach() if is_leaf else last)

    def _precision(self) -> str:
        """The fastest that rounds no product more than PyTorch's settings would."""
        products = [
            (x, dtype)
            for x, dtype in self._interpreter.product_types
            if x.op != "lower.matmul" or x.inputs[0].shape[-1] != 1
        ]
        if products and all(dtype == torch.bfloat16 for _, dtype in products):
            return "bf16"
        of_products, of_convolutions = tf32_settings()
        allows_tf32 = (
            dtype in _HALVES or (of_convolutions if x.op in CONVOLUTIONS else of_products) == "tf32"
            for x, dtype in products
        )
        return "tf32" if self._lowered.gpu and products and all(allows_tf32) else "fp32"
