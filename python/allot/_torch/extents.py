"""Sizes that depend on the batch, and on lengths such as a sequence's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .errors import FixedSizeError

# The values of the symbols: the batch, and then each length.
type Sizes = tuple[int, ...]
type Size = int | Extent
type Shape = tuple[Size, ...]
# A symbol's position among the sizes, or a quotient.
type _Factor = int | _Quotient
type _Monomial = tuple[_Factor, ...]

_BATCH = 0


@dataclass(frozen=True)
class _Quotient:
    """It rounds down."""

    dividend: Extent
    divisor: int


@dataclass(frozen=True)
class Extent:
    """A polynomial that is not constant, in a canonical form: its monomials in order, with their scales."""

    terms: tuple[tuple[_Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        terms = Counter(_terms(self))
        terms.update(_terms(other))
        return _from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        terms: Counter[_Monomial] = Counter()
        for factors, scale in self.terms:
            for others, other_scale in _terms(other).items():
                terms[tuple(sorted(factors + others, key=_text))] += scale * other_scale
        return _from_terms(terms)

    __rmul__ = __mul__
    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        (factors, scale), *more = _terms(other).items()
        if more or scale < 1 or any(Counter(factors) - Counter(own) for own, _ in self.terms):
            raise FixedSizeError(f"it needs a size of {self} / {other}")
        rest = {tuple((Counter(own) - Counter(factors)).elements()): each for own, each in self.terms}
        return _divided(_from_terms(rest), scale)

    def __index__(self) -> NoReturn:
        raise FixedSizeError(f"it needs {self} as a plain number")

    def __str__(self) -> str:
        power = min(factors.count(_BATCH) for factors, _ in self.terms)
        if not power:
            signed = sorted(self.terms, key=lambda term: (term[1] < 0, not term[0]))
            return "".join(_term_text(*term) for term in signed).removeprefix("+")
        batch = "B" if power == 1 else f"B^{power}"
        rest = self // product([BATCH] * power)
        return f"{batch}*({rest})" if isinstance(rest, Extent) else batch if rest == 1 else f"{rest}{batch}"

    def symbols(self) -> set[int]:
        found = (each for factors, _ in self.terms for each in factors)
        return set().union(*({x} if isinstance(x, int) else x.dividend.symbols() for x in found))

    def has_lengths(self) -> bool:
        return self.symbols() != {_BATCH}

    def is_in_ir(self) -> bool:
        """There the batch can only be a factor of the whole."""
        quotients = (x for factors, _ in self.terms for x in factors if isinstance(x, _Quotient))
        powers = {factors.count(_BATCH) for factors, _ in self.terms}
        return len(powers) == 1 and all(_BATCH not in x.dividend.symbols() for x in quotients)

    def signed_parts(self) -> tuple[Size, Size]:
        """Its positive terms, and what it subtracts from them."""
        positive = _from_terms({factors: scale for factors, scale in self.terms if scale > 0})
        return positive, positive - self


def symbol(position: int) -> Extent:
    return Extent((((position,), 1),))


BATCH = symbol(_BATCH)


def _terms(size: Size) -> dict[_Monomial, int]:
    return dict(size.terms) if isinstance(size, Extent) else {(): size}


def _from_terms(terms: Mapping[_Monomial, int]) -> Size:
    kept = sorted((term for term in terms.items() if term[1]), key=lambda term: list(map(_text, term[0])))
    return Extent(tuple(kept)) if any(factors for factors, _ in kept) else terms.get((), 0)


def _divided(size: Size, divisor: int) -> Size:
    """Whole multiples leave the quotient, and a quotient of a quotient becomes one."""
    whole = _from_terms({factors: scale // divisor for factors, scale in _terms(size).items()})
    rest = {factors: scale % divisor for factors, scale in _terms(size).items() if scale % divisor}
    constant = rest.pop((), 0)
    if not rest:
        return whole
    common = math.gcd(divisor, *rest.values())
    rest = {factors: scale // common for factors, scale in rest.items()}
    constant, divisor = constant // common, divisor // common
    match list(rest.items()):
        case [((_Quotient() as inner,), 1)]:
            return whole + _divided(inner.dividend + constant * inner.divisor, inner.divisor * divisor)
    dividend = _from_terms(rest | {(): constant})
    assert isinstance(dividend, Extent)
    return whole + Extent((((_Quotient(dividend, divisor),), 1),))


def _text(factor: _Factor) -> str:
    if isinstance(factor, _Quotient):
        return f"(({factor.dividend})/{factor.divisor})"
    return "B" if factor == _BATCH else f"s{factor - 1}"


def _term_text(factors: _Monomial, scale: int) -> str:
    parts = [*([str(abs(scale))] if abs(scale) != 1 or not factors else []), *map(_text, factors)]
    return ("+" if scale > 0 else "-") + "*".join(parts)


def size_at(size: Size, sizes: Sequence[Any]) -> Any:
    """The sizes may also be PyTorch's symbolic integers."""
    if isinstance(size, int):
        return size
    return sum(
        math.prod(
            (sizes[x] if isinstance(x, int) else size_at(x.dividend, sizes) // x.divisor for x in factors),
            start=scale,
        )
        for factors, scale in size.terms
    )


def shape_at(shape: Iterable[Size], sizes: Sizes) -> list[int]:
    return [size_at(size, sizes) for size in shape]


def has_batch(size: Size) -> bool:
    return isinstance(size, Extent) and _BATCH in size.symbols()


def has_lengths(*sizes: Size) -> bool:
    return any(isinstance(size, Extent) and size.has_lengths() for size in sizes)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def drop_axes(shape: Shape, axes: Iterable[int]) -> Shape:
    dropped = set(axes)
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """What they broadcast to, as in NumPy. PyTorch has checked that they do."""
    joint: Shape = ()
    for shape in shapes:
        rank = max(len(joint), len(shape))
        old, new = ((1,) * (rank - len(sizes)) + sizes for sizes in (joint, shape))
        joint = tuple(b if a == 1 else a for a, b in zip(old, new, strict=True))
    return joint
