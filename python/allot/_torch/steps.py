"""One call of a trainer, which is offered each graph before that runs."""

from collections.abc import Sequence
from typing import Any

import torch

from .extents import Sizes
from .optimizers import Update
from .runner import Runner
from .sessions import Executable


class Step:
    """Joins `update` to the graph that computes the loss, if all of the gradient lies within that graph."""

    def __init__(self, update: Update | None = None, obstacle: str = "") -> None:
        self._update = update
        # Why PyTorch makes the update, if it does.
        self.obstacle = obstacle or ("the loss is not computed in one of Allot's graphs" if update else "")
        # Set once the plan has made the update.
        self.gradient_norm: torch.Tensor | None = None
        self.last_runner: Runner | None = None
        self.sizes: Sizes = (0,)
        self.has_begun = False
        self._runners: dict[Runner, Executable | None] = {}

    def executables(self) -> list[Executable]:
        """The one with the most variables comes first."""
        ranked = sorted(self._runners.items(), key=lambda each: -len(each[0].variables))
        return [executable or runner.executable() for runner, executable in ranked]

    def before_pytorch(self) -> None:
        """PyTorch is about to run some nodes."""
        self.has_begun = True

    def take_over(self, runner: Runner, args: Sequence[Any], sizes: Sizes) -> Sequence[torch.Tensor] | None:
        """The graph's results, or None if it should run as it would in the user's own loop."""
        trained = self._note(runner, args, sizes)
        if not (self._update and trained):
            return None
        results, self.gradient_norm, self._runners[runner] = self._update.run(runner, trained, args, sizes)
        return results

    def plan(self, runner: Runner, args: Sequence[Any], sizes: Sizes) -> None:
        """Compiles what `take_over` would run."""
        trained = self._note(runner, args, sizes)
        joined = self._update.join(runner, trained) if self._update and trained else None
        self._runners[runner] = joined.executable if joined else runner.executable()

    def _note(self, runner: Runner, args: Sequence[Any], sizes: Sizes) -> dict[str, torch.Tensor] | None:
        """The parameters to update, if the update joins this graph."""
        self.has_begun = True
        self.last_runner, self.sizes, self._runners[runner] = runner, sizes, None
        if self._update is None or runner.lowered.loss is None:
            return None
        trained = self._update.trained_by(runner, args)
        self.obstacle = trained if isinstance(trained, str) else ""
        return None if isinstance(trained, str) else trained


class PlannedError(Exception):
    """Stops a call before any of it has run."""


class Planning(Step):
    """Compiles the first graph, and runs nothing."""

    def before_pytorch(self) -> None:
        raise PlannedError

    def take_over(self, runner: Runner, args: Sequence[Any], sizes: Sizes) -> None:
        self.plan(runner, args, sizes)
        raise PlannedError
