"""The update of a `torch.optim` optimizer as part of a plan, where that computes what the optimizer would."""

import json
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import optim
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from allot._errors import Error

from .extents import Sizes
from .optimizer_state import StateOnDevices, is_private
from .runner import Runner
from .sessions import Executable, Loaded

# From the names of PyTorch's state to Allot's.
_STATE = {
    "momentum_buffer": "momentum",
    **{name: name for name in ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")},
}
# An optimizer whose compiled settings keep changing makes its own updates.
_MOST_SETTINGS = 3


def qualified(name: str, objective: str) -> str:
    return f"{name}:{objective}" if objective else name


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    """All that is compiled in. The rate, the momentum and the decay are controls, but having them is not."""
    common = {"weight_decay": 0.01 if group["weight_decay"] else 0.0, "maximize": bool(group["maximize"])}
    if "betas" in group:
        kind = "adamw" if group["decoupled_weight_decay"] else "adam"
        adam = {"betas": [0.9, float(group["betas"][1])], "eps": float(group["eps"])}
        return {"optimizer": kind, **adam, "amsgrad": bool(group["amsgrad"]), **common}
    if group["momentum"] == 0:
        return {"optimizer": "sgd", **common}
    sgd = {"momentum": 0.9, "dampening": float(group["dampening"]), "nesterov": bool(group["nesterov"])}
    return {"optimizer": "sgd", **sgd, **common}


def obstacle_in(optimizer: Any, own_hooks: int = 0) -> str:
    """Why no plan can make this optimizer's updates. It is empty if one can."""
    if type(optimizer) not in (optim.SGD, optim.Adam, optim.AdamW):
        return f"a plan has only SGD, Adam and AdamW, and this is {type(optimizer).__name__}"
    own_step = vars(optimizer).get("step")
    if (
        optimizer._optimizer_step_pre_hooks
        or len(optimizer._optimizer_step_post_hooks) > own_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
        or (own_step and not hasattr(own_step, "_wrapped_by_lr_sched"))
    ):
        return "the optimizer has a hook"
    return "the optimizer is differentiable" if optimizer.defaults["differentiable"] else ""


@dataclass
class _Group:
    """Parameters of one of the optimizer's groups that have had equally many updates."""

    name: str
    position: int
    settings: dict[str, Any]
    parameters: dict[str, torch.Tensor]
    updates: int


class Groups:
    """An optimizer's settings and state for the parameters that one loss reaches, as a plan has them."""

    def __init__(
        self, optimizer: optim.Optimizer, parameters: Mapping[str, torch.Tensor], objective: str = ""
    ) -> None:
        self._optimizer, self._objective = optimizer, objective
        self._groups: list[_Group] = []
        name_of = {id(x): name for name, x in parameters.items()}
        for position, group in enumerate(optimizer.param_groups):
            settings = _settings(group)
            by_updates: dict[int, dict[str, torch.Tensor]] = {}
            for x in (each for each in group["params"] if id(each) in name_of):
                state = optimizer.state.get(x, {})
                has_begun = bool(settings.get("dampening")) and state.get("momentum_buffer") is not None
                by_updates.setdefault(int(state.get("step", has_begun)), {})[name_of[id(x)]] = x
            for updates, named in by_updates.items():
                name = f"{objective}.{len(self._groups)}".removeprefix(".")
                self._groups.append(_Group(name, position, settings, named, updates))

    def recipe(self, clip_norm: float | None) -> dict[str, Any]:
        groups = [{"name": x.name, "parameters": list(x.parameters), **x.settings} for x in self._groups]
        clipping = {} if clip_norm is None else {"clip_norm": clip_norm}
        return {
            "name": self._objective,
            "keep_outputs": True,
            "skip_non_finite": True,
            "groups": groups,
            **clipping,
        }

    def state_in(self, executable: Executable) -> list[tuple[str, torch.Tensor, str]]:
        """Each variable of state, with its parameter and PyTorch's key for it."""
        return [
            (name, x, key)
            for group in self._groups
            for parameter, x in group.parameters.items()
            for key, kind in _STATE.items()
            if (name := f"optimizer.{qualified(kind, self._objective)}.{parameter}")
            in executable.plan.variables
        ]

    def send_state(self, executable: Executable, loaded: Loaded) -> None:
        for name, x, key in self.state_in(executable):
            state = self._optimizer.state.get(x, {}).get(key)
            if state is not None or name in loaded.stamps:
                loaded.send([(name, torch.zeros_like(x) if state is None else state)])

    def receive_state(self, executable: Executable, loaded: Loaded, state: dict[Any, Any]) -> None:
        for group in (each for each in self._groups if "betas" in each.settings):
            own = self._optimizer.param_groups[group.position]
            for x in group.parameters.values():
                if state[x].get("step") is None:
                    device = x.device if own["fused"] or own["capturable"] else "cpu"
                    state[x]["step"] = torch.empty((), dtype=torch.float32, device=device)
                state[x]["step"].fill_(group.updates)
        slots = self.state_in(executable)
        for name, x, key in slots:
            if state[x].get(key) is None:
                # The parameter may have been given another shape since.
                shape = executable.plan.variables[name].shape
                state[x][key] = torch.empty_like(x) if x.shape == shape else x.new_empty(shape)
        loaded.receive((name, state[x][key]) for name, x, key in slots)

    def set_controls(self, loaded: Loaded) -> None:
        for group in self._groups:
            own = self._optimizer.param_groups[group.position]
            for control, value in (
                ("$lr", own["lr"]),
                ("$momentum", own["betas"][0] if "betas" in own else own["momentum"]),
                ("$weight_decay", own["weight_decay"]),
                ("$updates", group.updates),
            ):
                if (name := f"{control}:{group.name}") in loaded.session.plan._controls:
                    loaded.session.set_control(name, value)

    def count_update(self) -> None:
        for group in self._groups:
            group.updates += 1


@dataclass
class _Joined:
    """A graph and an update in one plan."""

    runner: Runner
    # All that the plan and the groups were made from.
    outline: object
    groups: Groups
    executable: Executable
    state: list[tuple[str, torch.Tensor, str]]


class Update:
    """Parameters are written back to PyTorch's tensors after each step, so every view of them is current.

    The optimizer's state stays on the devices for as long as nothing else could see it.
    """

    def __init__(
        self, optimizer: optim.Optimizer, clip_norm: float | None, *, trains_only_its_own: bool
    ) -> None:
        self.optimizer, self._clip_norm, self._trains_only_its_own = optimizer, clip_norm, trains_only_its_own
        self._lock = threading.RLock()
        self._settings_seen: list[object] = []
        self._executables: dict[tuple[Runner, int, str], Executable] = {}
        # Set while the state is on the devices alone.
        self._away: tuple[_Joined, Loaded, StateOnDevices] | None = None

    def trained_by(self, runner: Runner, args: Sequence[Any]) -> dict[str, torch.Tensor] | str:
        """The parameters to update, by name, or else why the update cannot join this graph's plan."""
        if obstacle := obstacle_in(self.optimizer):
            return obstacle
        if runner.loses_gradients:
            return "a gradient passes only through an empty tensor"
        settings = [_settings(group) for group in self.optimizer.param_groups]
        if settings not in self._settings_seen:
            if sum(len(each) == len(settings) for each in self._settings_seen) >= _MOST_SETTINGS:  # type: ignore[arg-type]
                return "the optimizer's settings keep changing"
            self._settings_seen.append(settings)
        own = {id(x) for group in self.optimizer.param_groups for x in group["params"]}
        trained = {}
        for position in runner.loss_reach:
            x, name = args[position], runner.parameters.get(position)
            if name is None:
                return "a gradient reaches a tensor that is no plain parameter, or comes from another graph"
            if id(x) not in own:
                if self._trains_only_its_own:
                    continue
                return f"'{name}' needs a gradient, and is not the optimizer's"
            if x._backward_hooks or x._post_accumulate_grad_hooks:
                return f"'{name}' has a hook on its gradient"
            if x.dtype != torch.float32:
                return f"'{name}' is {x.dtype}"
            trained[name] = x
        if len({torch._C._storage_id(args[at]) for at in runner.variables}) < len(runner.variables):  # type: ignore[attr-defined]
            return "two of the model's tensors share memory"
        return trained or "the loss reaches none of the optimizer's parameters"

    def join(self, runner: Runner, trained: Mapping[str, torch.Tensor]) -> _Joined:
        """Compiles the plan, unless it is at hand."""
        groups = self.optimizer.param_groups
        members = [(_settings(group), list(map(id, group["params"]))) for group in groups]
        outline = runner, runner.batch, list(map(id, trained.values())), members
        if self._away and self.optimizer.state is not self._away[2]:
            self._forget_state()
        if self._away and self._away[0].outline == outline and not self._away[1].is_lost:
            return self._away[0]
        self.fetch_state()
        found = Groups(self.optimizer, trained)
        recipe = {"version": 1, "objectives": [found.recipe(self._clip_norm)]}
        key = runner, runner.batch, json.dumps(recipe)
        if key not in self._executables:
            self._executables[key] = runner.compile("train", runner.training_outputs(), recipe)
        executable = self._executables[key]
        return _Joined(runner, outline, found, executable, found.state_in(executable))

    def run(
        self, runner: Runner, trained: Mapping[str, torch.Tensor], args: Sequence[Any], sizes: Sizes
    ) -> tuple[list[torch.Tensor], torch.Tensor, Executable]:
        """The results, and the gradient's norm. Nothing changes unless that and the loss are finite."""
        with self._lock:
            joined = self.join(runner, trained)
            loaded = joined.executable.load()
            with loaded.lock:
                if not self._away:
                    joined.groups.send_state(joined.executable, loaded)
                joined.groups.set_controls(loaded)
                inputs, outputs = runner.start(loaded, args, sizes, runner.draw_seed())
                results = list(outputs.values())
                loss = outputs["loss"] = outputs.pop(runner.results[runner.loss_index].name)
                norm = outputs["gradient_norm"] = torch.empty_like(loss)
                loaded.disown((*trained, *(name for name, _, _ in joined.state)))
                try:
                    loaded.run("train", inputs, outputs)
                except Error as error:
                    # The runtime does not know that a failed check also makes this plan skip its update.
                    error.args = (str(error).replace(", and the step has already changed the variables", ""),)
                    raise
                if math.isfinite(loss) and math.isfinite(norm):
                    loaded.receive(
                        (*trained.items(), *((name, args[at]) for at, name in runner.assigned.items()))
                    )
                    self._finish(joined, loaded, list(trained.values()))
        return results, norm, joined.executable

    def _finish(self, joined: _Joined, loaded: Loaded, trained: list[torch.Tensor]) -> None:
        torch.autograd.graph.increment_version(trained)
        joined.groups.count_update()
        # A scheduler warns if it steps before the optimizer has.
        self.optimizer._opt_called = True  # type: ignore[attr-defined]
        if self._away or not joined.state:
            return
        if not is_private(self.optimizer):
            joined.groups.receive_state(joined.executable, loaded, self.optimizer.state)
            return
        state = self.optimizer.state
        for _, x, key in joined.state:
            state[x].pop(key, None)
        self._away = joined, loaded, StateOnDevices(state, self.fetch_state)
        self.optimizer.state = self._away[2]  # type: ignore[assignment]
        joined.executable.before_unload = self.fetch_state

    def fetch_state(self) -> None:
        """Leaves the optimizer as if it had made the updates itself."""
        with self._lock:
            if self._away:
                joined, loaded, stand_in = self._away
                with loaded.lock, torch.inference_mode(False):
                    joined.groups.receive_state(joined.executable, loaded, stand_in.entries)
                if self.optimizer.state is stand_in:
                    self.optimizer.state = stand_in.entries
                self._forget_state()

    def _forget_state(self) -> None:
        if self._away:
            self._away[0].executable.before_unload = None
        self._away = None
