"""What is changed in PyTorch while it traces, so that the trace means what the model does."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch._subclasses import FakeTensor
from torch.autograd.function import FunctionMeta

from . import functions
from .errors import RefusedError
from .nests import leaves_of
from .substitutes import SUBSTITUTES

_LIBRARY_FOLDERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[1]}/",
    f"{Path(contextlib.__file__)}",
)


class Stamp(NamedTuple):
    """What held when a node was traced. Export's own stack traces keep only functions named `forward`."""

    file: str
    line: int
    records_gradient: bool

    @staticmethod
    def of(node: fx.Node) -> "Stamp | None":
        stamp: Stamp | None = node.meta.get("allot")
        return stamp


def users_line(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int]:
    """The first of the frames, from the innermost to `traced`, that is neither PyTorch's nor Allot's."""
    for frame, line in frames:
        file = frame.f_code.co_filename
        if frame.f_code is traced.__code__:
            break
        if not file.startswith(_LIBRARY_FOLDERS):
            return file, line
    return "", 0


def traced[T](function: Callable[[], T]) -> T:
    """Marks where the user's code starts on the stack."""
    return function()


@contextlib.contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    is_inherited = isinstance(owner, type) and name not in vars(owner)
    original = None if is_inherited else getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def stamping() -> contextlib.AbstractContextManager[None]:
    create_node = fx.Graph.create_node

    def create_stamped(*args: Any, **kwargs: Any) -> fx.Node:
        node: fx.Node = create_node(*args, **kwargs)
        node.meta["allot"] = Stamp(
            *users_line(traceback.walk_stack(sys._getframe())), torch.is_grad_enabled()
        )
        return node

    return patched(fx.Graph, "create_node", create_stamped)


def _call_whole(module, inputs, device_ids=None, output_device=None, dim=0, module_kwargs=None):  # type: ignore[no-untyped-def] # noqa: ANN001, ANN202
    """Stands in for the code of `nn.parallel.data_parallel`, and so can use no global name."""
    rows = () if inputs is None else inputs if isinstance(inputs, tuple) else (inputs,)
    return module(*rows, **(module_kwargs or {}))


_GRADIENT_CALLS = {
    torch.autograd.grad: "torch.autograd.grad",
    torch.autograd.backward: "torch.autograd.backward",
    torch.Tensor.backward: "backward()",
    torch.Tensor.register_hook: "register_hook()",
}


class TensorCalls(torch.overrides.TorchFunctionMode):
    """Sees each call on tensors, and collects the real ones: those that are not the model's own."""

    def __init__(self) -> None:
        super().__init__()
        self.outsiders: dict[int, torch.Tensor] = {}
        self._last_draw: object = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _GRADIENT_CALLS:
            raise RefusedError(
                f"{_GRADIENT_CALLS[func]} cannot be part of a step, whose one backward pass Allot derives",
                "return the loss and leave gradients to Allot; penalties on gradients are not supported",
            )
        for x in leaves_of((args, kwargs)):
            if isinstance(x, torch.Tensor) and not isinstance(x, FakeTensor):
                self.outsiders[id(x)] = x
        if self._is_layer_drop_at_rest(func, args):
            return False
        result = SUBSTITUTES.get(func, func)(*args, **(kwargs or {}))
        self._last_draw = result if func is torch.rand and result.dim() == 0 else None
        return result

    def _is_layer_drop_at_rest(self, func: Any, args: Any) -> bool:
        """Many transformers skip a layer `if torch.rand([]) < chance`, where the chance is 0."""
        is_comparison = func in (torch.Tensor.lt, torch.Tensor.__lt__) and len(args) == 2
        return is_comparison and args[0] is self._last_draw and type(args[1]) in (int, float) and args[1] == 0


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """One device, and no shortcut that looks at data or hides layers in a fused op."""
    with (
        patched(nn.DataParallel, "forward", lambda self, *args, **kwargs: self.module(*args, **kwargs)),
        # Its code is replaced, since callers import it by name.
        patched(nn.parallel.data_parallel, "__code__", _call_whole.__code__),
        patched(FunctionMeta, "forward", functions.INTERCEPTS["forward"]),
        patched(FunctionMeta, "setup_context", functions.INTERCEPTS["setup_context"]),
        patched(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        # It only finds a hint, by comparing the mask with a causal one.
        patched(
            nn.modules.transformer,
            "_detect_is_causal_mask",
            lambda _, is_causal=None, size=None: bool(is_causal),
        ),
        patched(torch.distributions.Distribution, "_validate_args", False),
        stamping(),
    ):
        yield


@contextlib.contextmanager
def assignments_in_place(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Turns `self.buffer = new` into a copy, which export sees in any module."""
    before = [(module._buffers, name, old) for module in modules for name, old in module._buffers.items()]
    yield
    changed = [
        (buffers, name, old, buffers.get(name))
        for buffers, name, old in before
        if buffers.get(name) is not old
    ]
    for buffers, name, old, new in changed:
        buffers[name] = old
        if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            raise RefusedError(
                f"the buffer '{name}' is replaced by one of another shape or type",
                "run the model once in PyTorch first, or keep the buffer's shape and type",
            )
    # One may be given what another held.
    for old, new in [
        (old, new.detach().clone()) for _, _, old, new in changed if old is not None and new is not None
    ]:
        old.detach().copy_(new)
