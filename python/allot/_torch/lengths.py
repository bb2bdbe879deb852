"""Chooses the sizes besides the batch that a plan takes at run time, from those that calls have had.

A size stays fixed until it changes. Sizes that have kept their distance, as a sequence and its shifted labels
do, are one length.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from .arguments import Place, Roles
from .extents import Extent, Sizes, symbol

_LEAST_BOUND = 32
# A lowering may fail by chance, as when a length happens to equal another size.
_MOST_FAILURES = 2

# The sizes of one call, by the name of the argument and the axis.
type _Call = Mapping[tuple[str, int | None], int]


class History:
    """The calls that needed a new plan. It outlasts the graphs that Dynamo traces for them."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def add(self, roles: Roles, names: Sequence[str]) -> dict[Place, list[int]]:
        """Gives all the values so far of each axis that may change, with the latest last."""
        call = {(names[at], axis): size for (at, axis), size in roles.call.sizes.items()}
        self._calls += [] if call in self._calls[-1:] else [call]
        axes = [(at, axis) for at, axis in roles.dynamic if axis is not None]
        alike = [each for each in self._calls if all((names[at], axis) in each for at, axis in axes)]
        return {(at, axis): [each[names[at], axis] for each in alike] for at, axis in axes}


class Attempts:
    """The roles to lower one graph with, from the most general. It remembers those that failed."""

    def __init__(self) -> None:
        self._failures: defaultdict[Hashable, set[Sizes]] = defaultdict(set)
        self._bounds_too_large: set[Hashable] = set()
        self._refused_batches: set[tuple[Hashable, Sizes]] = set()

    def __call__(self, roles: Roles, seen: Mapping[Place, Sequence[int]]) -> Iterator[Roles]:
        changed = {place: values for place, values in seen.items() if len(set(values)) > 1}
        others = {place: values for place, values in changed.items() if place not in roles.extents}
        yield from self._with_lengths(roles, others)
        if roles.extents:
            if (_form(roles), roles.sizes) not in self._refused_batches:
                yield roles
            # A length is not shared among devices, so one shorter batch is not enough to make the rows one.
            rows = {place: values for place, values in changed.items() if len(set(values)) > 2}
            yield from self._with_lengths(roles.fixed(), dict(sorted((others | rows).items())))
        yield roles.fixed()

    def note_failure(self, roles: Roles) -> None:
        self._failures[_form(roles)].add(roles.sizes)

    def note_refusal(self, roles: Roles) -> None:
        """The plan may not fit, so first its room to spare goes, and only then its lengths."""
        if not roles.bounds:
            self._refused_batches.add((_form(roles), roles.sizes))
        if roles.is_tight:
            self.note_failure(roles)
        self._bounds_too_large.add(_form(roles))

    def _with_lengths(self, roles: Roles, seen: Mapping[Place, Sequence[int]]) -> Iterator[Roles]:
        if not seen:
            return
        plain = _with_lengths(roles, seen, has_steps=False)
        stepped = _with_lengths(roles, seen, has_steps=True)
        for each in [plain] if stepped == plain else [plain, stepped]:
            failures = self._failures[_form(each)]
            if len(failures) >= _MOST_FAILURES or each.sizes in failures or min(each.sizes[1:]) < 2:
                continue
            is_tight = _form(each) in self._bounds_too_large
            yield replace(each, bounds=each.sizes[1:], is_tight=True) if is_tight else each


def _form(roles: Roles) -> Hashable:
    return frozenset(roles.extents.items())


def _with_lengths(roles: Roles, seen: Mapping[Place, Sequence[int]], *, has_steps: bool) -> Roles:
    """With steps, a length counts the units that have divided it so far, as a U-Net's halvings need."""
    groups: dict[tuple[int, ...], list[Place]] = {}
    for place, values in seen.items():
        groups.setdefault(tuple(value - values[-1] for value in values), []).append(place)
    extents, sizes, bounds = dict(roles.extents), [roles.rows], []
    for places in groups.values():
        values = min(seen[place] for place in places)  # type: ignore[type-var]
        step = _step(values) if has_steps else 1
        for place in places:
            extent = symbol(len(sizes)) * step + (seen[place][-1] - values[-1])
            assert isinstance(extent, Extent)
            extents[place] = extent
        sizes.append(values[-1] // step)
        bounds.append(-(-max(1 << (max(values) - 1).bit_length(), _LEAST_BOUND) // step))
    return replace(roles, extents=extents, sizes=tuple(sizes), bounds=tuple(bounds)).with_numbers()


def _step(values: Sequence[int]) -> int:
    """It leaves each value two units or more, since PyTorch takes a size of 1 for a constant."""
    step = math.gcd(*values)
    return step if min(values) > step else step // 2 if step % 2 == 0 else 1
