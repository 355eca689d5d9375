"""A Triton argument may be a tuple, named or not, of other arguments."""

from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[str, Any], object], name: str, value: Any) -> Any:
    """`function(name, value)`; or a tuple of the same form, with that for each member."""
    if not isinstance(value, tuple):
        return function(name, value)
    members = (mapped(function, f"{name}[{i}]", member) for i, member in enumerate(value))
    return getattr(value, "_make", tuple)(members)
