"""Checking what `kr.Op` and its decorators are given."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from kernelrig.backends import NAMES
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.arguments import plain_values
from kernelrig.ops.configs import Configs, split_configs
from kernelrig.ops.planner import Sources
from kernelrig.ops.user_code import UserFunction, name_of
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Value


def known_names(interface: Interface, *roles: str) -> list[str]:
    """What a function of the op may ask for: its numbers, and the arrays with those `roles`."""
    return [
        *interface.sizes,
        *interface.statics,
        *(name for name in interface.stride_symbols if name.isidentifier()),
        *(spec.name for spec in interface.scalars),
        *(spec.name for spec in interface.arrays if spec.role in roles),
    ]


def refuse_positional(decorator: str, given: Sequence[object]) -> None:
    if given:
        raise ArgumentError(f"write @op.{decorator}() with its parentheses, and keywords only")


def checked_source(source: Sources | None) -> Sources | None:
    if isinstance(source, list | tuple):
        raise ArgumentError("source= is one file, or one for each back end: {'cuda': 'k.cu', ...}")
    _check_backends(source if isinstance(source, Mapping) else ())
    return source


def _check_backends(names: Iterable[str]) -> None:
    for name in names:
        check_choice("back end", name, NAMES)


def check_choice(what: str, given: object, choices: Sequence[str]) -> None:
    if given not in choices:
        raise unknown(what, given, choices)


def check_devices(
    backends: Sequence[str] | None, archs: Sequence[str] | None, kind: str | None
) -> None:
    for keyword, listed in (("backends", backends), ("archs", archs)):
        if isinstance(listed, str):
            raise ArgumentError(f"{keyword}= takes a list: [{listed!r}]")
    _check_backends(backends or ())
    if kind is not None:
        check_choice("kind of device", kind, ("cpu", "gpu"))


def search_space(
    decorator: str,
    interface: Interface,
    constraints: Sequence[Callable[..., object] | Configs],
    tunables: Mapping[str, Sequence[Value]],
    body_names: set[str],
) -> tuple[dict[str, tuple[Value, ...]], tuple[UserFunction, ...], Configs]:
    """Each tunable's values, the constraints, and the configurations from `kr.configs`.

    Only the decorated function takes one of `body_names`. If a constraint does, it is that
    function, under a decorator that lacks its parentheses.
    """
    configs, rules = split_configs(constraints, tunables)
    choices = configs.tunables()
    choices |= {name: plain_values(name, values) for name, values in tunables.items()}
    if clash := set(choices) & set(known_names(interface, "in", "out", "inout")):
        raise ArgumentError(f"{min(clash)!r} is both a tunable and an argument, size or static")
    _check_constraints(decorator, rules, body_names)
    known = [*choices, *known_names(interface), "device"]
    own = (UserFunction.of(rule, known, 0, interface.optional) for rule in rules)
    return choices, (*configs.constraints(), *map(configs.restoring, own)), configs


def _check_constraints(decorator: str, constraints: Sequence[Any], body_names: set[str]) -> None:
    for constraint in constraints:
        if not callable(constraint):
            raise ArgumentError(
                "tunables are keywords and constraints are functions, as in "
                f"@op.{decorator}(lambda BLOCK: BLOCK < 99, BLOCK=[64, 128]), got {constraint!r}"
            )
        if body_names.intersection(inspect.signature(constraint).parameters):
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


def check_values_are_plain(configs: Configs) -> None:
    for name, spelling in configs.spelled:
        raise ArgumentError(
            f"{name}: a candidate's tunable is a number or string, got {spelling}. List a name in "
            "its place, and let the function look the value up"
        )
