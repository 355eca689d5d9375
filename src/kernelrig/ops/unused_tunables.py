"""Finding tunables that nothing reads. Each multiplies the candidates, and is often misspelled."""

import dis
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernelrig.errors import OpError
from kernelrig.plan.terms import Value, Values


def warn_of_unused(
    plan_name: str,
    function: Callable[..., Any],
    tunables: Mapping[str, Sequence[Value]],
    config: Values,
    passed_by: Callable[[Values], set[str]],
) -> None:
    """Warn of each tunable that the plan's function does not read, and that reaches no source.

    `passed_by` gives the names that reach the kernels of a configuration.
    The sources may depend on the configuration, so every other value of each tunable is tried too.
    """
    unused = {name for name in tunables if not _reads(function, name)}
    variations = ({**config, n: value} for n, values in tunables.items() for value in values)
    for each in (config, *variations):
        if not unused:
            return
        try:
            macros = passed_by(each)
        except OpError:  # a combination that the plan does not allow
            continue
        # A tunable that names a type also defines a flag, such as T_float16.
        unused = {n for n in unused if macros.isdisjoint((n, f"{n}_{each.get(n)}"))}
    for name in sorted(unused):
        warnings.warn(
            f"nothing uses the tunable {name} of the plan {plan_name}: the function does not read "
            "it, and no source gets it as a macro. Check its spelling, or remove it",
            RuntimeWarning,
            stacklevel=1,
        )


def _reads(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` takes `name`, and may do something with it."""
    parameters = inspect.signature(function).parameters
    if name not in parameters:
        return any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or "locals" in code.co_names:
        return True
    operands = (
        each.argval for each in dis.get_instructions(code) if each.opcode not in dis.hasconst
    )
    return any(name in each if isinstance(each, tuple) else name == each for each in operands)
