"""Lowers an exported graph, node by node.

The graph is taken before PyTorch decomposes it, while layers are whole and `detach` and `no_grad` still show.
An op with no rule is then decomposed on its own.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx

from .aliases import Slot, View, unrecorded
from .errors import FixedBatchError, UnsupportedError
from .graph import Graph, Origin, Value
from .nests import leaves_of
from .rules import RULES, Result
from .rules.table import Rule
from .symbols import Symbols, is_symbolic
from .tracing import Stamp, stamping

# Regions that export wraps in a graph of their own, with the position of that graph among the arguments.
_REGIONS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
_NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
# Python's operations on numbers that are known only as the program runs, where ATen's have other names.
_NUMBER_OPS = {
    "truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "and_": "__and__", "or_": "__or__",
    "sym_max": "maximum", "sym_min": "minimum", "sym_not": "logical_not", "sym_ite": "where",
    "sym_float": "to", "sym_int": "to", "trunc": "to", "_sym_sqrt": "sqrt", "sym_sqrt": "sqrt",
}  # fmt: skip
_DEEPEST_DECOMPOSITION = 12


class Interpreter:
    """What cannot be lowered becomes an `unsupported` value, so that all such ops can be reported at once."""

    def __init__(self, graph: Graph, symbols: Symbols, origin_of: Callable[[fx.Node], Origin]) -> None:
        self._graph, self._symbols, self._origin_of = graph, symbols, origin_of
        # The ops that are being decomposed, outermost first.
        self._outer: list[str] = []
        self._records_gradient = True
        self._decompositions: dict[str, fx.GraphModule] = {}

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        """Tensors go in and come out as slots."""
        values: dict[fx.Node, Any] = {}
        given = iter(inputs)
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                values[node] = Slot(self._graph.constant(found)) if isinstance(found, torch.Tensor) else found
            else:
                with self._at(node):
                    values[node] = self._call(node, args, kwargs)
        raise AssertionError("an FX graph ends with its output")

    @contextlib.contextmanager
    def _at(self, node: fx.Node) -> Iterator[None]:
        before = self._records_gradient
        stamp = Stamp.of(node)
        if _name(node.target) not in _REGIONS:
            self._records_gradient = before and (stamp is None or stamp.records_gradient)
        if not self._outer:
            self._graph.origin = self._origin_of(node)
        yield
        self._records_gradient = before

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        name = _name(node.target)
        example: Any = node.meta.get("val")
        if node.target is operator.getitem:
            return args[0][args[1]]
        if name in _REGIONS:
            return self.run(args[_REGIONS[name]], args[_REGIONS[name] + 1 :])
        if isinstance(example, int | float):
            return example
        if is_symbolic(example) and (number := self._symbols.number(example)) is not None:
            return number
        try:
            return self._lower(node, name, example, args, kwargs)
        except UnsupportedError as error:
            return self._give_up(node, str(error), example, args, kwargs)

    def _lower(self, node: fx.Node, name: str, example: Any, args: Any, kwargs: Any) -> Any:
        op = node.target
        examples: Any = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
        if self._has_unknown_shape(examples):
            raise UnsupportedError("")
        if self._has_unknown_shape(example):
            raise UnsupportedError(
                "gives a shape that depends on the data; keep the shape, and mask with torch.where"
            )
        if not isinstance(op, OpOverload):
            if not is_symbolic(example) or not (rule := RULES.get(_NUMBER_OPS.get(name, name))):
                raise UnsupportedError("is not supported")
            return self._apply(rule, example, args, kwargs)[0]
        if not _listed(example) or (example is None and not op._schema.is_mutable):
            return example
        rule = _find_rule(op)
        if rule is None:
            return self._decompose(op, examples, args, kwargs)
        self._require_plain_settings(op, examples, args, kwargs)
        args, kwargs = _with_defaults(op, args, kwargs)
        if name.startswith("as_strided") and not (
            examples[0][0].is_contiguous() and examples[0][0].storage_offset() == 0
        ):
            raise UnsupportedError("is supported only on a contiguous tensor")
        results = self._apply(rule, example, args, kwargs)
        if is_symbolic(example):
            return results[0]
        slots = []
        targets = [] if _changes_view(op) else _written(op, args, kwargs)
        for position, (value, shown) in enumerate(zip(results, _listed(example), strict=True)):
            if position < len(targets):
                old = targets[position].read()
                is_recorded = self._records_gradient or old.shape != value.shape
                targets[position].write(value if is_recorded else unrecorded(old, value))
                slots.append(targets[position])
            elif examples[0] and _share_memory(shown, examples[0][0]):
                again = functools.partial(
                    self._again, rule, example, args, kwargs, position, self._records_gradient
                )
                slots.append(View(value, args[0], again))
            else:
                slots.append(Slot(value))
        return slots[0] if isinstance(example, torch.Tensor) else slots

    def _again(
        self, rule: Rule, example: Any, args: Any, kwargs: Any, position: int, records: bool, source: Value
    ) -> Value:
        """A view, after what it shows has changed."""
        before, self._records_gradient = self._records_gradient, records
        try:
            return self._apply(rule, example, (source, *args[1:]), kwargs)[position]
        finally:
            self._records_gradient = before

    def _apply(self, rule: Rule, example: Any, args: Any, kwargs: Any) -> list[Value]:
        types = [self._type_of(each) for each in _listed(example)]
        out = Result(self._graph, *types[0], [shape for _, shape in types], {})
        operands = _read(args)
        lowered = rule(out, operands, {key: _read(value) for key, value in kwargs.items()})
        for slot, operand in zip(args, operands, strict=True):
            if isinstance(operand, Value) and operand in out.changes:
                slot.write(out.changes[operand].detach())
        results = [_fit(value, *kind) for value, kind in zip(_listed(lowered), types, strict=False)]
        results += [
            self._failure("has a result that is not supported", *kind, ()) for kind in types[len(results) :]
        ]
        return results if self._records_gradient else [value.detach() for value in results]

    def _type_of(self, example: Any) -> tuple[torch.dtype, Any]:
        if not isinstance(example, torch.Tensor):
            return _NUMBER_TYPES.get(type(example), torch.float32), ()
        if example.layout != torch.strided:
            raise UnsupportedError("is not supported for sparse tensors")
        return example.dtype, tuple(map(self._symbols.size, example.shape))

    def _has_unknown_shape(self, examples: Any) -> bool:
        return any(
            self._symbols.depends_on_data(x.shape) for x in leaves_of(examples) if isinstance(x, torch.Tensor)
        )

    def _require_plain_settings(self, op: OpOverload, examples: Any, args: Any, kwargs: Any) -> None:
        """A number that is computed as the program runs can be an operand, but not a position or a size."""
        for position, argument in enumerate(op._schema.arguments):
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            if "int" in str(argument.type) and any(isinstance(each, Value) for each in leaves_of(given)):
                if self._symbols.depends_on_data(leaves_of(examples)):
                    raise UnsupportedError(f"takes its {argument.name} from the data; index with a tensor")
                raise FixedBatchError("it has a position that is no multiple of the batch")

    def _decompose(self, op: OpOverload, examples: Any, args: Any, kwargs: Any) -> Any:
        has_own = torch._C._dispatch_has_kernel(op._name) and op._can_decompose()
        function = op.decompose if has_own else decomposition_table.get(op)
        if function is None or len(self._outer) >= _DEEPEST_DECOMPOSITION:
            raise UnsupportedError("is not supported")
        operands = [
            (x, lowered)
            for x, lowered in zip(leaves_of(examples), leaves_of((args, kwargs)), strict=True)
            if _varies(x)
        ]
        key = repr((op, fx.node.map_aggregate(examples, _describe)))
        if key not in self._decompositions:
            self._decompositions[key] = _trace(function, examples, [x for x, _ in operands])
        self._outer.append(str(op.overloadpacket))
        try:
            return self.run(self._decompositions[key], [lowered for _, lowered in operands])
        finally:
            self._outer.pop()

    def _give_up(self, node: fx.Node, problem: str, example: Any, args: Any, kwargs: Any) -> Any:
        op = node.target
        name = str(op.overloadpacket) if isinstance(op, OpOverload) else _name(op)
        name = "an autograd Function" if name == "allot.with_backward" else name
        if self._outer and problem == "is not supported":
            problem = f"needs {name}, which is not supported"
        message = problem and f"{self._outer[0] if self._outer else name} {problem}"
        operands = [x for x in leaves_of(_read([args, list(kwargs.values())])) if isinstance(x, Value)]

        def stand_in(each: Any) -> Any:
            is_known = (
                isinstance(each, torch.Tensor)
                and each.layout == torch.strided
                and not self._has_unknown_shape(each)
            )
            value = self._failure(
                message, *self._type_of(each if is_known or is_symbolic(each) else None), operands
            )
            return value if is_symbolic(each) else Slot(value)

        for slot in _written(op, args, kwargs) if isinstance(op, OpOverload) else ():
            failure = self._failure(message, slot.read().dtype, slot.read().shape, operands)
            slot.root().write(
                self._failure("", slot.root().read().dtype, slot.root().read().shape, [failure])
            )
        return (
            [stand_in(each) for each in example] if isinstance(example, list | tuple) else stand_in(example)
        )

    def _failure(self, message: str, dtype: torch.dtype, shape: Any, operands: Sequence[Value]) -> Value:
        return self._graph.node("unsupported", operands, dtype, shape, message=message)


def _name(target: Any) -> str:
    return str(getattr(target, "overloadpacket", target).__name__)


def _find_rule(op: OpOverload) -> Rule | None:
    name = _name(op)
    if op.namespace != "aten":
        return RULES.get(f"{op.namespace}.{name}")
    if name.startswith("__i") and name.endswith("__"):
        name = "__" + name[3:]
    elif not name.endswith("__"):
        name = name.removesuffix("_").removesuffix("_copy" if torch.Tag.view_copy in op.tags else "")
    overload = op._overloadname.removesuffix("out").removesuffix("_") or "default"
    return RULES.get(f"{name}.{overload}", RULES.get(name))


def _changes_view(op: OpOverload) -> bool:
    """Whether an in-place op changes how the tensor sees its memory, and not the values there."""
    return torch.Tag.inplace_view in op.tags


def _with_defaults(op: OpOverload, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    positional, named = list(args), {}
    for argument in op._schema.arguments[len(args) :]:
        value = kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            named[argument.name] = value
        else:
            positional.append(value)
    return positional, named


def _written(op: OpOverload, args: Any, kwargs: Any) -> list[Slot]:
    """The operands that an in-place op, or one with `out=`, stores its results in."""
    given = (
        args[position] if position < len(args) else kwargs.get(argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write and (position == 0 or argument.kwarg_only)
    )
    return [slot for slot in leaves_of(list(given)) if isinstance(slot, Slot)]


def _share_memory(a: object, b: object) -> bool:
    is_tensors = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return is_tensors and a.untyped_storage()._cdata == b.untyped_storage()._cdata  # type: ignore[attr-defined]


def _fit(value: Value, dtype: torch.dtype, shape: Any) -> Value:
    if [size for size in value.shape if size != 1] == [size for size in shape if size != 1]:
        return value.cast(dtype).reshape(shape)
    return value.cast(dtype).expand(shape)


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, list | tuple) else [x]


def _read(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_read(each) for each in x]
    return x.read() if isinstance(x, Slot) else x


def _varies(x: object) -> bool:
    return isinstance(x, torch.Tensor) or is_symbolic(x)


def _describe(x: Any) -> Any:
    return (x.dtype, x.shape, x.stride(), x.storage_offset()) if isinstance(x, torch.Tensor) else x


def _trace(function: Callable[..., Any], examples: Any, operands: list[Any]) -> fx.GraphModule:
    """A graph of `function` on the examples, which takes the tensors and symbolic numbers among them."""

    def call(*given: Any) -> Any:
        waiting = iter(given)

        def fill(x: Any) -> Any:
            if isinstance(x, dict):
                return {key: fill(each) for key, each in x.items()}
            return (
                [fill(each) for each in x]
                if isinstance(x, list | tuple)
                else next(waiting)
                if _varies(x)
                else x
            )

        args, kwargs = fill(examples)
        return function(*args, **kwargs)

    fake_mode = torch._guards.detect_fake_mode(operands) or torch._subclasses.FakeTensorMode()
    try:
        with fake_mode, enable_python_dispatcher(), torch.enable_grad(), stamping():
            # Each is a tensor of its own, even where the op was given one twice.
            return make_fx(call)(*(x.detach() if isinstance(x, torch.Tensor) else x for x in operands))
    except Exception as error:
        raise UnsupportedError("is not supported with these arguments") from error
