"""Tells whether a tensor may have changed, without reading it.

A tensor's version misses changes through `.data` and through other tensors in its memory. So its storage is
marked as copy-on-write, with no second owner: PyTorch drops the mark, and copies nothing, when any op asks to
write there. Memory that is not PyTorch's alone, as when NumPy or a file shares it, always counts as changed.
"""

import itertools
from collections.abc import Hashable
from typing import Any

import torch

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_epochs = itertools.count(1)


def stamp(x: torch.Tensor) -> Hashable:
    """Equal to an earlier stamp only if the values are. Call `watch` once they have been used."""
    storage: Any = x.untyped_storage()
    epoch = getattr(storage, "allot_epoch", None) if _is_marked(x) else None
    if epoch is None:
        storage.allot_epoch = epoch = next(_epochs)
    return epoch, x.storage_offset(), x.stride()


def watch(x: torch.Tensor) -> None:
    """The tensor must not have changed since its last stamp."""
    if x.untyped_storage().resizable():
        # Shared and pinned memory cannot be marked.
        try:  # noqa: SIM105 (`suppress` would cost as much as the mark.)
            torch._lazy_clone(x.data)
        except RuntimeError:
            pass
