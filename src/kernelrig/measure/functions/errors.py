"""How a Python function fails, other than by the values that it gives."""

from kernelrig.errors import Error


class BadResult(Error):
    """What it returned cannot be its output, such as its own input."""


class FunctionFailure(Error):
    """It may have left its process in any state, so that must be replaced."""


class Raised(FunctionFailure):
    """It raised an exception."""


class Unavailable(FunctionFailure):
    """A module or a file that it needs is missing, which an unchanged function may later find."""


class ChangedProcess(FunctionFailure):
    """It changed what others are judged by, such as a clock."""
