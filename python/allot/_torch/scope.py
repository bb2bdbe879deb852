"""The record of what has been compiled with one set of settings."""

import json
import weakref
from collections.abc import Collection, Hashable
from typing import Any

from torch import nn

from allot import _plans

from .graph import Origin
from .lengths import History
from .lower import Lowered
from .sessions import Executable
from .settings import Settings, flags_of


class Scope:
    """What the backend compiles with one set of options, or what one trainer compiles."""

    def __init__(self, settings: Settings, model: nn.Module | None = None, loss: object = None) -> None:
        self.settings, self.model, self.loss = settings, model, loss
        # The top segment of each of Dynamo's graphs.
        self.segments: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        self.executables: dict[Hashable, Executable] = {}
        # By the names of a graph's inputs, which Dynamo keeps when it traces again.
        self.histories: dict[tuple[str, ...], History] = {}
        # What PyTorch runs, and why.
        self.left_to_pytorch: dict[tuple[Origin, str], None] = {}
        # A trainer's call that is under way. It is offered each graph before that runs.
        self.call: Any = None
        # Set once PyTorch has failed to trace with a symbolic size.
        self.has_fixed_sizes = False

    def compile(
        self, text: str, lowered: Lowered, batch: int, names: Collection[str], recipe: object = None
    ) -> Executable:
        flags = flags_of(self.settings, lowered.gpu, lowered.precision, batch, names)
        key = text, tuple(flags), json.dumps(recipe), lowered.gpu
        if key not in self.executables:
            weights = frozenset(x.attributes["name"] for x in lowered.variables.values())
            plan = _plans.compile_text(text, flags, recipe)
            self.executables[key] = Executable(plan, lowered.gpu, (id(self), weights, *plan.programs))
        return self.executables[key]

    def close(self) -> None:
        for executable in self.executables.values():
            executable.unload()
