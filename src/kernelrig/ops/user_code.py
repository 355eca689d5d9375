"""Calling the functions of an op file, and naming the line at which one fails."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelrig.errors import DeviceMemoryError, Error, OpError, unknown
from kernelrig.plan.interface import ABSENT


@contextlib.contextmanager
def locating_errors(filename: str, line: int | None = None) -> Iterator[None]:
    """Turn any failure into an OpError that names the last line it passed in `filename`."""
    try:
        yield
    except (OpError, DeviceMemoryError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # an op's sys.exit(0) must not pass for a verdict
        if type(error).__name__ == "OutOfMemoryError":  # torch's and CuPy's
            raise DeviceMemoryError(str(error)) from None
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f.lineno for f in reversed(frames) if f.filename == filename), line)
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == filename:
            line, text = error.lineno, f"SyntaxError: {error.msg}"
        raise OpError(f"{filename}{f':{line}' if line else ''}: {text}") from error


@dataclass(frozen=True)
class UserFunction:
    """A user's function, which asks by name for what it needs."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    optional: tuple[str, ...] = ()  # the op's optional arrays; it gets None for an absent one

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        known: list[str],
        skip: int = 0,
        optional: tuple[str, ...] = (),
    ) -> "UserFunction":
        """`skip` leading parameters are passed by position."""
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        for parameter in named:
            if parameter.name not in known and parameter.default is parameter.empty:
                raise unknown(f"parameter of {name_of(function)}", parameter.name, known)
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        names = known if takes_all else [p.name for p in named if p.name in known]
        return cls(function, tuple(names), optional)

    @property
    def filename(self) -> str:
        code = getattr(self.function, "__code__", None)
        return code.co_filename if code else name_of(self.function)

    def locating_errors(self) -> contextlib.AbstractContextManager[None]:
        code = getattr(self.function, "__code__", None)
        return locating_errors(self.filename, code.co_firstlineno if code else None)

    def arguments(self, available: Mapping[str, object]) -> dict[str, object]:
        named = {name: available[name] for name in self.names}
        for name in self.optional:
            if isinstance(named.get(name), str) and named[name] == ABSENT:
                named[name] = None
        return named

    def __call__(self, available: Mapping[str, object], *leading: object) -> Any:
        named = self.arguments(available)
        with self.locating_errors():
            return self.function(*leading, **named)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
