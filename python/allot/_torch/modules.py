"""Changes to a user's module that last for one call."""

import contextlib
import copy
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence

import torch
from torch import nn

from . import changes

type Modes = Sequence[tuple[nn.Module, bool]]


def modes_of(model: nn.Module) -> Modes:
    """Parents come before their children."""
    return [(module, module.training) for module in model.modules()]


def device_of(modules: Iterable[nn.Module]) -> torch.device | None:
    """That of the first parameter."""
    return next((x.device for each in modules for x in each._parameters.values() if x is not None), None)


def _set_modes(modes: Modes) -> None:
    # Through `train`, which a layer may override, as one does that merges weights for evaluation.
    for module, is_training in modes:
        if module.training != is_training:
            module.train(is_training)


@contextlib.contextmanager
def in_modes(model: nn.Module, modes: Modes | bool) -> Iterator[None]:
    before = modes_of(model)
    try:
        _set_modes([(module, modes) for module, _ in before] if isinstance(modes, bool) else modes)
        yield
    finally:
        _set_modes(before)


@contextlib.contextmanager
def as_plain_layers(modules: Sequence[nn.Module]) -> Iterator[None]:
    """DataParallel calls its module directly, and transformers do not hide their layers in a fused op."""
    wrappers = [(each, each.device_ids) for each in modules if isinstance(each, nn.DataParallel)]
    is_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    for wrapper, _ in wrappers:
        wrapper.device_ids = []
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(is_fast)
        for wrapper, ids in wrappers:
            wrapper.device_ids = ids


@contextlib.contextmanager
def restoring_attributes(model: nn.Module) -> Iterator[None]:
    """Puts back each module's attributes, and the entries of those that are lists or dicts."""
    attributes = [(vars(module), dict(vars(module))) for module in model.modules()]
    contents = [
        (x, copy.copy(x)) for _, saved in attributes for x in saved.values() if type(x) in (list, dict)
    ]
    try:
        yield
    finally:
        for container, saved in [*attributes, *contents]:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(saved)


@contextlib.contextmanager
def keeping_random_state(model: nn.Module) -> Iterator[None]:
    state = random.getstate()
    try:
        with torch.random.fork_rng(list({x.device for x in model.parameters() if x.is_cuda})):
            yield
    finally:
        random.setstate(state)


class BufferBackup:
    """The buffers as they were before a step. Only those that have changed since the last are copied."""

    def __init__(self) -> None:
        self._places: list[tuple[dict[str, torch.Tensor | None], str, torch.Tensor]] = []
        self._copies: dict[int, tuple[Hashable, torch.Tensor]] = {}

    def take(self, modules: Sequence[nn.Module]) -> None:
        self._places = [
            (module._buffers, name, x)
            for module in modules
            for name, x in module._buffers.items()
            if type(x) is torch.Tensor and x.layout == torch.strided
        ]
        earlier, self._copies = self._copies, {}
        for _, _, x in self._places:
            stamp, kept = changes.stamp(x), earlier.get(id(x))
            if kept is None or kept[0] != stamp:
                kept = stamp, x.data.clone()
                changes.watch(x)
            self._copies[id(x)] = kept

    def restore(self) -> None:
        for buffers, name, x in self._places:
            buffers[name] = x
            stamp, kept = self._copies[id(x)]
            if changes.stamp(x) != stamp and x.shape == kept.shape:
                x.data.copy_(kept)
