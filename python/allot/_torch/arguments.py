"""What the arguments of a graph are to a plan: variables, inputs with run-time sizes, or plain numbers."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from .aliases import Layout
from .extents import BATCH, Extent, Sizes, size_at
from .nodes import example_of
from .symbols import expression_of, symbols_in

# The position of an argument, and one of its axes or else None for an integer's value.
type Place = tuple[int, int | None]


def is_module_state(node: fx.Node, x: object) -> bool:
    """Whether it is a tensor that lasts from call to call, and so is worth keeping on the devices."""
    if not isinstance(x, torch.Tensor) or (x.is_complex() and x.requires_grad):
        return False
    is_static = node.op == "get_attr" or "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    has_fixed_shape = not any(map(symbols_in, getattr(example_of(node), "shape", ())))
    return has_fixed_shape and (isinstance(x, nn.Parameter) or (is_static and not x.requires_grad))


def size_symbols(graph: fx.Graph) -> set[Any]:
    """Dynamo's symbols for the sizes and strides of the graph's tensors."""
    tensors = [x for node in graph.find_nodes(op="placeholder") if torch.is_tensor(x := example_of(node))]
    sizes = (size for x in tensors if x.layout == torch.strided for size in (*x.shape, *x.stride()))
    return set().union(*map(symbols_in, sizes))


def row_symbols(graph: fx.Graph) -> set[Any]:
    """Dynamo's expressions for the first axes of the graph's tensors."""
    tensors = [x for node in graph.find_nodes(op="placeholder") if torch.is_tensor(x := example_of(node))]
    return {expression_of(x.shape[0]) for x in tensors if x.dim() and symbols_in(x.shape[0])}


class Signature(NamedTuple):
    """All about a call that Dynamo's guards leave open, and that a plan depends on."""

    sizes: dict[Place, int]
    # Of the tensors that are not dense, by position.
    strides: dict[int, tuple[int, ...]]
    rest: Hashable

    @staticmethod
    def of(args: Sequence[Any], variables: Collection[int], free_numbers: Collection[int]) -> "Signature":
        sizes: dict[Place, int] = {}
        strides: dict[int, tuple[int, ...]] = {}
        rest: list[object] = [tf32_settings()]
        for position, x in enumerate(args):
            if position in free_numbers:
                rest.append(type(x))
            elif type(x) is int:
                sizes[position, None] = x
            elif not isinstance(x, torch.Tensor):
                rest.append(hashable(x))
            elif position in variables or x.layout != torch.strided or x.is_nested:
                rest.append(x.requires_grad)
            else:
                sizes |= {(position, axis): size for axis, size in enumerate(x.shape)}
                rest.append((layout := Layout.of(x), x.requires_grad))
                strides |= {} if layout.is_dense else {position: x.stride()}
        return Signature(sizes, strides, tuple(rest))


def tf32_settings() -> tuple[str, str]:
    """For products, and for convolutions."""
    return _precision_of("cuda", "matmul"), _precision_of("cuda", "conv")


_precision_of = torch._C._get_fp32_precision_getter


@dataclass(frozen=True)
class Roles:
    """By position among the arguments."""

    call: Signature
    variables: frozenset[int]
    # Python numbers that the plan takes as inputs.
    free_numbers: frozenset[int]
    # The sizes that Dynamo's guards let change, with its expressions for them.
    dynamic: dict[Place, Any]
    # The sizes that the plan takes at run time, and the values that their symbols have in this call.
    extents: dict[Place, Extent]
    sizes: Sizes
    # The most that each length should be planned for.
    bounds: tuple[int, ...] = ()
    # Whether the plan must have no room for more than this call, not even for more rows.
    is_tight: bool = False

    @staticmethod
    def of(
        nodes: Sequence[fx.Node], args: Sequence[Any], variables: Collection[int], counts: Collection[int]
    ) -> "Roles":
        """With the batch as the only symbol. `counts` are the integers that may change freely."""
        floats = (position for position, x in enumerate(args) if type(x) is float)
        free_numbers = frozenset((*floats, *counts))
        call, dynamic = Signature.of(args, variables, free_numbers), {}
        for (position, axis), value in call.sizes.items():
            example = example_of(nodes[position])
            sizes = getattr(example, "shape", ())
            size = example if axis is None else sizes[axis] if axis < len(sizes) else value
            if symbols_in(size) and value != 1:
                dynamic[position, axis] = expression_of(size)
        rows, places = _batch_in(call, dynamic, row_symbols(nodes[0].graph) if nodes else ())
        extents = dict.fromkeys(places, BATCH)
        return Roles(call, frozenset(variables), free_numbers, dynamic, extents, (rows,)).with_numbers()

    @property
    def rows(self) -> int:
        return self.sizes[0]

    def fixed(self) -> "Roles":
        return replace(self, extents={}, sizes=self.sizes[:1], bounds=())

    def with_numbers(self) -> "Roles":
        """An integer follows the axis that Dynamo names as it does, or else a symbolic one of its value."""
        axes = [place for place in self.call.sizes if place[1] is not None]
        extents = {place: self.extents[place] for place in axes if place in self.extents}
        for number in (place for place in self.dynamic if place[1] is None):
            namesakes = [place for place in axes if self.dynamic.get(place) == self.dynamic[number]]
            equals = (x for x in namesakes or axes if self.call.sizes[x] == self.call.sizes[number])
            if followed := next((place for place in equals if place in extents), None):
                extents[number] = extents[followed]
        return replace(self, extents=extents)

    def sizes_in(self, call: Signature) -> Sizes | None:
        """The values of the symbols, if the call differs from this one in nothing else."""
        own = self.call
        if call.rest != own.rest or call.sizes.keys() != own.sizes.keys():
            return None
        symbolic = {position for position, _ in self.extents}
        if any(call.strides[at] != strides for at, strides in own.strides.items() if at not in symbolic):
            return None
        sizes = list(self.sizes)
        for place, extent in self.extents.items():
            # Each is a multiple of one symbol, plus a constant.
            (position,), offset = extent.symbols(), size_at(extent, [0] * len(sizes))
            sizes[position] = (call.sizes[place] - offset) // (size_at(extent, [1] * len(sizes)) - offset)
        expected = own.sizes | {place: size_at(extent, sizes) for place, extent in self.extents.items()}
        fits = not self.is_tight or sizes[0] <= self.rows
        return tuple(sizes) if expected == call.sizes and fits else None


def _batch_in(call: Signature, dynamic: dict[Place, Any], rows: Collection[Any]) -> tuple[int, list[Place]]:
    """The batch, and the axes that have it. A wrong guess only costs plans."""
    firsts = {place: size for place, size in call.sizes.items() if place[1] == 0}
    axes = {place: each for place, each in dynamic.items() if place[1] is not None}
    candidates = [place for place, each in axes.items() if place[1] == 0 or each in rows]
    if not candidates:
        # The graph may hold at any batch even so, and only a symbolic one can be split by its rows.
        batch = next(iter(firsts.values()), 1)
        return batch, [place for place, size in firsts.items() if size == batch > 1]
    uses = Counter(axes.values())
    chosen = max(candidates, key=lambda place: (place[1] == 0, uses[axes[place]]))
    batch, first = call.sizes[chosen], axes[chosen]
    matching = {place: each for place, each in axes.items() if call.sizes[place] == batch}
    # Another symbol is the batch too if it counts the rows of an input that lacks the first.
    with_first = {position for (position, _), each in matching.items() if each == first}
    symbols = {first, *(each for (at, axis), each in matching.items() if axis == 0 and at not in with_first)}
    return batch, [place for place, each in matching.items() if each in symbols]


def is_plain(x: object) -> bool:
    """Whether a plan can be specialised on its value."""
    if isinstance(x, tuple):
        return all(map(is_plain, x))
    return x is None or isinstance(x, int | float | str | torch.dtype | torch.device | fx.GraphModule)


def hashable(x: Any) -> Any:
    return x if is_plain(x) else type(x)
