"""Checking what `@op.plan` and `@op.candidate` are given."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from kernelrig import backends as known_backends
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.user_code import UserFunction, name_of


def check_devices(
    backends: Sequence[str] | None, archs: Sequence[str] | None, kind: str | None
) -> None:
    for keyword, listed in (("backends", backends), ("archs", archs)):
        if isinstance(listed, str):
            raise ArgumentError(f"{keyword}= takes a list: [{listed!r}]")
    for backend in backends or ():
        if backend not in known_backends.NAMES:
            raise unknown("back end", backend, known_backends.NAMES)
    if kind not in (None, "cpu", "gpu"):
        raise unknown("kind of device", kind, ("cpu", "gpu"))


def check_constraints(decorator: str, constraints: Sequence[Any], telltales: set[str]) -> None:
    """No constraint asks for one of the `telltales`, so what does is the decorated function."""
    for constraint in constraints:
        if not callable(constraint):
            raise ArgumentError(
                "tunables are keywords and constraints are functions, as in "
                f"@op.{decorator}(lambda BLOCK: BLOCK < 99, BLOCK=[64, 128]), got {constraint!r}"
            )
        if telltales.intersection(inspect.signature(constraint).parameters):
            raise ArgumentError(f"write @op.{decorator}() with its parentheses")


def check_has_signature(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"a candidate asks for its arguments by name, and {name_of(function)} names none: "
            "call it from a function of your own"
        ) from None


def check_tunables_are_asked_for(function: UserFunction, tunables: Collection[str]) -> None:
    for name in tunables:
        if name not in function.names:
            raise ArgumentError(
                f"{name_of(function.function)} has the tunable {name}, but no parameter of that "
                "name: add one"
            )
