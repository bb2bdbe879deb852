"""Lowers each ATen op that is run on fake tensors.

With autograd's dispatch keys off, ops arrive before PyTorch decomposes them, so layers are still whole. An op
with no rule is then decomposed on its own.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from .aliases import Layout, Slot, View, unrecorded, with_zero_gradient
from .errors import DecomposeError, FixedSizeError, UnsupportedError
from .graph import Graph, Value, held_as
from .nests import leaves_of
from .rules import RULES, Result
from .rules.complexes import ARITHMETIC, COMPLEX_RULES, paired
from .rules.shapes import rounded
from .rules.table import Rule
from .symbols import Symbols, is_symbolic

_DEEPEST_DECOMPOSITION = 12
_CASTS = ("to", "_to_copy", "type_as", "copy")
_HALVES = (torch.bfloat16, torch.float16)


class Interpreter(TorchDispatchMode):
    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        super().__init__()
        self._graph, self._symbols = graph, symbols
        # By identity. Each entry keeps its tensor alive.
        self._slots: dict[int, tuple[torch.Tensor, Slot]] = {}
        self._depth = 0
        # Each product and convolution, with the type that PyTorch would compute it in.
        self.product_types: list[tuple[Value, torch.dtype]] = []
        # Where a model runs in 16 bits throughout, its casts only say how to store values, and round nothing.
        self.rounds_casts = True

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with (
            self._symbols.fake_mode,
            enable_python_dispatcher(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            self,
        ):
            yield

    def bind(self, tensor: torch.Tensor, slot: Slot) -> None:
        self._slots[id(tensor)] = tensor, slot

    def find_slot(self, x: object) -> Slot | None:
        return self._slots[id(x)][1] if id(x) in self._slots else None

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        if id(tensor) not in self._slots:
            if isinstance(tensor, FakeTensor) or tensor.is_complex():
                raise UnsupportedError("has a result that is not supported")
            with unset_fake_temporarily():
                self.bind(tensor, Slot(self._graph.constant(tensor), Layout.of(tensor)))
        return self._slots[id(tensor)][1]

    def type_of(self, example: torch.Tensor) -> tuple[torch.dtype, Any]:
        if example.layout != torch.strided:
            raise UnsupportedError("is not supported for sparse tensors")
        shape = tuple(map(self._symbols.size, example.shape))
        return held_as(example.dtype), (*shape, 2) if example.is_complex() else shape

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, _plain_name(op)
        if op.namespace == "prim" or name.startswith("sym_") or name in _QUERIES:
            return op(*args, **kwargs)
        if name == "_local_scalar_dense" and args[0].dtype != torch.bool:
            return self._symbols.stand_in(self.slot_of(args[0]).read().detach().reshape(()))
        if name == "_assert_async":
            is_bad = ~self.slot_of(args[0]).read().cast(torch.bool)
            problem = f"failed assertion{f': {args[1]}' if len(args) > 1 else ''}"
            return self._graph.forbid(is_bad, "there is", problem, "check the model's inputs")
        if name == "_assert_scalar" and args[0]:
            return None
        if name in ("polar", "complex", "view_as_complex") or any(
            map(_is_complex, leaves_of((args, kwargs)))
        ):
            rule = COMPLEX_RULES.get(name)
        else:
            rule = _find_rule(op)
        if rule is not None:
            with contextlib.suppress(DecomposeError):
                return self._lower(op, rule, args, kwargs)
        return self._decompose(op, args, kwargs)

    def _lower(self, op: OpOverload, rule: Rule, args: Any, kwargs: Any) -> Any:
        name = _plain_name(op)
        first: Any = args[0] if args else None
        if isinstance(kwargs.get("generator"), torch.Generator) or any(
            isinstance(each, torch.Generator) for each in args
        ):
            raise UnsupportedError("draws from a generator of its own")
        if name.startswith("as_strided") and not (
            Layout.of(first).is_dense and first.is_contiguous() and self.slot_of(first).layout
        ):
            raise UnsupportedError("is supported only on a whole contiguous tensor")
        operands, settings = _with_defaults(op, self._operands(args), self._operands(kwargs))
        self._require_plain_settings(op, args, kwargs, [*operands, *settings.values()])
        example = op(*args, **kwargs)
        if example is first and not op._schema.is_mutable:
            return example
        # A Python number takes the type of the floats that it meets.
        for floats in [x for x in (*_listed(example), first) if torch.is_tensor(x) and x.is_floating_point()][
            :1
        ]:
            operands, settings = tree_map_only(
                Value, operator.methodcaller("cast", held_as(floats.dtype)), (operands, settings)
            )
        if _is_complex(example) and name in ARITHMETIC:
            for position, given in enumerate(args[: 2 if name in ("mul", "add", "sub") else 1]):
                if isinstance(given, torch.Tensor) and not given.is_complex():
                    operands[position] = Slot(paired(operands[position].read()))
        elif any(map(_is_complex, _listed(example))) and name not in COMPLEX_RULES:
            raise UnsupportedError("is not supported for complex numbers")
        examples, records, known = _listed(example), torch.is_grad_enabled(), len(self._graph.products)
        types = [self.type_of(each) for each in examples]
        results = self._apply(rule, types, records, operands, settings)
        self.product_types += [(each, examples[0].dtype) for each in self._graph.products[known:]]
        if name in _CASTS and self._rounds(example, args[name == "copy"]):
            results = [rounded(results[0], example.dtype)]
        targets = [] if torch.Tag.inplace_view in op.tags else _written(op, operands, settings)
        for position, (value, shown) in enumerate(zip(results, examples, strict=False)):
            if position < len(targets):
                old = targets[position].read()
                if old.shape != value.shape:
                    raise UnsupportedError("resizes the tensor that it writes to")
                if records and old.tracked and not value.tracked:
                    value = with_zero_gradient(value, old)
                targets[position].write(value if records else unrecorded(old, value))
            elif _share_memory(shown, first):
                again = functools.partial(self._again, rule, types, records, operands, settings, position)
                self.bind(shown, View(value, operands[0], again))
            else:
                self.bind(shown, Slot(value, Layout.of(shown)))
        return example

    def _rounds(self, result: torch.Tensor, source: object) -> bool:
        is_narrowed = result.dtype in _HALVES and getattr(source, "dtype", None) != result.dtype
        return is_narrowed and self.rounds_casts and not torch.is_autocast_enabled(result.device.type)

    def _operands(self, x: Any) -> Any:
        """Slots for tensors, and extents or values for symbolic numbers."""
        if isinstance(x, dict):
            return {key: self._operands(each) for key, each in x.items()}
        if isinstance(x, list | tuple):
            return [self._operands(each) for each in x]
        if isinstance(x, torch.Tensor):
            return self.slot_of(x)
        return self._symbols.number(x) if is_symbolic(x) else x

    def _again(
        self, rule: Rule, types: Any, records: bool, args: Any, kwargs: Any, position: int, source: Value
    ) -> Value:
        """A view, after what it shows has changed."""
        return self._apply(rule, types, records, (source, *args[1:]), kwargs)[position]

    def _apply(self, rule: Rule, types: Any, records: bool, args: Any, kwargs: Any) -> list[Value]:
        out = Result(self._graph, types[0][0], types[0][1], [shape for _, shape in types], {})
        operands = _read(args)
        # Some rules work out tables with real tensors.
        with unset_fake_temporarily(), torch._C._DisableAutocast():
            lowered = rule(out, operands, {key: _read(value) for key, value in kwargs.items()})
        for slot, operand in zip(args, operands, strict=True):
            if isinstance(operand, Value) and operand in out.changes:
                slot.write(out.changes[operand].detach())
        results = [_fit(value, *kind) for value, kind in zip(_listed(lowered), types, strict=False)]
        return results if records else [value.detach() for value in results]

    def _require_plain_settings(
        self, op: OpOverload, args: Any, kwargs: Any, operands: Sequence[Any]
    ) -> None:
        """A number that is computed as the program runs can be an operand, but not a position or a size."""
        for argument, given in zip(op._schema.arguments, operands, strict=True):
            if "int" in str(argument.type) and any(isinstance(each, Value) for each in leaves_of(given)):
                if self._symbols.depends_on_data(leaves_of((args, kwargs))):
                    raise UnsupportedError(f"takes its {argument.name} from a number that changes")
                raise FixedSizeError("it has a position that the IR cannot write")

    def _decompose(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        is_composite = torch._C._dispatch_has_kernel(op._name) and op._can_decompose()
        function = op.decompose if is_composite else decomposition_table.get(op)
        if function is None or self._depth >= _DEEPEST_DECOMPOSITION:
            raise UnsupportedError(f"needs {op.overloadpacket}, which is not supported")
        self._depth += 1
        try:
            with self, enable_python_dispatcher():
                result = function(*args, **kwargs)
                if result is NotImplemented:
                    raise UnsupportedError(f"needs {op.overloadpacket}, which is not supported")
                if is_composite or any(each.alias_info for each in op._schema.returns):
                    return result
                # A decomposition may return a view where the op itself returns a new tensor.
                return tree_map_only(torch.Tensor, torch.clone, result)
        finally:
            self._depth -= 1


# Ops that only look at types and shapes.
_QUERIES = (
    *("size", "stride", "storage_offset", "dim", "numel", "is_same_size", "is_contiguous", "is_pinned"),
    *("is_strides_like_format", "is_non_overlapping_and_dense", "_assert_tensor_metadata"),
)


def _plain_name(op: OpOverload) -> str:
    """Without the marks of an in-place op or of a view's copy."""
    name = str(op.overloadpacket.__name__)
    if name.startswith("__i") and name.endswith("__"):
        return "__" + name[3:]
    if name.endswith("__"):
        return name
    return name.removesuffix("_").removesuffix("_copy" if torch.Tag.view_copy in op.tags else "")


def _find_rule(op: OpOverload) -> Rule | None:
    name = _plain_name(op)
    if op.namespace != "aten":
        return RULES.get(f"{op.namespace}.{name}")
    overload = op._overloadname.removesuffix("out").removesuffix("_") or "default"
    return RULES.get(f"{name}.{overload}", RULES.get(name))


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


def _is_complex(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.is_complex()


def _share_memory(a: object, b: object) -> bool:
    is_tensors = isinstance(a, FakeTensor) and isinstance(b, FakeTensor)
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
