"""Keeps the ranks of a torchrun job equal, where no DistributedDataParallel does."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import distributed, nn

from .errors import user_error

_BUCKET_BYTES = 2**25


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def holds_on_all_ranks(holds: torch.Tensor) -> bool:
    if rank_count() > 1:
        distributed.all_reduce(holds := holds.int(), distributed.ReduceOp.MIN)
    return bool(holds)


class Replicas:
    """Does for the modules' unwrapped tensors what that wrapper would. One process has nothing to do."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._modules = nn.ModuleList(modules)
        # By identity, the parameters that have been made equal. Each entry keeps its tensor alive.
        self._equal: dict[int, torch.Tensor] = {}

    def begin_step(self, trained: Callable[[], Iterable[torch.Tensor]]) -> None:
        """Rank 0 gives the others its buffers, and any parameter that they have not had yet."""
        if rank_count() == 1:
            return
        found = {id(x): x for x in self._unwrapped([*self._modules.parameters(), *trained()])}
        new = [x for key, x in found.items() if key not in self._equal]
        if any(hasattr(x, "device_mesh") for x in new):
            problem = "the ranks hold different parts of the model"
            raise user_error("step", problem, "give parallelize the model unsharded, or use the backend")
        if tensors := [x.detach() for x in (*new, *self._unwrapped(self._modules.buffers()))]:
            distributed._broadcast_coalesced(distributed.group.WORLD, tensors, _BUCKET_BYTES, 0)  # type: ignore[attr-defined, arg-type]
        self._equal |= found

    def average_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """A parameter keeps having no gradient only if it has none on any rank."""
        if rank_count() == 1 or not (own := [x for x in self._unwrapped(parameters) if x.requires_grad]):
            return
        is_used = torch.tensor([x.grad is not None for x in own], dtype=torch.int32, device=own[0].device)
        distributed.all_reduce(is_used, distributed.ReduceOp.MAX)
        sums = []
        for x in (each for each, used in zip(own, is_used.tolist(), strict=True) if used):
            x.grad = torch.zeros_like(x) if x.grad is None else x.grad.to_dense()
            total = (x.grad / rank_count()).contiguous()
            sums.append((x.grad, total, distributed.all_reduce(total, async_op=True)))
        for gradient, total, work in sums:
            work.wait()
            gradient.copy_(total)

    def _unwrapped(self, tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        wrappers = (x for x in self._modules.modules() if isinstance(x, nn.parallel.DistributedDataParallel))
        wrapped = {id(x) for each in wrappers for x in (*each.parameters(), *each.buffers())}
        return [x for x in tensors if id(x) not in wrapped]
