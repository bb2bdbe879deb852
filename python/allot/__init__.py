"""Allot decides which devices run each part of a neural network, and trains or serves it that way.

`parallelize` takes a PyTorch module. `compile` and `load` work on files and NumPy arrays, with no PyTorch.
"""

from allot._errors import Error, OutOfMemoryError, SessionLostError
from allot._native import version as __version__
from allot._plans import Plan, Program, TensorInfo, compile
from allot._sessions import Run, Session, load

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
