"""Training and running PyTorch modules."""

import functools
import html
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, overload

import torch
from torch import nn, optim

from allot._errors import Error
from allot._plans import Plan, StrPath
from allot._torch import calls, mirror, names
from allot._torch.calls import Call
from allot._torch.capture import Task
from allot._torch.engine import Engine, Settings
from allot._torch.errors import user_error
from allot._torch.optimizers import OptimizerLink
from allot._torch.programs import Kind, Program

type Objective = tuple[Callable[..., Any], optim.Optimizer]


def parallelize(
    model: nn.Module,
    example_inputs: object = None,
    *,
    loss: Callable[..., Any] | None = None,
    optimizer: optim.Optimizer | None = None,
    objectives: Mapping[str, Objective] | None = None,
    cluster: str | None = None,
    batch: int | None = None,
    clip_norm: float | None = None,
    accumulate: int = 1,
    strategy: str | None = None,
    pins: Mapping[str, str] | None = None,
    memory: int | str | None = None,
    precision: str | None = None,
    batch_norm: str | None = None,
) -> "Trainer":
    """Places a module on a cluster's devices, to train or run it there. The module itself stays usable.

    `example_inputs` are a step's arguments, or only the model's: a tensor, a tuple, or a dict of keywords.
    Without them, the first step compiles. `loss` takes the model's output and then the targets; with none,
    the model returns its loss. `objectives` replaces `loss` and `optimizer` with named pairs of a function
    and an optimizer. The other arguments are as the flags of `allot compile`.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise user_error("model", f"it is a {type(model).__name__}", "give the torch.nn.Module itself")
    if objectives is not None:
        _check_objectives(objectives, loss is not None or optimizer is not None)
    for name, count in (("batch", 1 if batch is None else batch), ("accumulate", accumulate)):
        if not isinstance(count, int) or count < 1:
            raise user_error(f"{name}={count!r}", "it is not a count", "give a whole number from 1")
    if clip_norm is not None and not 0 < clip_norm < math.inf:
        raise user_error(f"clip_norm={clip_norm!r}", "it is not a norm", "give a number above 0, or None")
    given = {
        "cluster": cluster,
        "strategy": strategy,
        "memory": memory,
        "precision": precision,
        "batch-norm": batch_norm,
    }
    flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    flags += [f"--pin={glob}={placement}" for glob, placement in (pins or {}).items()]
    settings = Settings(flags, batch or 0, accumulate, clip_norm, torch.initial_seed())
    trainer = Trainer(model, loss, optimizer, objectives or {}, settings)
    if example_inputs is not None:
        with mirror.lock:
            trainer._prepare(example_inputs, batch)
    return trainer


def _check_objectives(objectives: Mapping[str, Objective], has_loss: bool) -> None:
    remedy = 'give objectives={"name": (function, optimizer), ...}, and no loss or optimizer'
    if has_loss or not objectives:
        raise user_error(
            "objectives", "they come with a loss or an optimizer" if has_loss else "there are none", remedy
        )
    for name, pair in objectives.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise user_error(
                f"objective {name!r}", "this is not a name", "use letters, digits and underscores"
            )
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[0])):
            raise user_error(f"objective {name!r}", "it is not a function and an optimizer", remedy)
    if len({id(optimizer) for _, optimizer in objectives.values()}) < len(objectives):
        raise user_error("objectives", "two of them share an optimizer", "give each its own")


class _Explanation(str):
    """Text, which a notebook shows as the HTML report."""

    _plan: Plan

    def __new__(cls, plan: Plan) -> Self:
        self = super().__new__(cls, plan.explain())
        self._plan = plan
        return self

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def _repr_html_(self) -> str:
        page = html.escape(self._plan.explain("html"))
        style = "width:100%;height:900px;border:0"
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="{style}"></iframe>'


class Trainer:
    """What `parallelize` returns. With several objectives, each call takes a name as its first argument."""

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Any] | None,
        optimizer: optim.Optimizer | None,
        objectives: Mapping[str, Objective],
        settings: Settings,
    ) -> None:
        self._model, self._model_and_loss = model, calls.ModelAndLoss(model, loss)
        self._functions = {name: function for name, (function, _) in objectives.items()}
        optimizers = {name: each for name, (_, each) in objectives.items()} | (
            {"": optimizer} if optimizer else {}
        )
        self._links = {name: OptimizerLink(name, each) for name, each in optimizers.items()}
        self._engine = Engine(model, loss if isinstance(loss, nn.Module) else None, self._links, settings)
        self._last_call: Call | None = None
        weakref.finalize(self, self._engine.close).atexit = False  # type: ignore[misc]

    @overload
    def step(self, *args: Any, return_outputs: Literal[False] = False, **kwargs: Any) -> torch.Tensor: ...
    @overload
    def step(self, *args: Any, return_outputs: Literal[True], **kwargs: Any) -> tuple[torch.Tensor, Any]: ...
    def step(self, *args: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        """Goes forward and backward and updates, with the modules in their current modes. Gives the loss."""
        if not self._links:
            raise user_error("step", "there is no optimizer", "give one to parallelize")
        return self._run_objective("train", args, kwargs, return_outputs)

    @overload
    def evaluate(self, *args: Any, return_outputs: Literal[False] = False, **kwargs: Any) -> torch.Tensor: ...
    @overload
    def evaluate(
        self, *args: Any, return_outputs: Literal[True], **kwargs: Any
    ) -> tuple[torch.Tensor, Any]: ...
    def evaluate(self, *args: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        """The loss of a step's arguments, in evaluation mode."""
        return self._run_objective("evaluate", args, kwargs, return_outputs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's output in evaluation mode. With several objectives, name a submodule first."""
        path = ""
        if self._functions and args and isinstance(args[0], str):
            path, args = args[0], args[1:]
            if path not in dict(self._model.named_modules(remove_duplicate=False)):
                known = ", ".join(name for name, _ in self._model.named_children())
                raise user_error("predict", f"there is no submodule {path!r}", f"name one of: {known}")
        call = Call.of(args, kwargs)
        with mirror.lock:
            return self._engine.run(self._prediction(path, call), call)[1]

    def explain(self, format: Literal["text", "json", "html"] = "text") -> str:
        """The placement and its reasons. A notebook shows the text as the HTML report."""
        with mirror.lock:
            plan = self._engine.plan()
        return _Explanation(plan) if format == "text" else plan.explain(format)

    def save(self, path: StrPath) -> None:
        """Writes a plan with the current weights and optimizer state, which runs with no Python."""
        with mirror.lock:
            if self._last_call and (shared := self._model_and_loss.share(*self._last_call.arguments())):
                self._prediction("", shared[0])
            self._engine.session().save_plan(path)

    def state_dict(self) -> dict[str, Any]:
        """The model's, without the `module.` that DataParallel adds to names."""
        paths = names.module_paths(self._model)
        return {names.plain_name(name, paths): value for name, value in self._model.state_dict().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """As the model's, but names may also be as `state_dict` gives them."""
        paths = names.module_paths(self._model)
        keys = [name for name, _ in self._model.named_parameters(remove_duplicate=False)]
        keys += [name for name, _ in self._model.named_buffers(remove_duplicate=False)]
        own = {names.plain_name(name, paths): name for name in keys} | {name: name for name in keys}
        return self._model.load_state_dict({own.get(name, name): x for name, x in state_dict.items()}, strict)

    def _run_objective(
        self, kind: Kind, args: tuple[Any, ...], kwargs: dict[str, Any], with_outputs: bool
    ) -> Any:
        objective = ""
        if self._functions:
            if not (args and isinstance(args[0], str) and args[0] in self._functions):
                remedy = f"start with one of: {', '.join(map(repr, self._functions))}"
                raise user_error(
                    "step" if kind == "train" else kind, "the first argument names no objective", remedy
                )
            objective, args = args[0], args[1:]
        call = Call.of(args, kwargs)
        with mirror.lock:
            loss, outputs = self._engine.run(self._objective(kind, objective, call, with_outputs), call)
        return (loss, outputs) if with_outputs else loss

    def _objective(self, kind: Kind, name: str, call: Call, with_outputs: bool) -> Program:
        def task() -> Task:
            if name:
                return calls.objective_task(self._model, self._functions[name], call, kind != "train")
            return self._model_and_loss.task(call, kind != "train")

        program = self._engine.program_for(kind, name, call, with_outputs, task)
        if not name and (self._last_call is None or calls.size_of(call) >= calls.size_of(self._last_call)):
            self._last_call = call
        return program

    def _prediction(self, path: str, call: Call) -> Program:
        return self._engine.program_for(
            "infer", path, call, True, lambda: calls.prediction_task(self._model, path, call)
        )

    def _prepare(self, example: object, batch: int | None) -> None:
        """Captures and compiles now, so that faults show here and there is a plan to explain."""
        if self._functions:
            is_by_name = isinstance(example, Mapping) and example.keys() <= self._functions.keys()
            examples = (
                example
                if isinstance(example, Mapping) and is_by_name
                else dict.fromkeys(self._functions, example)
            )
            for name, each in examples.items():
                calls.try_example(
                    each, batch, functools.partial(self._objective, "train", name, with_outputs=False)
                )
        elif not calls.try_example(example, batch, self._prepare_either):
            return
        self._engine.plan()

    def _prepare_either(self, call: Call) -> bool:
        """The example may lack the targets. Tells whether the plan is worth compiling yet."""
        args, kwargs = call.arguments()
        suits_model = calls.accepts(self._model, args, kwargs)
        if self._links and (self._model_and_loss.share(args, kwargs) or not suits_model):
            try:
                self._objective("train", "", call, False)
                return True
            except Error as error:
                # Its last tensor may be an optional input of the model's.
                if not (suits_model and self._model_and_loss.has_targets):
                    raise
                try:
                    self._prediction("", call)
                except Error:
                    raise error from error.__cause__
        elif suits_model or not (shared := self._model_and_loss.share(args, kwargs)):
            self._prediction("", call)
        else:
            self._prediction("", shared[0])
        return not self._links
