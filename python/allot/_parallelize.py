"""Training and running PyTorch modules, a whole step at a time."""

import contextlib
import functools
import math
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

import torch
from torch import nn, optim
from torch._dynamo.exc import InternalTorchDynamoError, TorchRuntimeError, Unsupported

from allot._backend import backend
from allot._errors import Error
from allot._plans import StrPath
from allot._torch import calls, dynamo, modules, names, nests, reports, saved_plan
from allot._torch.calls import Call, Caller, Task
from allot._torch.errors import user_error
from allot._torch.graph import Origin
from allot._torch.loop import Loop
from allot._torch.optimizers import Update
from allot._torch.ranks import Replicas, rank_count
from allot._torch.saved_plan import Example, Kind
from allot._torch.scope import Scope
from allot._torch.settings import Settings, matches
from allot._torch.steps import PlannedError, Planning, Step

type Objective = tuple[Callable[..., Any], optim.Optimizer]

# Each variant of a program costs compile time, so a saved plan has only the latest ones.
_MOST_SAVED_VARIANTS = 12
_TRACING_REMEDY = (
    "check that the model and the loss run on these inputs in PyTorch; "
    "if they do, put torch.compiler.disable on this function"
)


def parallelize(
    model: nn.Module,
    example_inputs: object = None,
    *,
    loss: Callable[..., Any] | None = None,
    optimizer: optim.Optimizer | None = None,
    objectives: Mapping[str, Objective] | None = None,
    clip_norm: float | None = None,
    accumulate: int = 1,
    **settings: Unpack[Settings],
) -> "Trainer":
    """Places a module on a cluster's devices, to train or run it there. The module itself stays usable.

    `example_inputs` are a step's arguments, or only the model's: a tensor, a tuple, or a dict of keywords.
    Without them, the first step compiles. `loss` takes the model's output and then the targets; with none,
    the model returns its loss. `objectives` replaces `loss` and `optimizer` with named pairs of a function
    and an optimizer. `settings` are flags of `allot compile`, such as `cluster`, `batch` and `precision`;
    docs/python.md lists them.
    """
    for name in settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"parallelize() got an unexpected keyword argument {name!r}")
    names.require_module(model)
    batch = settings.get("batch")
    if objectives is not None:
        _check_objectives(objectives, loss is not None or optimizer is not None)
    for name, count in (("batch", 1 if batch is None else batch), ("accumulate", accumulate)):
        if not isinstance(count, int) or count < 1:
            raise user_error(f"{name}={count!r}", "it is not a count", "give a whole number from 1")
    if clip_norm is not None and not 0 < clip_norm < math.inf:
        raise user_error(f"clip_norm={clip_norm!r}", "it is not a norm", "give a number above 0, or None")
    _check_pins(model, loss, settings.get("pins") or {})
    scope = Scope(settings, model, loss)
    trainer = Trainer(scope, optimizer, objectives or {}, clip_norm, accumulate)
    if example_inputs is not None:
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


def _check_pins(model: nn.Module, loss: object, pins: Mapping[str, str]) -> None:
    known = {*names.module_paths(model).values(), *names.named_tensors(model), "(loss)"}
    known |= names.named_tensors(loss, "loss").keys() if isinstance(loss, nn.Module) else set()
    for glob in (each for each in pins if not matches(each, known)):
        tops = ", ".join(sorted({name.partition(".")[0] for name in known if name}))
        remedy = f"match the model's own names, which start with: {tops}"
        raise user_error(f"--pin {glob}", "no module or parameter matches", remedy)


def _close(scope: Scope, loops: Sequence[Loop]) -> None:
    for loop in loops:
        loop.close()
    with contextlib.suppress(Error):
        scope.close()


class Trainer:
    """What `parallelize` returns. With several objectives, each call takes a name as its first argument."""

    # Of the latest step, before clipping. With accumulation it is the norm of the sum so far.
    gradient_norm: torch.Tensor | None = None

    def __init__(
        self,
        scope: Scope,
        optimizer: optim.Optimizer | None,
        objectives: Mapping[str, Objective],
        clip_norm: float | None,
        accumulate: int,
    ) -> None:
        assert scope.model is not None
        self._scope, self._model, self._clip_norm, self._accumulate = (
            scope,
            scope.model,
            clip_norm,
            accumulate,
        )
        self._model_and_loss = calls.ModelAndLoss(self._model, scope.loss)  # type: ignore[arg-type]
        self._objectives = {
            name: calls.Objective(self._model, each) for name, (each, _) in objectives.items()
        }
        self._optimizers = {name: each for name, (_, each) in objectives.items()}
        self._optimizers |= {} if optimizer is None else {"": optimizer}
        self._updates, self._loops = {}, {}
        self._replicas = Replicas([self._model, *([scope.loss] if isinstance(scope.loss, nn.Module) else [])])
        for name, each in self._optimizers.items():
            self._updates[name] = Update(each, clip_norm, trains_only_its_own=bool(objectives))
            self._loops[name] = Loop(
                each, clip_norm, accumulate, self._replicas, trains_only_its_own=bool(objectives)
            )
        self._compiled: dict[tuple[Kind, str], Callable[..., Any]] = {}
        # Dynamo's settings for this model, after it has failed with its own.
        self._workarounds: dict[str, bool] = {}
        self._lock = threading.RLock()
        self._buffers = modules.BufferBackup()
        # The call that `explain` describes for each program, and those that `save` traces.
        self._explained: dict[tuple[Kind, str], Step] = {}
        self._examples: dict[tuple[Kind, str], dict[Hashable, tuple[int, Example]]] = {}
        weakref.finalize(self, _close, scope, list(self._loops.values())).atexit = False  # type: ignore[misc]

    @overload
    def step(self, *args: Any, return_outputs: Literal[False] = False, **kwargs: Any) -> torch.Tensor: ...
    @overload
    def step(self, *args: Any, return_outputs: Literal[True], **kwargs: Any) -> tuple[torch.Tensor, Any]: ...
    def step(self, *args: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        """Goes forward and backward and updates, with the modules in their current modes. Gives the loss.

        A step that raises, or whose loss or gradient is not finite, changes no weight, buffer or optimizer.
        """
        if not self._optimizers:
            raise user_error("step", "there is no optimizer", "give one to parallelize")
        name, caller, args = self._objective("step", args)
        self._require_trainable(name)
        with self._lock, torch.inference_mode(False), torch.enable_grad():
            layers = list(self._model.modules())
            self._replicas.begin_step(self._loops[name].parameters)
            self._buffers.take(layers)
            counted = False
            try:
                step = self._step_for(name, Step)
                loss, outputs = self._run("train", name, caller, args, kwargs, step, return_outputs, layers)
                if step.gradient_norm is None:

                    def again() -> Any:
                        return self._run("train", name, caller, args, kwargs, Step(), False, layers)[0]

                    self.gradient_norm, counted = self._loops[name].finish(loss, again)
                    loss, outputs = loss.detach(), nests.detached(outputs)
                else:
                    self._loops[name].clear_gradients()
                    self.gradient_norm = step.gradient_norm
                    counted = math.isfinite(loss) and math.isfinite(self.gradient_norm)
            finally:
                if not counted:
                    self._buffers.restore()
        return (loss, outputs) if return_outputs else loss

    @overload
    def evaluate(self, *args: Any, return_outputs: Literal[False] = False, **kwargs: Any) -> torch.Tensor: ...
    @overload
    def evaluate(
        self, *args: Any, return_outputs: Literal[True], **kwargs: Any
    ) -> tuple[torch.Tensor, Any]: ...
    def evaluate(self, *args: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        """The loss of a step's arguments, in evaluation mode."""
        name, caller, args = self._objective("evaluate", args)
        with self._evaluating():
            loss, outputs = self._run("evaluate", name, caller, args, kwargs, Step(), return_outputs)
        return (loss, outputs) if return_outputs else loss

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's output in evaluation mode. With several objectives, name a submodule first."""
        path = ""
        if self._objectives and args and isinstance(args[0], str):
            path, args = args[0], args[1:]
            if path not in dict(self._model.named_modules(remove_duplicate=False)):
                known = ", ".join(name for name, _ in self._model.named_children())
                raise user_error("predict", f"there is no submodule {path!r}", f"name one of: {known}")
        with self._evaluating():
            caller = calls.Prediction(self._model.get_submodule(path))
            return self._run("infer", path, caller, args, kwargs, Step(), True)[1]

    def explain(self, format: reports.Format = "text") -> str:
        """The placement of the latest step and its reasons, with what PyTorch runs. As JSON, of one graph."""
        with self._lock:
            training = [step for (kind, _), step in self._explained.items() if kind == "train"]
            steps = training or list(self._explained.values())[-1:]
            plans = list({each.plan: None for step in steps for each in step.executables()})
            notes = [*self._scope.left_to_pytorch]
            notes += [(Origin(), f"the update, since {step.obstacle}") for step in steps if step.obstacle]
        if not plans and not (notes and format != "json"):
            problem = "there is no plan yet, since Allot has been given no graph"
            raise user_error(type(self._model).__name__, problem, "give example_inputs, or take a step first")
        return reports.explanation(plans, notes, format, as_list=False)

    def save(self, path: StrPath) -> None:
        """Writes a plan with the current weights and optimizer state, which runs with no Python."""
        self._require_values("save", self._model.parameters())
        with self._lock:
            examples = [each for known in self._examples.values() for _, each in known.values()]
            if not examples:
                raise user_error(
                    "save", "no inputs have been seen", "give example_inputs, or take a step first"
                )
            for each in [] if ("infer", "") in self._examples else examples[:]:
                if each.caller is self._model_and_loss:
                    task = each.caller.task(*each.call.arguments())
                    call = Call.of(task.args, task.kwargs)
                    examples.append(Example("infer", "", calls.Prediction(self._model), call, False))
            saved_plan.save(path, self._scope, examples, self._optimizers, self._clip_norm, self._accumulate)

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

    def _objective(self, method: str, args: tuple[Any, ...]) -> tuple[str, Caller, tuple[Any, ...]]:
        if not self._objectives:
            return "", self._model_and_loss, args
        if not (args and isinstance(args[0], str) and args[0] in self._objectives):
            remedy = f"start with one of: {', '.join(map(repr, self._objectives))}"
            raise user_error(method, "the first argument names no objective", remedy)
        return args[0], self._objectives[args[0]], args[1:]

    def _require_trainable(self, objective: str) -> None:
        trained = [x for x in self._loops[objective].parameters() if x.requires_grad]
        if not trained:
            raise user_error(
                "optimizer", "none of its parameters requires a gradient", "unfreeze some of them"
            )
        self._require_values("step", trained)

    def _require_values(self, method: str, tensors: Iterable[torch.Tensor]) -> None:
        if any(x.is_meta for x in tensors):
            problem = "the model is on the meta device, and so has no weights"
            raise user_error(method, problem, "only plan it, with explain or save_model, or give it weights")

    def _step_for(self, objective: str, kind: type[Step]) -> Step:
        if self._accumulate > 1:
            return kind(obstacle="gradients accumulate in .grad")
        if rank_count() > 1:
            return kind(obstacle="the ranks average their gradients first")
        return kind(self._updates[objective])

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        with self._lock, modules.in_modes(self._model, False), torch.no_grad():
            yield

    def _run(
        self,
        kind: Kind,
        subject: str,
        caller: Caller,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        step: Step,
        with_outputs: bool,
        layers: Sequence[nn.Module] = (),
    ) -> Any:
        """The loss and the outputs."""
        layers = layers or list(self._model.modules())
        args, kwargs = calls.on_device(args, kwargs, modules.device_of(layers))
        task: Task = caller.task(args, kwargs)
        breaks = torch._dynamo.utils.graph_break_reasons
        known_breaks, self._scope.call = len(breaks), step
        try:
            with (
                dynamo.within(self._scope),
                modules.as_plain_layers(layers),
                calls.explaining_failures(self._model, _TRACING_REMEDY),
            ):
                arguments = *task, kind != "infer", with_outputs
                result = self._perform((kind, subject), arguments, step)
        finally:
            self._scope.call = None
            self._scope.left_to_pytorch |= dict.fromkeys(reports.graph_breaks(breaks[known_breaks:]))
        self._explained[kind, subject] = step
        examples = self._examples.setdefault((kind, subject), {})
        variant, batch = (step.last_runner, step.sizes[1:]), step.sizes[0]
        if examples.get(variant, (-1,))[0] < batch:
            example = Example(kind, subject, caller, Call.of(args, kwargs), modules.modes_of(self._model))
            examples[variant] = batch, example
            if len(examples) > _MOST_SAVED_VARIANTS:
                del examples[next(iter(examples))]
        return result

    def _perform(self, program: tuple[Kind, str], arguments: Sequence[Any], step: Step) -> Any:
        if program not in self._compiled:
            dynamic = False if self._scope.has_fixed_sizes else None
            self._compiled[program] = calls.compile_anew(backend, dynamic=dynamic)
        try:
            with (
                torch._dynamo.config.patch(self._workarounds)
                if self._workarounds
                else contextlib.nullcontext()
            ):
                return self._compiled[program](*arguments)
        except PlannedError:
            return None
        except InternalTorchDynamoError as error:
            if step.has_begun or "suppress_errors" in self._workarounds:
                raise
            if "NotImplementedError" in str(error) and not self._workarounds:
                # Dynamo cannot unpack a ParameterList unless it runs generators at once.
                self._workarounds["enable_faithful_generator_behavior"] = False
            elif isinstance(step, Planning):
                raise
            else:
                self._workarounds["suppress_errors"] = True
                self._scope.left_to_pytorch[Origin(), "a function that Dynamo fails on"] = None
            return self._perform(program, arguments, step)
        except TorchRuntimeError as error:
            # A few of PyTorch's functions cannot be traced with a symbolic size.
            if step.has_begun or self._scope.has_fixed_sizes or not re.search("SymInt|symbolic", str(error)):
                raise
        self._scope.has_fixed_sizes, self._compiled = True, {}
        return self._perform(program, arguments, step)

    def _prepare(self, example: object, batch: int | None) -> None:
        """Compiles now, so that faults show here and there is a plan to explain. Nothing runs."""
        if not self._objectives:
            calls.try_example(example, batch, self._prepare_either)
            return
        is_by_name = isinstance(example, Mapping) and example.keys() <= self._objectives.keys()
        examples = (
            example
            if isinstance(example, Mapping) and is_by_name
            else dict.fromkeys(self._objectives, example)
        )
        for name, each in examples.items():
            calls.try_example(
                each, batch, functools.partial(self._plan, "train", name, self._objectives[name])
            )

    def _prepare_either(self, call: Call) -> None:
        """The example may lack the targets."""
        args, kwargs = call.arguments()
        suits_model, task = (
            self._model_and_loss.suits_model(args, kwargs),
            self._model_and_loss.share(args, kwargs),
        )
        prediction = calls.Prediction(self._model)
        if self._optimizers and (task or not suits_model):
            try:
                self._plan("train", "", self._model_and_loss, call)
            except Error as error:
                # Its last tensor may be an optional input of the model's.
                if not (suits_model and self._model_and_loss.has_targets):
                    raise
                try:
                    self._plan("infer", "", prediction, call)
                except Error:
                    raise error from error.__cause__
        else:
            self._plan(
                "infer", "", prediction, call if suits_model or not task else Call.of(task.args, task.kwargs)
            )

    def _plan(self, kind: Kind, subject: str, caller: Caller, call: Call) -> None:
        step = self._step_for(subject, Planning) if kind == "train" else Planning()
        mode = torch.enable_grad() if kind == "train" else self._evaluating()
        try:
            with mode, modules.keeping_random_state(self._model), torch._dynamo.error_on_graph_break(True):
                self._run(kind, subject, caller, *call.arguments(), step, kind == "infer")
        except Error as error:
            # Where Python must run between graphs, only a real step shows what they are.
            if not isinstance(error.__cause__, Unsupported | InternalTorchDynamoError):
                raise
