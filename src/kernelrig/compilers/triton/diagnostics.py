"""Triton's errors, with the files and lines of the user's own functions."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence

from kernelrig.compilers.triton.restore import file_name
from kernelrig.compilers.triton.unit import Function
from kernelrig.errors import CompileError

_STDERR = 2
_MAX_LINE = 300


@contextlib.contextmanager
def translating_errors(functions: Sequence[Function]) -> Iterator[None]:
    """Raise any failure as a CompileError. MLIR's passes give their reasons only on stderr."""
    with tempfile.TemporaryFile() as log:
        try:
            with _stderr_to(log.fileno()):
                yield
        except Exception as error:
            log.seek(0)
            printed = log.read().decode(errors="replace")
            text = _from_source(error, functions) or _from_passes(error, printed, functions)
            raise CompileError(text) from None
        log.seek(0)
        sys.stderr.write(_with_real_places(log.read().decode(errors="replace"), functions))


@contextlib.contextmanager
def _stderr_to(descriptor: int) -> Iterator[None]:
    saved = os.dup(_STDERR)
    os.dup2(descriptor, _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)


def _from_source(error: BaseException | None, functions: Sequence[Function]) -> str | None:
    """An error of the front end is a chain of exceptions, from the kernel to the last helper."""
    by_source = {function.source: function for function in functions}
    places, reason = [], ""
    while error is not None and hasattr(error, "node"):
        function, line = by_source.get(getattr(error, "src", "")), getattr(error.node, "lineno", 1)
        if function is not None:
            code = function.source.splitlines()[line - 1].strip()
            places.append((f"{function.file}:{function.line + line - 1}", code))
        reason = getattr(error, "error_message", None) or type(error).__name__
        error = error.__cause__
    if not places:
        return None
    (place, code), *callers = reversed(places)
    called = (f"  called from {caller}" for caller, _ in callers)
    return "\n".join([f"{place}: error: {reason}", f"    {code}", *called])


def _from_passes(error: Exception, printed: str, functions: Sequence[Function]) -> str:
    lines = (line[:_MAX_LINE] for line in printed.splitlines() if re.search(r"\berror\b", line))
    kernel = functions[0]
    summary = f"{kernel.file}:{kernel.line}: error: {type(error).__name__}: {error}"
    return _with_real_places("\n".join([*dict.fromkeys(lines), summary]), functions)


def _with_real_places(text: str, functions: Sequence[Function]) -> str:
    indices = {file_name(index): function for index, function in enumerate(functions)}

    def real(match: re.Match[str]) -> str:
        function = indices[match[1]]
        return f"{function.file}:{function.line + int(match[2]) - 1}"

    return re.sub(rf'"?({"|".join(indices)})"?:(\d+)(?::\d+)?', real, text)
