"""Notices when a module has changed in a way that its trace does not show."""

import contextlib
import copy
import operator
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import nn

from .tracing import patched

_MEMBERS = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_ABSENT = object()


def _is_plain(x: object) -> bool:
    return all(map(_is_plain, x)) if isinstance(x, tuple) else x is None or isinstance(x, int | float | str)


def _is_same(a: object, b: object) -> bool:
    return a is b or (_is_plain(a) and _is_plain(b) and a == b)


class Watch:
    """Entries of dicts that must keep their values. Checking runs no Python for each."""

    def __init__(self) -> None:
        self._dicts: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._whole: list[dict[Any, Any]] = []
        self._lengths: list[int] = []

    def add(self, entries: dict[Any, Any], key: Any) -> None:
        self._dicts.append(entries)
        self._keys.append(key)
        self._values.append(entries[key])

    def add_whole(self, entries: dict[Any, Any]) -> None:
        self._whole.append(entries)
        self._lengths.append(len(entries))
        for key in entries:
            self.add(entries, key)

    def add_members(self, model: nn.Module) -> None:
        for module in model.modules():
            for name in _MEMBERS:
                self.add_whole(vars(module)[name])

    def holds(self) -> bool:
        if list(map(len, self._whole)) != self._lengths:
            return False
        now = list(map(dict.get, self._dicts, self._keys))
        if all(map(operator.is_, now, self._values)):
            return True
        if not all(map(_is_same, now, self._values)):
            return False
        self._values = now
        return True


class Reads:
    """The attributes of modules that the traced code read: `self.p`, `self.training` and the like."""

    def __init__(self) -> None:
        self._first: dict[tuple[int, str], tuple[dict[str, Any], str, Any, str]] = {}
        # Those that it then changed, as "Class.attribute".
        self.changed: list[str] = []

    @contextlib.contextmanager
    def recording(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        before = {id(vars(module)): dict(vars(module)) for module in modules}

        def get(module: nn.Module, name: str) -> Any:
            value = object.__getattribute__(module, name)
            entries = object.__getattribute__(module, "__dict__")
            # What the traced code has itself just stored is no setting.
            if name not in _MEMBERS and before.get(id(entries), entries).get(name, _ABSENT) is value:
                self._first.setdefault((id(entries), name), (entries, name, value, type(module).__name__))
            return value

        with patched(nn.Module, "__getattribute__", get):
            yield
        for entries, name, value, owner in self._first.values():
            now = entries.get(name, _ABSENT)
            if (isinstance(value, torch.Tensor) or _is_plain(value)) and not _is_same(now, value):
                self.changed.append(f"{owner}.{name}")

    def watches(self) -> tuple[Watch, Watch]:
        """Of the `training` flags, and of the rest. Call it once the modules are restored."""
        modes, settings = Watch(), Watch()
        for entries, name, value, _ in self._first.values():
            is_watched = _is_plain(value) or isinstance(
                value, torch.Tensor | FunctionType | BuiltinFunctionType
            )
            if is_watched and entries.get(name, _ABSENT) is value:
                (modes if name == "training" else settings).add(entries, name)
        return modes, settings


@contextlib.contextmanager
def restoring(model: nn.Module) -> Iterator[None]:
    """Puts back the modules' attributes, where a trace would leave its stand-ins for tensors."""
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
