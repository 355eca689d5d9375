"""Tests such as `n<=8`, which pick problems from a workload."""

import math
import operator
import re
from collections.abc import Callable, Mapping

from kernelrig.errors import ArgumentError, unknown

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_TEST = re.compile(rf"\s*(\w+)\s*({'|'.join(_COMPARISONS)})\s*([-+.\w]+)\s*")


def parse_test(text: str, types: Mapping[str, object]) -> Callable[[object], bool]:
    """A predicate over objects whose fields have these `types`."""
    match = _TEST.fullmatch(text)
    if not match:
        raise ArgumentError(f"expected a test like 'n<=8' or 'dtype=bfloat16', got {text!r}")
    name, sign, value = (part.lower() for part in match.groups())
    if name not in types:
        raise unknown("field of a problem", name, types)
    compare = _COMPARISONS[sign]
    if types[name] is bool and value not in ("true", "false"):
        raise ArgumentError(f"{name} is true or false, got {text!r}")
    if types[name] in (str, bool):
        if compare not in (operator.eq, operator.ne):
            raise ArgumentError(f"{name} is a name, so it takes = or !=, got {text!r}")
        return lambda problem: compare(str(getattr(problem, name)).lower(), value)
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ArgumentError(f"{name} is compared with a number, got {text!r}")
    return lambda problem: compare(getattr(problem, name), number)
