"""Traces a `torch.autograd.Function`, whose `backward` export would silently drop.

Its `forward` is traced, and then its `backward` on stand-ins for the gradients. One op ties them together;
see rules/gradients.py for how it lowers.
"""

import inspect
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn.modules._functions import BackwardHookFunction
from torch.utils.checkpoint import CheckpointFunction

from .errors import RefusedError

_library = torch.library.Library("allot", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(
    "with_backward(Tensor[] results, Tensor[] probes, Tensor[] inputs, Tensor[] gradients) -> Tensor[]"
)  # type: ignore[no-untyped-call]
_library.impl("with_backward", lambda results, *_: [torch.empty_like(x) for x in results], "Meta")  # type: ignore[no-untyped-call]


class _Context:
    def __init__(self, args: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
        self.saved_tensors: tuple[torch.Tensor | None, ...] = ()
        self.constants: set[int] = set()

    @property
    def saved_variables(self) -> tuple[torch.Tensor | None, ...]:
        return self.saved_tensors

    def save_for_backward(self, *tensors: torch.Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        self.constants.update(map(id, tensors))

    def mark_dirty(self, *_: torch.Tensor) -> None:
        raise RefusedError("an autograd Function changes its input in place", "let it return a new tensor")

    def set_materialize_grads(self, _: bool) -> None:
        """Gradients are always tensors here."""


def _own(function: Any, name: str) -> Any:
    found = next(vars(base)[name] for base in function.__mro__ if name in vars(base))
    return found.__get__(None, function)


_NO_SETUP = _own(torch.autograd.Function, "setup_context")


def _is_traced_here(function: Any) -> bool:
    """The other Functions of checkpointing only keep books."""
    return function is CheckpointFunction or function.__module__ != CheckpointFunction.__module__


def _forward_of(function: Any) -> Any:
    def forward(*args: Any, **kwargs: Any) -> Any:
        if not (args and isinstance(args[0], BackwardCFunction)):
            return _own(function, "forward")(*args, **kwargs)
        # PyTorch has switched gradients off. It links the context into the graph if they were on.
        with torch.set_grad_enabled(bool(args[0].next_functions)):
            return _apply(function, args[1:], kwargs)

    return forward if _is_traced_here(function) else _own(function, "forward")


# Properties for the class of all Functions. `apply` itself cannot be replaced, since models keep it in
# variables, but it looks these up at each call.
INTERCEPTS = {
    "forward": property(_forward_of),
    "setup_context": property(
        lambda each: _NO_SETUP if _is_traced_here(each) else _own(each, "setup_context")
    ),
}


def _apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is CheckpointFunction:
        # An input that came back as it is would lose its gradient.
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, args[0](*args[2:]))
    if function is BackwardHookFunction:
        raise RefusedError("a module has a backward hook, which a plan cannot run", "remove the hook")
    context = _Context(args)
    with torch.no_grad():
        if (setup := _own(function, "setup_context")) is _NO_SETUP:
            returned = _own(function, "forward")(context, *args, **kwargs)
        else:
            bound = inspect.signature(forward := _own(function, "forward")).bind(*args, **kwargs)
            bound.apply_defaults()
            setup(context, bound.args, returned := forward(*bound.args, **bound.kwargs))
    if not torch.is_grad_enabled() or not any(context.needs_input_grad):
        return returned

    results = list(returned) if isinstance(returned, tuple) else [returned]
    tensors = {position: x for position, x in enumerate(results) if isinstance(x, torch.Tensor)}
    varying = [at for at, x in tensors.items() if x.is_floating_point() and id(x) not in context.constants]
    with torch.no_grad():
        probes = {
            at: (torch.rand_like if at in varying else torch.zeros_like)(x) for at, x in tensors.items()
        }
        # It may change what it is given.
        gradients = function.backward(
            context, *(probes[at].clone() if at in probes else None for at in range(len(results)))
        )
    gradients = gradients if isinstance(gradients, tuple) else (gradients,)
    wanted = [
        at for at, is_needed in enumerate(context.needs_input_grad) if is_needed and gradients[at] is not None
    ]
    tied = torch.ops.allot.with_backward(
        [results[at] for at in varying],
        [probes[at] for at in varying],
        [args[at] for at in wanted],
        [gradients[at] for at in wanted],
    )
    for at, x in zip(varying, tied, strict=True):
        results[at] = x
    return tuple(results) if isinstance(returned, tuple) else results[0]
