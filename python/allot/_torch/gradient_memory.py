"""Memory for gradients, which is used again once PyTorch has let go of it.

`zero_grad` frees each gradient, and the host's allocator returns large blocks to the system. Faulting their
pages in again at each step costs more than computing the gradient of a large linear layer.
"""

import sys
from collections.abc import Hashable

import torch

_LEAST_KEPT_BYTES = 2**17


def _holders(x: torch.Tensor) -> tuple[int, int]:
    """How many hold its storage, in C++ and in Python."""
    storage = x.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


class GradientMemory:
    def __init__(self) -> None:
        # Each with its holders when nothing else has it.
        self._kept: dict[Hashable, tuple[torch.Tensor, tuple[int, int]]] = {}

    def take(self, key: Hashable, x: torch.Tensor) -> torch.Tensor:
        """Room for the gradient of `x`, in the plan's form."""
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        if not x.is_cpu:
            return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)
        if x.nbytes < _LEAST_KEPT_BYTES or not x.is_leaf:
            return torch.empty_like(x, dtype=dtype)
        kept, alone = self._kept.pop(key, (None, None))
        if kept is None or _holders(kept) != alone or not _suits(kept, x):
            kept = torch.empty_like(x, dtype=dtype)
        self._kept[key] = kept, _holders(kept)
        # Autograd copies a gradient unless it has the only reference to the tensor.
        return kept.data


def _suits(kept: torch.Tensor, x: torch.Tensor) -> bool:
    """Its last user may have freed the storage, or moved it to where another process reads it."""
    is_intact = kept.untyped_storage().nbytes() == kept.nbytes and not kept.is_shared()  # type: ignore[no-untyped-call]
    return is_intact and (kept.shape, kept.stride()) == (x.shape, x.stride())
