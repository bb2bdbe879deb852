"""The symbolic numbers of one lowering: sizes, and numbers that are known only as the program runs."""

import bisect
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from .errors import FixedSizeError, UnsupportedError
from .extents import Extent, Size, Sizes, product, size_at, symbol
from .graph import Graph, Value, reachable

# PyTorch assumes that a symbolic size is not 0 or 1, without recording it.
_LEAST = 2
_LARGEST_BATCH = 2**31 - 1
_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}

type Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool


def _floor_of(x: Value, y: Value) -> Value:
    return (x / y).apply("floor")


# By the names of SymPy's and PyTorch's classes. All are computed in float64.
_OPERATIONS: dict[str, Callable[..., Value]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Max": lambda *all: functools.reduce(lambda x, y: x.apply("max", y), all),
    "Min": lambda *all: functools.reduce(lambda x, y: x.apply("min", y), all),
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), lambda x, y: x.apply("pow", y)),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), operator.truediv),
    **dict.fromkeys(("ToFloat", "Identity"), lambda x: x),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _floor_of),
    **dict.fromkeys(("Mod", "PythonMod"), lambda x, y: x - _floor_of(x, y) * y),
    "Abs": abs,
    "FloorToInt": lambda x: x.apply("floor"),
    "CeilToInt": lambda x: x.apply("ceil"),
    "TruncToInt": lambda x: x.cast(torch.int64).cast(torch.float64),
    **{
        f"OpaqueUnaryFn_{name}": operator.methodcaller("apply", name)
        for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")
    },
}


class Symbols:
    """Stands for the graph's `sizes`. The lengths are symbols, and so is the batch if `has_batch`."""

    def __init__(self, graph: Graph, *, has_batch: bool) -> None:
        self._graph, self._shape_env = graph, ShapeEnv()
        self.fake_mode = FakeTensorMode(shape_env=self._shape_env, allow_non_fake_inputs=True)
        self.has_batch = has_batch
        # The least and the greatest value of each length, once `settle` has found them.
        self.ranges: list[tuple[int, int]] = []
        self._integers: list[Any] = list(graph.sizes)
        # From SymPy's symbols to their positions among the sizes.
        self._positions: dict[Any, int] = {}
        for position in range(0 if has_batch else 1, len(graph.sizes)):
            value, source = graph.sizes[position], ConstantSource(str(symbol(position)))
            created = self._shape_env.create_symbol(value, source, DimDynamic.DYNAMIC)
            self._positions[created] = position
            self._integers[position] = self._shape_env.create_symintnode(created, hint=value)
        self._values: dict[Any, Value] = {}
        self._sizes: dict[Any, Size | None] = {}

    @property
    def is_fixed(self) -> bool:
        return not self._positions

    def integer(self, size: Size) -> Any:
        """As PyTorch's shapes have it."""
        return size_at(size, self._integers)

    def stand_in(self, value: Value) -> Symbolic:
        """A Python number for a scalar of the graph."""
        env = self._shape_env
        with env.ignore_fresh_unbacked_symbols():
            number = (
                env.create_unbacked_symfloat()
                if value.dtype.is_floating_point
                else env.create_unbacked_symint()
            )
        self._values[expression_of(number)] = value
        return number  # type: ignore[no-any-return]

    def check_assumptions(self) -> None:
        """Fails if PyTorch has taken something for granted about a number, so as to go on tracing."""
        if any(expression_of(self._integers[at]) != each for each, at in self._positions.items()):
            raise FixedSizeError("it needs a symbol to equal another size")
        if self._shape_env.deferred_runtime_asserts:
            raise UnsupportedError("puts a condition on a number that changes")

    def depends_on_data(self, numbers: Iterable[object]) -> bool:
        return any(is_symbolic(x) and expression_of(x).free_symbols - self._positions.keys() for x in numbers)

    def number(self, x: Symbolic) -> Size | float | Value:
        expression = expression_of(x)
        if not expression.free_symbols:
            return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(x)](expression)  # type: ignore[no-any-return]
        if isinstance(x, torch.SymInt) and (size := self._extent(x)) is not None:
            return size
        return (self._values.get(expression) or self._computed(expression)).cast(_TYPES[type(x)])

    def size(self, x: int | torch.SymInt) -> Size:
        if self.depends_on_data([x]):
            raise UnsupportedError("gives a shape that depends on the data")
        if (size := x if isinstance(x, int) else self._extent(x)) is None:
            raise FixedSizeError("it has a size that the IR cannot write")
        return size

    def _extent(self, x: torch.SymInt) -> Size | None:
        expression = expression_of(x)
        if not expression.free_symbols:
            return int(expression)
        if expression not in self._sizes and not self.depends_on_data([x]):
            try:
                size = self._polynomial(expression)
                self._sizes[expression] = size if isinstance(size, int) or size.is_in_ir() else None
            except FixedSizeError:
                self._sizes[expression] = None
        return self._sizes.get(expression)

    def _polynomial(self, expression: Any) -> Size:
        if expression in self._positions:
            return symbol(self._positions[expression])
        if expression.is_Number and float(expression).is_integer():
            return int(expression)
        kind, operands = type(expression).__name__, expression.args
        if kind in ("FloorToInt", "TruncToInt", "CeilToInt"):
            dividend, divisor = self._fraction(operands[0])
            if kind == "TruncToInt":
                self._graph.require(dividend)
            return (dividend + (divisor - 1) * (kind == "CeilToInt")) // divisor
        match kind, [self._polynomial(each) for each in operands]:
            case "Add", terms:
                return sum(terms)
            case "Mul", factors:
                return product(factors)
            case (("Pow" | "PowByNatural"), [base, int(power)]) if power >= 0:
                return product([base] * power)
            case (("ToFloat" | "Identity"), [x]):
                return x
            case (("FloorDiv" | "CleanDiv"), [Extent() as x, y]):
                return x // y
            case (("Mod" | "PythonMod"), [Extent() as x, y]):
                return x - x // y * y
            case (("Max" | "Min"), choices):
                return self._extreme(choices, 1 if kind == "Max" else -1)
        raise FixedSizeError(f"it has a size of {expression}")

    def _fraction(self, expression: Any) -> tuple[Size, int]:
        """Only where rounding the float gives what rounding the exact fraction does."""
        if type(expression).__name__ in ("IntTrueDiv", "FloatTrueDiv"):
            dividend, divisor = map(self._polynomial, expression.args)
            if isinstance(divisor, int) and divisor > 0:
                return dividend, divisor
        scale, rest = expression.as_coeff_Mul()
        numerator, denominator = float(scale).as_integer_ratio()
        if denominator > 2**10:
            raise FixedSizeError(f"it has a size of {expression}")
        return self._polynomial(rest) * numerator, denominator

    def _extreme(self, choices: list[Size], sign: int) -> Size:
        """The one that wins at every batch. The lengths are kept to where it still does."""
        winners = {
            max(choices, key=lambda size: sign * size_at(size, (batch, *self._graph.sizes[1:])))
            for batch in (_LEAST, _LARGEST_BATCH)
        }
        if len(winners) > 1:
            raise FixedSizeError("it has a size that stops growing with the batch")
        (winner,) = winners
        for other in choices:
            self._graph.require((winner - other) * sign, batches=(_LEAST, _LARGEST_BATCH))
        return winner

    def _computed(self, expression: Any) -> Value:
        if expression in self._positions:
            return self._graph.full(symbol(self._positions[expression]), torch.float64)
        if expression in self._values:
            return self._values[expression].cast(torch.float64)
        if expression.is_Number:
            return self._graph.full(float(expression), torch.float64)
        if (operation := _OPERATIONS.get(type(expression).__name__)) is None:
            raise UnsupportedError(f"needs {type(expression).__name__} of a number that changes")
        return operation(*map(self._computed, expression.args))

    def conditions(self) -> list[Any]:
        """What PyTorch assumed of the sizes, as expressions of them."""
        return list(dict.fromkeys(guard.expr for guard in self._shape_env.guards))

    def settle(self, roots: Iterable[Value]) -> None:
        """Finds the range of each length within which no axis is empty and every slice fits."""
        graph = self._graph
        for size in {size for x in reachable(roots) for size in x.shape if isinstance(size, Extent)}:
            graph.require(size - 1)
        for position, bound in enumerate(graph.bounds, 1):

            def fits(length: int, position: int = position) -> bool:
                return graph.holds_at((*graph.sizes[:position], length, *graph.sizes[position + 1 :]))

            value = graph.sizes[position]
            least = _LEAST + bisect.bisect(range(_LEAST, value), False, key=fits)
            room = bisect.bisect(range(value + 1, bound + 1), False, key=lambda length: not fits(length))
            self.ranges.append((least, value + room))

    def allows(self, sizes: Sizes) -> bool:
        if sizes == self._graph.sizes:
            return True
        lengths = zip(sizes[1:], self.ranges, strict=True)
        values = {each: sizes[at] for each, at in self._positions.items()}
        return (
            (sizes[0] >= _LEAST or not self.has_batch)
            and all(least <= length <= greatest for length, (least, greatest) in lengths)
            and self._graph.holds_at(sizes)
            and all(each.subs(values) == True for each in self.conditions())  # noqa: E712
        )


def is_symbolic(x: object) -> bool:
    return isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool)


def expression_of(x: Any) -> Any:
    return x.node.expr


def symbols_in(x: object) -> set[Any]:
    return set(expression_of(x).free_symbols) if is_symbolic(x) else set()
