"""A hash of what a Python function computes, blind to comments and to where it stands."""

import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator

import numpy as np

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(*values: object) -> str:
    """Covers the constants, closures, globals and helpers that the functions in `values` reach."""
    digest = hashlib.sha256()
    for piece in _pieces(values, (), {}):
        digest.update(piece if isinstance(piece, bytes) else piece.encode(errors="replace"))
        digest.update(b"\0")
    return digest.hexdigest()


def is_users(module: object) -> bool:
    """Whether a module is one that its user edits, not an installed one."""
    path = getattr(module, "__file__", None) or ""
    name = getattr(module, "__name__", "")
    return bool(path) and not path.startswith(_LIBRARIES) and name.partition(".")[0] != "kernelrig"


def _names(code: types.CodeType) -> list[str]:
    nested = (c for c in code.co_consts if isinstance(c, types.CodeType))
    return [*code.co_names, *(name for each in nested for name in _names(each))]


def _pieces(
    value: object, names: tuple[str, ...], seen: dict[int, object]
) -> Iterator[str | bytes]:
    """`names` are the attributes that the code at hand may look up."""
    if isinstance(value, str | bytes | int | float | complex | np.generic | np.dtype | None):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    elif id(value) not in seen:
        if not isinstance(value, tuple | frozenset | types.ModuleType):
            seen[id(value)] = value
        yield type(value).__name__
        for member in _members(value, names):
            yield from _pieces(member, _lookups(value, names), seen)


def _lookups(value: object, names: tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(value, types.FunctionType):
        return tuple(_names(value.__code__))
    return () if isinstance(value, types.ModuleType) else names


def _members(value: object, names: tuple[str, ...]) -> list[object]:
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, set | frozenset):
        return [*sorted(map(repr, value))]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.ModuleType):
        used = [vars(value)[n] for n in names if n in vars(value)] if is_users(value) else []
        return [value.__name__, *used]
    if isinstance(value, types.FunctionType):
        return _function_members(value)
    owner = sys.modules.get((value if isinstance(value, type) else type(value)).__module__)
    if owner is None or is_users(owner) or isinstance(value, types.SimpleNamespace):
        attributes = getattr(value, "__dict__", {})
        own = [item for item in attributes.items() if item[0] not in ("__firstlineno__", "__doc__")]
        return [*own, *([] if isinstance(value, type) else [type(value)])]
    return [getattr(value, "__wrapped__", None), re.sub(r" at 0x\w+", "", repr(value))]


def _function_members(function: types.FunctionType) -> list[object]:
    if function.__code__.co_filename.startswith(_LIBRARIES) and "suites" not in function.__module__:
        return [function.__module__, function.__qualname__]
    reached = [function.__globals__.get(name) for name in _names(function.__code__)]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *reached, *cells]
