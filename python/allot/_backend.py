"""Allot as a backend of `torch.compile`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import fx

from allot._torch import dynamo, reports
from allot._torch.errors import user_error
from allot._torch.scope import Scope
from allot._torch.settings import Placement, Settings

_OPTIONS = Placement.__annotations__.keys()
# By the text of their options.
_scopes: dict[str, Scope] = {}


def _scope_for(key: str, options: Mapping[str, Any]) -> Scope:
    if key not in _scopes:
        for name in options.keys() - _OPTIONS:
            remedy = "use torch.autocast" if name == "precision" else f"choose from {', '.join(_OPTIONS)}"
            raise user_error(f"options: {name!r}", "Allot's backend has no such option", remedy)
        _scopes[key] = Scope(cast(Settings, options))
    return _scopes[key]


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """For `torch.compile(..., backend=allot.backend)`. `mode` tunes Inductor, and means nothing here.

    `options` may have those arguments of `parallelize` that decide the placement.
    """
    dynamo.require_symbolic_batch(module, examples)
    # Dynamo resets only the backends that were named since its last reset.
    torch._dynamo.eval_frame.cached_backends.setdefault(id(backend), backend)
    options = dict(options or {})
    return dynamo.compiled(module, functools.partial(_scope_for, repr(options), options))


backend.reset = _scopes.clear  # type: ignore[attr-defined]


def explain(format: reports.Format = "text") -> str:
    """The placement of each graph that the backend has compiled, and each place that PyTorch runs instead."""
    executables = [each for scope in _scopes.values() for each in scope.executables.values()]
    notes = [note for scope in _scopes.values() for note in scope.left_to_pytorch]
    breaks = reports.graph_breaks(torch._dynamo.utils.graph_break_reasons)
    return reports.explanation([each.plan for each in executables], [*notes, *breaks], format, as_list=True)
