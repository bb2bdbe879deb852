"""The options that Python passes on to the compiler. A new one needs only its line here."""

import fnmatch
import os
import re
from collections.abc import Collection, Mapping
from typing import TypedDict

import torch


class Placement(TypedDict, total=False):
    """As the flags of `allot compile`. None stands for the default."""

    cluster: str | None
    strategy: str | None
    pins: Mapping[str, str] | None
    memory: int | str | None
    batch_norm: str | None
    shard: str | None
    recompute: str | None
    micro_batch: int | None


class Settings(Placement, total=False):
    """The backend takes these two from PyTorch: from autocast, and from the batches that it meets."""

    precision: str | None
    # The batch to plan for, if it is not the first one seen.
    batch: int | None


def flags_of(
    settings: Settings, gpu: torch.device | None, precision: str, batch: int, names: Collection[str]
) -> list[str]:
    """`names` are the graph's modules and variables. A pin that matches none is for another graph."""
    given = {
        **settings,
        "cluster": settings.get("cluster") or _own_devices(gpu),
        "precision": settings.get("precision") or precision,
        "batch": batch or None,
        "pins": None,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None]
    pins = settings.get("pins") or {}
    return flags + [f"--pin={glob}={to}" for glob, to in pins.items() if matches(glob, names)]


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
