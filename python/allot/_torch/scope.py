"""The settings that graphs are compiled with, and the record of what has been compiled."""

import fnmatch
import json
import os
import re
import weakref
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from allot import _plans

from .graph import Origin
from .lengths import History
from .lower import Lowered
from .sessions import Executable


@dataclass(frozen=True)
class Settings:
    """As the flags of `allot compile`."""

    cluster: str | None = None
    strategy: str | None = None
    pins: Mapping[str, str] | None = None
    memory: int | str | None = None
    batch_norm: str | None = None
    precision: str | None = None
    # The batch to plan for, if it is not the first one seen.
    batch: int | None = None
    shard: str | None = None
    recompute: str | None = None
    micro_batch: int | None = None

    def flags(
        self, gpu: torch.device | None, precision: str, batch: int, names: Collection[str]
    ) -> list[str]:
        """`names` are the graph's modules and variables. A pin that matches none is for another graph."""
        given = {
            "cluster": self.cluster or _own_devices(gpu),
            "strategy": self.strategy,
            "memory": self.memory,
            "batch-norm": self.batch_norm,
            "shard": self.shard,
            "recompute": self.recompute,
            "micro-batch": self.micro_batch,
            "precision": self.precision or precision,
            "batch": batch or None,
        }
        flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
        return flags + [
            f"--pin={glob}={to}" for glob, to in (self.pins or {}).items() if matches(glob, names)
        ]


def _own_devices(gpu: torch.device | None) -> str | None:
    """Under torchrun, this rank's share of the machine. Otherwise Allot's default, which is all of it."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if ranks == 1:
        return None
    return f"cuda:{gpu.index}" if gpu else f"cpu:{max(len(os.sched_getaffinity(0)) // ranks, 1)}"


def matches(glob: str, names: Collection[str]) -> bool:
    """As a pin does: a name, or any module that it lies in."""
    if braces := re.search(r"\{([^{}]*)\}", glob):
        choices = (glob[: braces.start()] + each + glob[braces.end() :] for each in braces[1].split(","))
        return any(matches(each, names) for each in choices)
    return any(fnmatch.filter((f"{name}." for name in names), each) for each in (glob, f"{glob}.*"))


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
        flags = self.settings.flags(lowered.gpu, lowered.precision, batch, names)
        key = text, tuple(flags), json.dumps(recipe), lowered.gpu
        if key not in self.executables:
            weights = frozenset(x.attributes["name"] for x in lowered.variables.values())
            plan = _plans.compile_text(text, flags, recipe)
            self.executables[key] = Executable(plan, lowered.gpu, (id(self), weights, *plan.programs))
        return self.executables[key]

    def close(self) -> None:
        for executable in self.executables.values():
            executable.unload()
