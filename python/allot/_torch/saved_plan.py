"""One plan with all the programs that a trainer has run, for a file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn, optim

from allot import _plans

from . import modules
from .calls import Call, Caller
from .errors import user_error
from .files import ModuleText
from .graph import reachable
from .optimizers import Groups, obstacle_in, qualified
from .scope import Scope
from .sessions import Executable
from .settings import flags_of
from .whole import Tracer, Whole

type Kind = Literal["train", "evaluate", "infer"]


@dataclass
class Example:
    """A call of one program, with the modes that the modules had."""

    kind: Kind
    # The objective, or for `infer` the submodule.
    subject: str
    caller: Caller
    call: Call
    modes: modules.Modes | bool


def _graphs(model: nn.Module, loss: object, examples: Sequence[Example]) -> dict[str, Whole]:
    """A plan runs the first variant that takes its inputs. Of equal ones, the latest stays."""
    graphs: dict[object, tuple[str, Whole]] = {}
    for each in sorted(examples, key=lambda each: each.kind != "train"):
        with modules.in_modes(model, each.modes), torch.inference_mode(False), torch.enable_grad():
            whole = Tracer(model, loss, each.caller, has_loss=each.kind != "infer").trace(each.call)
        name = qualified(each.kind, each.subject)
        graphs[name, *(x.shape for x in whole.inputs)] = name, whole
    variants: Counter[str] = Counter()
    named = {}
    for name, whole in graphs.values():
        named[f"{name}#{variants[name]}" if variants[name] else name] = whole
        variants[name] += 1
    return named


def save(
    path: _plans.StrPath,
    scope: Scope,
    examples: Sequence[Example],
    optimizers: Mapping[str, optim.Optimizer],
    clip_norm: float | None,
    accumulate: int,
) -> None:
    assert scope.model is not None
    objectives = dict.fromkeys(each.subject for each in examples if each.kind == "train")
    for obstacle in filter(None, (obstacle_in(optimizers[each], accumulate > 1) for each in objectives)):
        remedy = "save the model alone with allot.save_model, and the optimizer with torch.save"
        raise user_error("save", f"a plan cannot hold this update, since {obstacle}", remedy)
    graphs = _graphs(scope.model, scope.loss, examples)
    module = ModuleText(graphs, scope.model, scope.loss)
    trainable = {name: x for name, x in module.tensors.items() if x.requires_grad}
    groups = [Groups(optimizers[name], trainable, name) for name in objectives]
    recipe = {
        "version": 1,
        "accumulate": accumulate,
        "objectives": [each.recipe(clip_norm) for each in groups],
    }
    rows = [whole.rows for whole in graphs.values() if whole.lowered.symbols.has_batch]
    batch = max(*rows, scope.settings.get("batch") or 0) if rows else 0
    values = (x for whole in graphs.values() for x in reachable(whole.outputs.values()))
    first = next(iter(graphs.values())).lowered
    flags = flags_of(
        scope.settings,
        first.gpu,
        first.precision,
        batch,
        {*module.tensors, *(x.origin.module for x in values)},
    )
    executable = Executable(
        _plans.compile_text(module.text, flags, recipe if groups else None), first.gpu, module
    )
    loaded = executable.load()
    loaded.send(module.tensors.items())
    for each in groups:
        each.send_state(executable, loaded)
        each.set_controls(loaded)
    loaded.session.save_plan(path)
