"""What can go wrong between a PyTorch model and a plan."""

from allot._errors import Error


def user_error(place: str, problem: str, remedy: str) -> Error:
    """An error in the form of all of Allot's."""
    return Error(f"{place}: {problem}\n  fix: {remedy}")


class UnsupportedError(Exception):
    """An op cannot be lowered. The text follows the op's name in a message."""


class DecomposeError(Exception):
    """A rule leaves these arguments to PyTorch's decomposition of its op."""


class FixedSizeError(Exception):
    """The model cannot be lowered with these sizes as symbols."""


class SymbolsRefusedError(Exception):
    """The compiler has refused a graph whose sizes are symbols, and may yet take it with fixed ones."""
