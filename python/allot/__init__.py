"""Allot decides which devices run each part of a neural network, and trains or serves it that way.

`parallelize` takes a PyTorch module. `compile` and `load` work on files and NumPy arrays, with no PyTorch.
"""

from typing import TYPE_CHECKING

from allot._errors import Error, OutOfMemoryError, SessionLostError
from allot._native import version as __version__
from allot._plans import Plan, Program, TensorInfo, compile
from allot._sessions import Run, Session, load

if TYPE_CHECKING:
    from allot._parallelize import Trainer as Trainer
    from allot._parallelize import parallelize as parallelize

# The names that need PyTorch are left out, so that `from allot import *` works without it.
__all__ = [
    "Error",
    "OutOfMemoryError",
    "Plan",
    "Program",
    "Run",
    "Session",
    "SessionLostError",
    "TensorInfo",
    "__version__",
    "compile",
    "load",
]


def __getattr__(name: str) -> object:
    """Imports PyTorch only for those who use it."""
    if name not in ("Trainer", "parallelize"):
        raise AttributeError(f"module 'allot' has no attribute {name!r}")
    from allot import _parallelize

    return getattr(_parallelize, name)
