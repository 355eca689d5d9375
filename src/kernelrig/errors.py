"""Every exception that kernelrig raises on purpose."""

from collections.abc import Iterable


class Error(Exception):
    """The base of all kernelrig errors."""

    def __str__(self) -> str:
        """It can be stored and printed even if it names a file whose name is not UTF-8."""
        return super().__str__().encode(errors="backslashreplace").decode()


class ArgumentError(Error):
    """A value, name, type or size does not fit what it was given to."""


class LimitError(ArgumentError):
    """A launch asks for more than the device or the compiled kernel allows."""


class UnknownNameError(ArgumentError):
    """What `unknown` makes. `name` is the one that does not exist."""

    name: str | None = None


class OpError(Error):
    """The code of an op (its file, a plan, its inputs or its reference) is at fault."""


class CompileError(Error):
    """A compiler refused a source. The message holds the compiler's own."""


class DeviceError(Error):
    """A device is missing, or its driver reported a failure."""


class DriverError(DeviceError):
    """A GPU's driver is installed, but is too old or lacks its Python bindings."""


class DeviceMemoryError(DeviceError):
    """An allocation failed. The device stays usable."""


class FormatError(Error):
    """A file is damaged, foreign, too large or of a newer format."""


class NoVariantError(Error):
    """A library has no variant that is known to be right for a call."""


def unknown(what: str, name: object, known: Iterable[str]) -> ArgumentError:
    """The error for a name that does not exist, with the likeliest correction."""
    import difflib  # only an error should pay for it

    names = list(known)
    folded = {candidate.casefold(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f"did you mean {folded[close[0]]!r}? " if close else ""
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    error = UnknownNameError(f"unknown {what} {name!r}: {hint}there are: {listed or 'none'}")
    error.name = str(name)
    return error
