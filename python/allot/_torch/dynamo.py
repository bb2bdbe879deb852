"""Where Dynamo hands its graphs over, and the settings that it needs so that they are whole and current."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._dynamo
from torch import fx
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses import FakeTensor

from . import polyfills  # noqa: F401
from .arguments import is_module_state
from .nodes import example_of, name_closures
from .scope import Scope
from .segments import WholeGraph
from .symbols import symbols_in

_config: Any = torch._dynamo.config
# By default, Dynamo overlooks a hook that is added later, and a parameter whose type or device changes.
_config.skip_nnmodule_hook_guards = False
_config.skip_tensor_guards_with_matching_dict_tags = False
# By default, `compile` on one of PyTorch's own modules compiles nothing, and recurrent layers end a graph.
_config.wrap_top_frame = _config.allow_rnn = True
# Each mode, each frozen layer and each batch of one row counts, and past the limit nothing is compiled.
_config.recompile_limit = max(_config.recompile_limit, 64)


class _Active(threading.local):
    scope: Scope | None = None
    # The compile that is being traced again, and the tensors that were marked for it.
    retraced: object = None
    marked: Sequence[torch.Tensor] = ()


_active = _Active()


@contextlib.contextmanager
def within(scope: Scope) -> Iterator[None]:
    """Graphs that run meanwhile on this thread belong to `scope`."""
    outer, _active.scope = _active.scope, scope
    try:
        yield
    finally:
        _active.scope = outer


def require_symbolic_batch(module: fx.GraphModule, examples: Sequence[Any]) -> None:
    """Has Dynamo trace once more, with the batch as a symbol, if it took all sizes for constants."""
    compile_id = module.meta.get("dynamo_compile_id")
    is_second_trace = compile_id is _active.retraced or compile_id is None
    for x in _active.marked:
        vars(x).pop("_dynamo_weak_dynamic_indices", None)
    _active.retraced, _active.marked = None, ()
    if is_second_trace or any(isinstance(x, FakeTensor) for x in examples):
        return
    if _active.scope and _active.scope.has_fixed_sizes:
        return
    inputs = [
        (x, example_of(node))
        for node, x in zip(module.graph.find_nodes(op="placeholder"), examples, strict=True)
        if isinstance(x, torch.Tensor) and x.dim() and not x.is_nested and not is_module_state(node, x)
    ]
    if not inputs or (rows := len(inputs[0][0])) < 2 or any(symbols_in(fake.shape[0]) for _, fake in inputs):
        return
    _active.retraced, _active.marked = compile_id, [x for x, _ in inputs if rows in x.shape]
    for x in _active.marked:
        # The length of a batch of tokens usually changes too, and would cost another trace and another plan.
        is_tokens = x.dim() == 2 and x.dtype == torch.int64
        axes = [axis for axis, size in enumerate(x.shape) if size == rows or is_tokens]
        torch._dynamo.maybe_mark_dynamic(x, axes)
    # The new trace may meet its first node earlier, and so must find its graph breaks again.
    InstructionTranslator.current_tx().speculation_log.clear()
    raise TensorifyScalarRestartAnalysis


def _guard_hooks_on_all_modules(frame: InstructionTranslator) -> None:
    """Dynamo sees that there are none, and would not notice one that is added later."""
    namespace = frame.import_source(torch.nn.modules.module.__name__)
    for kind in ("forward", "forward_pre", "backward", "backward_pre"):
        install_guard(AttrSource(namespace, f"_global_{kind}_hooks").make_guard(GuardBuilder.SEQUENCE_LENGTH))


def _guard_forward_methods(frame: InstructionTranslator) -> None:
    """Dynamo would not notice that a class has been given another `forward`, as patches and reloads do."""
    seen = frame.output.side_effects.keepalive
    for kind in {type(x): None for x in seen if isinstance(x, torch.nn.Module)}:
        if inspect.isfunction(kind.forward):
            source = GlobalSource(frame.output.install_global_by_id("__allot_class", kind))
            install_guard(AttrSource(source, "forward").make_guard(GuardBuilder.CLOSURE_MATCH))


def compiled(module: fx.GraphModule, own_scope: Callable[[], Scope]) -> Callable[..., Any]:
    """What Dynamo calls in place of the graph. All real work waits for the first call, and its arguments."""
    frame = InstructionTranslator.current_tx()
    _guard_hooks_on_all_modules(frame)
    _guard_forward_methods(frame)
    name_closures(module, {"L": frame.f_locals, "G": frame.f_globals})

    def run(*args: Any) -> Any:
        scope = _active.scope or own_scope()
        if (graph := scope.segments.get(run)) is None:
            graph = scope.segments[run] = WholeGraph(module.graph, scope)
        return graph(args)

    return run
