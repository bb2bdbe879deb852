"""The update as a user's own loop would make it: backward, clip, and the optimizer's step."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn, optim

from .ranks import Replicas, holds_on_all_ranks


class Loop:
    def __init__(
        self,
        optimizer: optim.Optimizer,
        clip_norm: float | None,
        accumulate: int,
        replicas: Replicas,
        *,
        trains_only_its_own: bool,
    ) -> None:
        self._optimizer, self._clip_norm, self._accumulate = optimizer, clip_norm, accumulate
        self._replicas, self._trains_only_its_own = replicas, trains_only_its_own
        # The steps whose gradients wait in `.grad`.
        self._waiting = 0
        inner = getattr(optimizer, "optimizer", optimizer)
        closure = inspect.signature(type(inner).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        # The user may apply what waits, as at the end of an epoch.
        self._hook = inner.register_step_post_hook(self._restart) if accumulate > 1 else None

    def close(self) -> None:
        if self._hook:
            self._hook.remove()

    def _restart(self, *_: Any) -> None:
        self._waiting = 0

    def parameters(self) -> list[torch.Tensor]:
        return [x for group in self._optimizer.param_groups for x in group["params"]]

    def clear_gradients(self) -> None:
        for x in self.parameters():
            x.grad = None

    def finish(self, loss: torch.Tensor, again: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, bool]:
        """The gradient's norm, and whether the step counted. `again` computes the loss anew."""
        parameters = self.parameters()
        earlier = [x.grad.clone() if self._waiting and x.grad is not None else None for x in parameters]
        is_finite = False
        try:
            if not self._waiting:
                self.clear_gradients()
            norm = self._differentiate(loss, parameters)
            is_finite = holds_on_all_ranks(loss.isfinite() & norm.isfinite().to(loss.device))
        finally:
            for x, gradient in zip(parameters, earlier, strict=True) if not is_finite else ():
                x.grad = gradient
        self._waiting += is_finite
        if self._waiting == self._accumulate:
            self._waiting = 0
            self._clip(parameters, norm)
            if self._needs_closure:
                self._optimizer.step(self._closure(loss, again))
            else:
                self._optimizer.step()
            self.clear_gradients()
        return norm, is_finite

    def _differentiate(self, loss: torch.Tensor, parameters: Sequence[torch.Tensor]) -> torch.Tensor:
        own = [x for x in parameters if x.requires_grad] if self._trains_only_its_own else None
        torch.autograd.backward(loss / self._accumulate if self._accumulate > 1 else loss, inputs=own)
        self._replicas.average_gradients(parameters)
        gradients = (x.grad for x in parameters if x.grad is not None)
        return nn.utils.get_total_norm([x.coalesce().values() if x.is_sparse else x for x in gradients])

    def _clip(self, parameters: Sequence[torch.Tensor], norm: torch.Tensor) -> None:
        if self._clip_norm is not None:
            nn.utils.clip_grads_with_norm_(parameters, self._clip_norm, norm)

    def _closure(self, first: torch.Tensor, again: Callable[[], torch.Tensor]) -> Callable[[], Any]:
        known = [first]

        def closure() -> torch.Tensor:
            if known:
                return known.pop()
            self.clear_gradients()
            self._clip(parameters := self.parameters(), self._differentiate(loss := again(), parameters))
            return loss

        return closure
