"""The exceptions that stand for the C API's status codes."""


class Error(RuntimeError):
    """Names the place, the problem and the remedy. Unless it says otherwise, nothing has changed."""

    __module__ = "allot"


class OutOfMemoryError(Error, MemoryError):
    """The plan does not fit on its devices, or the host has no memory for the call."""

    __module__ = "allot"


class SessionLostError(Error):
    """A device failed, and the session's variables are gone."""

    __module__ = "allot"


_BY_STATUS: dict[int, type[Error]] = {2: OutOfMemoryError, 4: SessionLostError}


def error_of(status: int, message: bytes) -> Error:
    return _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
