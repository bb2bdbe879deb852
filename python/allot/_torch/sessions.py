"""Plans on their devices, with variables that follow PyTorch's tensors."""

import functools
import itertools
import json
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack

from allot import _native, _sessions
from allot._errors import OutOfMemoryError, SessionLostError
from allot._plans import Plan

from . import changes
from .gradient_memory import GradientMemory
from .graph import WIDENED

# Plans for other shapes of the same graph stay on the devices while they hold no more than this together.
_IDLE_BYTES = 2**30
_FEWEST_IDLE, _MOST_IDLE = 2, 32

type Named = Iterable[tuple[str, torch.Tensor]]


def in_plan_form(x: torch.Tensor) -> torch.Tensor:
    if x.dtype in WIDENED:
        x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.float()
    elif x.is_neg():
        x = x.resolve_neg()
    return x if x.is_cpu else x.contiguous()


class Loaded:
    """A session, and what it holds of PyTorch's tensors. Hold `lock` from `send` until the run is over."""

    def __init__(self, plan: Plan, gpu: torch.device | None) -> None:
        self.session = _sessions.load(plan)
        self.lock = threading.RLock()
        # A variable that is absent has its first value, which is 0. None stands for a value of no tensor's.
        self.stamps: dict[str, Hashable] = {}
        self.is_lost = False
        self.gradient_memory = GradientMemory()
        self._gpu = gpu

    def _stream(self) -> int:
        return torch.cuda.current_stream(self._gpu).cuda_stream if self._gpu else 0

    def send(self, tensors: Named) -> None:
        """Writes those that the session does not hold yet."""
        stale = [
            (name, x, stamp) for name, x in tensors if (stamp := changes.stamp(x)) != self.stamps.get(name)
        ]
        if stale:
            values = {name: to_dlpack(in_plan_form(x)) for name, x, _ in stale}
            self.session._native.write(values, self._stream())
            for name, x, stamp in stale:
                self.stamps[name] = stamp
                changes.watch(x)

    def receive(self, tensors: Named) -> None:
        """Fills the tensors with the variables' values."""
        buffers = [(name, x, in_plan_form(x.data)) for name, x in tensors]
        self.session._native.read({name: to_dlpack(buffer) for name, _, buffer in buffers}, self._stream())
        for name, x, buffer in buffers:
            if buffer.data_ptr() != x.data_ptr():
                x.data.copy_(buffer)
            # A tensor of 16 bits now holds less than the variable does.
            stamp = changes.stamp(x)
            self.stamps[name] = stamp if x.dtype == buffer.dtype else None
            changes.watch(x)

    def disown(self, names: Iterable[str]) -> None:
        """A run is about to change these variables."""
        self.stamps.update(dict.fromkeys(names))

    def run(
        self,
        program: str,
        inputs: Mapping[str, torch.Tensor],
        outputs: Mapping[str, torch.Tensor],
        forward: _native.Run | None = None,
    ) -> _native.Run:
        """Fills `outputs`. All tensors are in the plan's form."""
        given = {name: to_dlpack(x) for name, x in inputs.items()}
        buffers = {name: to_dlpack(x) for name, x in outputs.items()}
        try:
            return self.session._native.launch(program, given, buffers, self._stream(), True, forward)
        except SessionLostError:
            self.is_lost = True
            raise


class Executable:
    """A plan, which takes devices only once it runs, and gives them back when others need the room."""

    _all: "weakref.WeakSet[Executable]" = weakref.WeakSet()
    _clock = itertools.count()

    def __init__(self, plan: Plan, gpu: torch.device | None, family: Hashable) -> None:
        """The plans of one `family` are for one graph at different shapes."""
        self.plan, self._gpu, self._family = plan, gpu, family
        # Fetches what only the session holds.
        self.before_unload: Callable[[], None] | None = None
        self._loaded: Loaded | None = None
        self._last_use = 0
        Executable._all.add(self)

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        return json.loads(self.plan.explain("json"))  # type: ignore[no-any-return]

    def load(self) -> Loaded:
        self._last_use = next(self._clock)
        if self._loaded is None or self._loaded.is_lost:
            self._loaded = None
            others = sorted((each for each in self._all if each._loaded), key=lambda each: -each._last_use)
            self._trim([each for each in others if each._family == self._family])
            try:
                self._loaded = Loaded(self.plan, self._gpu)
            except OutOfMemoryError:
                for other in others:
                    other.unload()
                torch.cuda.empty_cache()
                self._loaded = Loaded(self.plan, self._gpu)
        return self._loaded

    def unload(self) -> None:
        """Forward runs that await their backward pass keep the session until then."""
        if self.before_unload:
            self.before_unload()
        self._loaded = None

    @staticmethod
    def _trim(idle: list["Executable"]) -> None:
        if len(idle) <= _FEWEST_IDLE:
            return
        sizes = (sum(device["peak_bytes"] for device in each.report["devices"]) for each in idle)
        for count, (each, total) in enumerate(zip(idle, itertools.accumulate(sizes), strict=True)):
            if count >= _MOST_IDLE or (count >= _FEWEST_IDLE and total > _IDLE_BYTES):
                each.unload()
