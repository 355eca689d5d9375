"""Triton's errors, with the files and lines of the user's own functions."""

import ast
import contextlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence

from kernelrig.compilers.triton.unit import Function
from kernelrig.errors import CompileError

_STDERR = 2
_MAX_LINE = 300


class PassError(CompileError):
    """A failure after the front end. It names a line only if compiled with line information."""


@contextlib.contextmanager
def translating_errors(functions: Sequence[Function]) -> Iterator[None]:
    """Raise any failure as a CompileError.

    A pass that fails gives its reason only on stderr, and prints all of the kernel's IR or PTX.
    """
    printed = io.StringIO()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with _stderr_to(log.fileno()), contextlib.redirect_stdout(printed):
                yield
        except Exception as error:
            log.seek(0)
            if (text := _from_source(error, functions)) is None:
                raise PassError(_from_passes(error, log.read(), functions[0])) from None
            sys.stdout.write(printed.getvalue())  # from tl.static_print
            raise CompileError(text) from None
        log.seek(0)
        sys.stderr.write(log.read())
        sys.stdout.write(printed.getvalue())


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
    places, reason = [], ""
    while error is not None and hasattr(error, "node"):
        if function := _function_with(error.node, getattr(error, "src", ""), functions):
            line = getattr(error.node, "lineno", 1)
            code = function.source.splitlines()[line - 1].strip()
            places.append((f"{function.file}:{function.line + line - 1}", code))
        reason = getattr(error, "error_message", None) or type(error).__name__
        error = error.__cause__
    if not places:
        return None
    (place, code), *callers = reversed(places)
    called = (f"  called from {caller}" for caller, _ in callers)
    return "\n".join([f"{place}: error: {reason}", f"    {code}", *called])


def _function_with(node: ast.AST, source: str, functions: Sequence[Function]) -> Function | None:
    """Most often the one with `source`; but for a bad call, Triton gives the callee's source."""
    if all(each.source != source for each in functions):  # one of Triton's own
        return None
    wanted = ast.dump(node, include_attributes=True)
    for function in sorted(functions, key=lambda each: each.source != source):
        nodes = ast.walk(ast.parse(function.source))
        alike = (each for each in nodes if type(each) is type(node))
        if any(ast.dump(each, include_attributes=True) == wanted for each in alike):
            return function
    return None


def _from_passes(error: Exception, log: str, kernel: Function) -> str:
    lines = (line[:_MAX_LINE] for line in log.splitlines() if re.search(r"\berror\b", line))
    summary = f"{kernel.file}:{kernel.line}: error: {type(error).__name__}: {error}"
    summary = re.sub(r"(?m)\S+\.ptx, |^Repro command.*", "", summary)  # temporary files
    return "\n".join([*dict.fromkeys(lines), summary.strip()])
