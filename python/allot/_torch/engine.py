"""Keeps one plan for all the programs captured so far, and runs them."""

import contextlib
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from allot import _plans, _sessions
from allot._errors import Error

from . import names
from .calls import Call
from .capture import Task, capture, require_supported, rows_of
from .errors import user_error
from .mirror import Mirror
from .optimizers import OptimizerLink
from .programs import Kind, ModuleText, Program

# Each variant of a program costs compile time, so the one that has rested longest then leaves the plan.
_MOST_VARIANTS = 12
_COMPILES_BEFORE_WARNING = 8


@dataclass(frozen=True)
class Settings:
    flags: Sequence[str]
    batch: int
    accumulate: int
    clip_norm: float | None
    seed: int


@dataclass
class _Compiled:
    module: ModuleText
    recipe: object
    # 0 if no program has a symbolic batch.
    batch: int
    plan: _plans.Plan


@dataclass
class _Loaded:
    compiled: _Compiled
    session: _sessions.Session
    mirror: Mirror


class Engine:
    """Whatever needs another plan is compiled when it is first asked for, and all state moves to that plan.

    The caller holds `mirror.lock`. A failure leaves the engine with the plan that it had.
    """

    def __init__(
        self, model: nn.Module, loss: nn.Module | None, links: Mapping[str, OptimizerLink], settings: Settings
    ) -> None:
        self._model, self._loss, self._links, self._settings = model, loss, links, settings
        self._programs: list[Program] = []
        self._compiled: _Compiled | None = None
        self._loaded: _Loaded | None = None
        self._batch = settings.batch
        self._is_outdated = False
        self._clock = itertools.count(1)
        self._compiles = 0
        # For each objective, the steps whose gradients wait for an update.
        self._accumulated: Counter[str] = Counter()
        # The state that no tensor of PyTorch's holds, on its way from one plan to the next.
        self._step = 0
        self._gradient_sums: _sessions.Arrays = {}

    def program_for(
        self, kind: Kind, subject: str, call: Call, with_outputs: bool, task: Callable[[], Task]
    ) -> Program:
        """A program that takes the call, and is what the model would now do."""
        if kind == "train":
            self._refresh(subject)
        family = [each for each in self._programs if (each.kind, each.subject) == (kind, subject)]
        fitting = [
            each
            for each in family
            if each.arguments == call.nest
            and each.capture.batch_of(call.tensors) is not None
            and each.capture.modes.holds()
            and each.capture.settings.holds()
        ]
        program = next((each for each in fitting if each.with_outputs == with_outputs), None)
        if program is None:
            captured = fitting[0].capture if fitting else capture(task(), call.tensors)
            require_supported(self._model, captured.roots(with_outputs))
            program = Program(kind, subject, call.nest, captured, with_outputs, rows_of(call.tensors))
            resting = sorted(family, key=lambda each: -each.last_use)[_MOST_VARIANTS - 1 :]
            self._programs = [
                each for each in self._programs if each not in resting and each.capture.settings.holds()
            ]
            self._programs.append(program)
            self._is_outdated = True
        program.last_use = next(self._clock)
        if (batch := program.capture.batch_of(call.tensors) or 0) > self._batch:
            self._batch, self._is_outdated = batch, True
        return program

    def _refresh(self, objective: str) -> None:
        link = self._links[objective]
        before = link.trained()
        if not link.refresh():
            return
        self._is_outdated = True
        if not link.trained():
            link.forget()
            raise user_error(
                "optimizer", "none of its parameters requires a gradient", "unfreeze some of them"
            )
        if set(map(id, before)) != set(map(id, link.trained())):
            self._programs = [
                each for each in self._programs if (each.kind, each.subject) != ("train", objective)
            ]

    def session(self) -> _sessions.Session:
        """Ready to run, with all of the model's current values."""
        loaded = self._load()
        loaded.mirror.push()
        for objective in self._objectives():
            self._links[objective].set_controls(loaded.session)
        return loaded.session

    def plan(self) -> _plans.Plan:
        return self._compile().plan

    def run(self, program: Program, call: Call) -> tuple[torch.Tensor | None, Any]:
        """The loss and the outputs."""
        loaded = self._load()
        loaded.mirror.push()
        session, name = loaded.session, loaded.compiled.module.program_names[program]
        inputs = {
            x.attributes["name"]: given.numpy(force=True)
            for x, given in zip(program.capture.inputs, call.tensors, strict=True)
        }
        if program.kind == "train":
            results = self._train(loaded, program.subject, name, inputs)
        else:
            # Only training advances the step, so another seed gives fresh random numbers.
            if program.is_random:
                session.seed = self._settings.seed + program.last_use
            try:
                results = session.run(name, inputs)
            finally:
                session.seed = self._settings.seed
                if program.capture.assignments:
                    loaded.mirror.note_run()
        outputs = (torch.from_numpy(results[key]) for key in program.output_names)
        loss = torch.from_numpy(results["loss"]) if program.capture.loss else None
        return loss, program.capture.nest.fill(outputs) if program.with_outputs else None

    def _train(self, loaded: _Loaded, objective: str, name: str, inputs: dict[str, Any]) -> _sessions.Arrays:
        link = self._links[objective]
        link.set_controls(loaded.session)
        updates = self._accumulated[objective] + 1 == self._settings.accumulate
        loaded.mirror.note_run()
        results = loaded.session.run(name if updates else name.replace("train", "accumulate", 1), inputs)
        self._accumulated[objective] = 0 if updates else self._accumulated[objective] + 1
        if updates:
            link.note_update(loaded.mirror)
        return results

    def close(self) -> None:
        if self._loaded:
            self._loaded.mirror.close()
            self._loaded.session.close()
            self._loaded = None

    def _objectives(self) -> list[str]:
        trained = {each.subject for each in self._programs if each.kind == "train"}
        return [objective for objective in self._links if objective in trained]

    @contextlib.contextmanager
    def _or_going_back_to(self, earlier: _Compiled | None) -> Iterator[None]:
        """What was refused is dropped, so that it does not spoil the calls that worked before."""
        try:
            yield
        except Error:
            self._compiled, self._is_outdated = earlier, True
            self._programs = list(earlier.module.program_names) if earlier else []
            self._batch = max(earlier.batch if earlier else 0, self._settings.batch)
            for link in self._links.values():
                link.forget()
            raise

    def _compile(self) -> _Compiled:
        """It needs no devices, so a plan can be explained on any machine."""
        if self._compiled and not self._is_outdated:
            return self._compiled
        if not self._programs:
            problem = "there is no plan yet, since no inputs have been seen"
            raise user_error(type(self._model).__name__, problem, "give example_inputs, or take a step first")
        named = names.named_tensors(self._loss, "loss") if self._loss else {}
        unique = {id(x): (name, x) for name, x in (named | names.named_tensors(self._model)).items()}
        trained = [x for objective in self._objectives() for x in self._links[objective].trained()]
        batch = self._batch if any(each.capture.symbols.has_batch for each in self._programs) else 0
        with self._or_going_back_to(old := self._compiled):
            module = ModuleText(self._programs, dict(unique.values()), trained)
            recipe = self._recipe(module)
            if old and (old.module.text, old.recipe, old.batch) == (module.text, recipe, batch):
                plan = old.plan
            else:
                flags = [*self._settings.flags, *([f"--batch={batch}"] if batch else [])]
                plan = _plans.compile_text(module.text, flags, recipe)
                self._count_compile()
        self._compiled, self._is_outdated = _Compiled(module, recipe, batch, plan), False
        return self._compiled

    def _recipe(self, module: ModuleText) -> dict[str, Any] | None:
        clipping = {} if self._settings.clip_norm is None else {"clip_norm": self._settings.clip_norm}
        listed = [
            {
                "name": name,
                "keep_outputs": True,
                "groups": self._links[name].recipe_groups(module.name_of),
                **clipping,
            }
            for name in self._objectives()
        ]
        return (
            {"version": 1, "accumulate": self._settings.accumulate, "objectives": listed} if listed else None
        )

    def _count_compile(self) -> None:
        self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING + len(self._links):
            warnings.warn(
                f"Allot has compiled this model {self._compiles} times. It does so for each new input shape, "
                "plain Python argument, module attribute or optimizer setting other than the rate and the "
                "momentum; pad inputs to a few shapes, and pass numbers that change as tensors",
                stacklevel=1,
            )

    def _load(self) -> _Loaded:
        compiled, old = self._compile(), self._loaded
        if old and old.compiled is compiled:
            return old
        tensors = compiled.module.tensors
        if old and old.compiled.plan is compiled.plan:
            loaded = _Loaded(compiled, old.session, old.mirror)
            tensors = {name: x for name, x in tensors.items() if x is not old.compiled.module.tensors[name]}
        else:
            with self._or_going_back_to(old.compiled if old else compiled):
                session = self._replace_session(compiled.plan)
            loaded = _Loaded(compiled, session, Mirror(session))
        for name, x in tensors.items():
            loaded.mirror.bind(name, x, moves=name in compiled.module.moving)
        for objective in self._objectives():
            self._links[objective].attach(loaded.session, loaded.mirror, compiled.module.name_of)
        self._loaded = loaded
        return loaded

    def _replace_session(self, plan: _plans.Plan) -> _sessions.Session:
        if self._loaded:
            old = self._loaded.session
            self._step = old.step
            if any(self._accumulated.values()):
                sums = (name for name, info in old.plan.variables.items() if info.role == "optimizer")
                self._gradient_sums = old.read(name for name in sums if name.startswith("optimizer.gradient"))
        # The devices may not hold two plans.
        self.close()
        session = _sessions.load(plan, seed=self._settings.seed)
        session.step = self._step
        kept = {name: x for name, x in self._gradient_sums.items() if name in plan.variables}
        session.write({name: x for name, x in kept.items() if x.shape == plan.variables[name].shape})
        self._gradient_sums = {}
        return session
