"""What a plan returns, and how the outputs of Dynamo's nodes are made from that.

A plan returns new dense tensors. An output that shares memory with an argument or with another output is made
as a view again, so that later changes in place reach both.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from . import names
from .aliases import Layout, Slot
from .arguments import is_plain
from .errors import FixedSizeError, UnsupportedError
from .extents import Extent, Sizes, product, shape_at, size_at
from .graph import Value
from .interpret import Interpreter
from .nests import leaves_of
from .symbols import Symbols, is_symbolic

# Makes one output from the arguments, the plan's results and the sizes.
type Maker = Callable[[Sequence[Any], Sequence[torch.Tensor], Sizes], Any]


class Result(NamedTuple):
    name: str
    # With its axes in the order that PyTorch keeps them in memory.
    value: Value
    layout: Layout
    # How to put the axes back; empty if they are in order.
    axes: tuple[int, ...]

    def restored(self, x: torch.Tensor) -> torch.Tensor:
        if self.layout.dtype != x.dtype:
            x = torch.view_as_complex(x) if self.layout.dtype.is_complex else x.to(self.layout.dtype)
        return x.permute(self.axes) if self.axes else x


class Outputs:
    def __init__(self, interpreter: Interpreter, symbols: Symbols, taken_names: set[str]) -> None:
        self._interpreter, self._symbols, self._taken = interpreter, symbols, taken_names
        self.results: list[Result] = []
        # Each output's value, if it is a tensor.
        self.values: list[Value | None] = []
        # The arguments that change in place, with the results that they take.
        self.writes: dict[int, int] = {}
        self._makers: list[Maker] = []
        self._positions: dict[Slot, int] = {}
        self._result_of: dict[Slot, int] = {}
        self._aliases: Counter[Slot] = Counter()

    def make(self, args: Sequence[Any], returned: Sequence[torch.Tensor], sizes: Sizes) -> list[Any]:
        results = [result.restored(x) for result, x in zip(self.results, returned, strict=True)]
        for position, index in self.writes.items():
            target, value = args[position], results[index]
            with torch.set_grad_enabled(value.requires_grad):
                (target.data if target.requires_grad and not value.requires_grad else target).copy_(value)
        return [make(args, results, sizes) for make in self._makers]

    def add_write(self, position: int, slot: Slot, value: Value) -> None:
        assert slot.layout
        self._require_true_strides(slot)
        self.writes[position] = self._add_result(value, slot.layout)

    def count_aliases(self, outputs: Sequence[Any], given: Mapping[int, tuple[torch.Tensor, Slot]]) -> None:
        self._positions = {slot: position for position, (_, slot) in given.items()}
        slots = {self._interpreter.find_slot(x) for x in leaves_of(outputs)}
        self._aliases = Counter(slot.root() for slot in slots if slot)

    def add(self, x: Any, example: Any, *, keeps_aliases: bool) -> None:
        self.values.append(self._interpreter.slot_of(x).read() if isinstance(x, torch.Tensor) else None)
        if keeps_aliases:
            self._makers.append(self._maker(x, example))

    def _maker(self, x: Any, example: Any) -> Maker:
        if isinstance(x, torch.Tensor):
            return self._tensor_maker(x, example.dtype if isinstance(example, torch.Tensor) else x.dtype)
        if isinstance(x, tuple | list):
            kind, parts = (
                torch.Size if isinstance(x, torch.Size) else tuple,
                [self._maker(y, None) for y in x],
            )
            return lambda *given: kind([make(*given) for make in parts])
        number = self._symbols.number(x) if is_symbolic(x) else x
        if isinstance(number, Value):
            index = self._add_result(number, Layout(number.dtype, torch.device("cpu"), (), True))
            return lambda _args, results, _sizes: results[index].item()
        if isinstance(number, Extent):
            return lambda _args, _results, sizes: size_at(number, sizes)
        if not is_plain(number):
            raise UnsupportedError("")
        return lambda *_: number

    def _tensor_maker(self, x: torch.Tensor, dtype: torch.dtype) -> Maker:
        slot = self._interpreter.slot_of(x)
        root, value, device = slot.root(), slot.read(), x.device
        shape = tuple(map(self._symbols.size, x.shape))
        position = self._positions.get(root)
        if position is not None and slot is root:
            return lambda args, _results, _sizes: args[position]
        if product(shape) == 0:
            if value.tracked:
                # A plan returns no empty tensor, and gradients of 0 must still flow from this one.
                index = self._add_result(value.sum(), Layout(dtype, device, (), True))
                return lambda _args, results, sizes: results[index].expand(shape_at(shape, sizes)).clone()
            return lambda _args, _results, sizes: torch.empty(
                shape_at(shape, sizes), dtype=dtype, device=device
            )
        if position is None and (slot is root or self._aliases[root] == 1):
            index = self._result_for(slot, (slot.layout or Layout.of(x))._replace(dtype=dtype))
            return lambda _args, results, _sizes: results[index]
        assert root.layout
        if root.layout.dtype != x.dtype or (position is None and not root.layout.is_dense):
            raise UnsupportedError("")
        if position is None:
            index = self._result_for(root, root.layout._replace(dtype=dtype))
        else:
            self._require_true_strides(root)
        strides, offset = tuple(map(self._symbols.size, x.stride())), self._symbols.size(x.storage_offset())

        def view(args: Sequence[Any], results: Sequence[torch.Tensor], sizes: Sizes) -> torch.Tensor:
            base: torch.Tensor = results[index] if position is None else args[position]
            start = base.storage_offset() + size_at(offset, sizes)
            shown = base if value.tracked else base.detach()
            return shown.as_strided(shape_at(shape, sizes), shape_at(strides, sizes), start)

        return view

    def _require_true_strides(self, argument: Slot) -> None:
        """With symbolic sizes, the fake tensor of an argument is dense, whatever the argument is."""
        if not self._symbols.is_fixed and argument.layout and not argument.layout.is_dense:
            raise FixedSizeError("it shares memory with an input that is not dense")

    def _result_for(self, slot: Slot, layout: Layout) -> int:
        if slot not in self._result_of:
            self._result_of[slot] = self._add_result(slot.read(), layout)
        return self._result_of[slot]

    def _add_result(self, value: Value, layout: Layout) -> int:
        order = layout.order
        axes = () if order == tuple(sorted(order)) else tuple(map(order.index, range(len(order))))
        name = names.unique(f"output{len(self.results)}", self._taken)
        self.results.append(
            Result(name, value.transpose([*order, *range(len(order), value.rank)]), layout, axes)
        )
        return len(self.results) - 1
