"""Keeps PyTorch's tensors and a session's variables equal, and copies only when a tensor is used.

While the session has a tensor's value, the tensor is *guarded*: its class is a subclass that hears of any
use. The first use fetches the value and restores the class. The tensor may then be changed in any way, so it
is sent back before the next run. A training loop that touches no weight therefore copies none.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from allot._errors import SessionLostError
from allot._sessions import Session

from .nests import leaves_of

# Held while a session and its tensors disagree about who has the values.
lock = threading.RLock()

# Within it, guards hear nothing.
unheard: Callable[[], AbstractContextManager[None]] = torch._C.DisableTorchFunctionSubclass

_GETTERS = "shape dtype device layout ndim requires_grad grad is_leaf is_cuda is_cpu is_meta is_sparse"
# What can be done without the values.
_METADATA = {
    *(getattr(torch.Tensor, name).__get__ for name in _GETTERS.split()),
    *(getattr(torch.Tensor, name).__set__ for name in ("requires_grad", "grad")),
    *(
        getattr(torch.Tensor, name)
        for name in ("size", "dim", "numel", "is_floating_point", "requires_grad_")
    ),
}


@dataclass(eq=False)
class _Binding:
    mirror: "Mirror"
    name: str
    tensor: torch.Tensor
    # Whether runs can change the variable.
    moves: bool
    # The mirror's count of runs when the two last agreed.
    agreed_at: int = -1
    # The tensor's memory. An array where possible, which can be filled while PyTorch traces.
    memory: Any = None


# The guarded tensors, by identity. Each has one guard, even if several sessions hold it.
_guards: dict[int, _Binding] = {}


def release_all(tensors: Iterable[object]) -> None:
    """Makes the tensors ordinary, with their current values."""
    with lock:
        for tensor in tensors:
            if binding := _guards.get(id(tensor)):
                binding.mirror.release(binding)


@functools.cache
def _guarded_class(base: Any) -> Any:
    def torch_function(_: type, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        guarded = [] if func in _METADATA else [x for x in leaves_of((args, kwargs)) if id(x) in _guards]
        if guarded:
            release_all(guarded)
            return func(*args, **(kwargs or {}))
        with unheard():
            return func(*args, **(kwargs or {}))

    def after_release(name: str) -> Callable[..., Any]:
        """For the methods that look at the class before they make a call."""

        def method(self: torch.Tensor, *args: Any) -> Any:
            release_all([self])
            return getattr(base, name)(self, *args)

        return method

    members = {name: after_release(name) for name in ("__deepcopy__", "__reduce_ex__", "__repr__")}
    return type(base)(
        base.__name__,
        (base,),
        {**members, "__slots__": (), "__torch_function__": classmethod(torch_function)},
    )


class Mirror:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._bindings: dict[str, _Binding] = {}
        self._released: dict[str, _Binding] = {}
        self._runs = 0

    def bind(self, name: str, tensor: torch.Tensor, *, moves: bool) -> None:
        """The variable gets the tensor's value before the next run."""
        self.unbind(name)
        self._bindings[name] = self._released[name] = _Binding(self, name, tensor, moves)

    def adopt(self, name: str, tensor: torch.Tensor) -> None:
        """The tensor gets the variable's value when it is used."""
        self.unbind(name)
        self._bindings[name] = _Binding(self, name, tensor, True)
        self._guard(self._bindings[name])

    def unbind(self, name: str) -> None:
        if binding := self._bindings.pop(name, None):
            self.release(binding)
            del self._released[name]

    def close(self) -> None:
        """Leaves every tensor ordinary, with its current value."""
        with lock:
            for name in list(self._bindings):
                self.unbind(name)

    def push(self) -> None:
        if not self._released:
            return
        bindings = list(self._released.values())
        release_all(binding.tensor for binding in bindings)
        self._session.write({binding.name: binding.tensor.numpy(force=True) for binding in bindings})
        self._released.clear()
        for binding in bindings:
            binding.agreed_at = self._runs
            self._guard(binding)

    def note_run(self) -> None:
        self._runs += 1

    def _guard(self, binding: _Binding) -> None:
        tensor = binding.tensor
        binding.memory = tensor.detach().numpy() if tensor.is_cpu else tensor.detach()
        tensor.__class__ = _guarded_class(type(tensor))
        _guards[id(tensor)] = binding

    def release(self, binding: _Binding) -> None:
        if _guards.get(id(binding.tensor)) is not binding:
            return
        if binding.moves and binding.agreed_at != self._runs:
            try:
                self._fetch(binding)
            except SessionLostError:
                warnings.warn(
                    "a device has failed, so the model has the weights that were last fetched", stacklevel=1
                )
        binding.tensor.__class__ = type(binding.tensor).__bases__[0]
        del _guards[id(binding.tensor)]
        self._released[binding.name] = binding

    def _fetch(self, binding: _Binding) -> None:
        if isinstance(binding.memory, torch.Tensor):
            binding.memory.copy_(torch.from_numpy(self._session.read([binding.name])[binding.name]))
        else:
            self._session.read(into={binding.name: binding.memory})
