"""Ties a `torch.optim` optimizer to a plan: its groups to a recipe, and its state to variables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import optim

from allot._sessions import Session

from .errors import user_error
from .mirror import Mirror, unheard
from .watch import Watch

# From the names of PyTorch's state to Allot's.
_STATE = {
    "momentum_buffer": "momentum",
    **{name: name for name in ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")},
}


def qualified(name: str, objective: str) -> str:
    return f"{name}:{objective}" if objective else name


@dataclass
class _Group:
    """Parameters of one of the optimizer's groups with equal counts of updates. PyTorch counts for each."""

    name: str
    position: int
    settings: dict[str, Any]
    parameters: list[torch.Tensor]
    # Each parameter's count. The optimizer's `step` tensors are views of it.
    updates: Any = field(default_factory=lambda: numpy.zeros(1, numpy.float32))


class OptimizerLink:
    def __init__(self, objective: str, optimizer: optim.Optimizer) -> None:
        if type(optimizer) not in (optim.SGD, optim.Adam, optim.AdamW):
            raise user_error(
                qualified("optimizer", objective),
                f"{type(optimizer).__name__} is not supported",
                "use torch.optim.SGD, Adam or AdamW",
            )
        self._objective, self._optimizer = objective, optimizer
        self._is_sgd = isinstance(optimizer, optim.SGD)
        self._groups: list[_Group] = []
        self._outline: object = None
        self._state = Watch()
        # The variables whose tensors the optimizer will have after the next update.
        self._awaited: list[tuple[str, torch.Tensor, str]] = []
        self._bound: list[str] = []
        self._counted: list[tuple[torch.Tensor, Any]] = []
        self._controls: dict[str, float] = {}

    def trained(self) -> list[torch.Tensor]:
        """As of the last `refresh`."""
        return [parameter for group in self._groups for parameter in group.parameters]

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        """All that is compiled in. The rate and the momentum are controls, but having a momentum is not."""
        common = {"weight_decay": float(group["weight_decay"]), "maximize": bool(group["maximize"])}
        if self._is_sgd:
            if group["momentum"] == 0:
                return {"optimizer": "sgd", **common}
            own = {
                "momentum": 0.9,
                "dampening": float(group["dampening"]),
                "nesterov": bool(group["nesterov"]),
            }
            return {"optimizer": "sgd", **own, **common}
        is_decoupled = isinstance(self._optimizer, optim.AdamW) or group.get("decoupled_weight_decay")
        adam = {
            "betas": [0.9, float(group["betas"][1])],
            "eps": float(group["eps"]),
            "amsgrad": bool(group["amsgrad"]),
        }
        return {"optimizer": "adamw" if is_decoupled else "adam", **adam, **common}

    def _updates(self, parameter: torch.Tensor) -> int:
        state = self._optimizer.state.get(parameter, {})
        return int(state.get("momentum_buffer") is not None if self._is_sgd else state.get("step", 0))

    def refresh(self) -> bool:
        """Looks at the optimizer, and tells whether more than its controls has changed."""
        groups = self._optimizer.param_groups
        with unheard():
            trained = [[p for p in group["params"] if p.requires_grad] for group in groups]
        outline = [
            (self._settings(group), list(map(id, each))) for group, each in zip(groups, trained, strict=True)
        ]
        if outline == self._outline and self._state.holds():
            return False
        with unheard():
            has_hooks = any(
                p._backward_hooks or p._post_accumulate_grad_hooks for each in trained for p in each
            )
        if has_hooks:
            raise user_error(
                qualified("optimizer", self._objective),
                "a parameter has a hook on its gradient, which a plan cannot run",
                "remove the hook; to clip gradients, give clip_norm=",
            )
        self._outline, self._groups, self._state = outline, [], Watch()
        for position, (settings, _) in enumerate(outline):
            by_updates: dict[int, list[torch.Tensor]] = {}
            for parameter in trained[position]:
                is_counted = not self._is_sgd or settings.get("dampening")
                by_updates.setdefault(self._updates(parameter) if is_counted else 0, []).append(parameter)
            for parameters in by_updates.values():
                name = f"{self._objective}.{len(self._groups)}".removeprefix(".")
                self._groups.append(_Group(name, position, settings, parameters))
        return True

    def forget(self) -> None:
        """What `refresh` saw has not reached a plan."""
        self._outline = None

    def recipe_groups(self, name_of: Callable[[torch.Tensor], str]) -> list[dict[str, Any]]:
        return [
            {"name": group.name, "parameters": list(map(name_of, group.parameters)), **group.settings}
            for group in self._groups
        ]

    def attach(self, session: Session, mirror: Mirror, name_of: Callable[[torch.Tensor], str]) -> None:
        """Gives the session the optimizer's state. Parameters that the loss does not reach have none."""
        if not self._state.holds():
            self.forget()
        for name in self._bound:
            mirror.unbind(name)
        self._awaited, self._bound, self._counted = [], [], []
        self._controls = dict(session.controls)
        variables = session.plan.variables
        for group in self._groups:
            group.updates = numpy.array(list(map(self._updates, group.parameters)), numpy.float32)
            for index, parameter in enumerate(group.parameters):
                names = {
                    key: f"optimizer.{qualified(kind, self._objective)}.{name_of(parameter)}"
                    for key, kind in _STATE.items()
                }
                for key, name in names.items():
                    if name in variables:
                        self._attach_state(session, mirror, name, parameter, key)
                if names["exp_avg"] in variables:
                    self._counted.append((parameter, group.updates[index : index + 1].reshape(())))
        self._publish_counts()

    def _attach_state(
        self, session: Session, mirror: Mirror, name: str, parameter: torch.Tensor, key: str
    ) -> None:
        self._bound.append(name)
        if (tensor := self._optimizer.state.get(parameter, {}).get(key)) is not None:
            mirror.bind(name, tensor, moves=True)
        else:
            info = session.plan.variables[name]
            session.write({name: numpy.zeros(info.shape, info.dtype)})
            self._awaited.append((name, parameter, key))

    def _publish_counts(self) -> None:
        state = self._optimizer.state
        for parameter, count in self._counted:
            if state.get(parameter):
                state[parameter]["step"] = torch.from_numpy(count)
        self._state = Watch()
        self._state.add(vars(self._optimizer), "state")
        for entries in (state, *state.values()):
            self._state.add_whole(entries)

    def set_controls(self, session: Session) -> None:
        for group in self._groups:
            own = self._optimizer.param_groups[group.position]
            momentum = own["momentum"] if self._is_sgd else own["betas"][0]
            for control, value in (
                ("$lr", own["lr"]),
                ("$momentum", momentum),
                ("$updates", group.updates[0]),
            ):
                name = f"{control}:{group.name}"
                if name in self._controls and self._controls[name] != float(value):
                    session.set_control(name, value)
                    self._controls[name] = float(value)

    def note_update(self, mirror: Mirror) -> None:
        for group in self._groups:
            group.updates += 1
            if (name := f"$updates:{group.name}") in self._controls:
                self._controls[name] += 1
        if self._awaited:
            for name, parameter, key in self._awaited:
                self._optimizer.state[parameter][key] = tensor = torch.empty(
                    parameter.shape, dtype=parameter.dtype, device=parameter.device
                )
                mirror.adopt(name, tensor)
            self._awaited = []
            self._publish_counts()
        # A scheduler warns if it steps before the optimizer has.
        self._optimizer._opt_called = True  # type: ignore[attr-defined]
