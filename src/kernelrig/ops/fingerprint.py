"""A hash of what a Python function computes, whatever its comments, docstrings and position."""

import contextlib
import dis
import functools
import hashlib
import itertools
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelrig._installed import is_installed
from kernelrig._version import VERSION
from kernelrig.compilers.source import Source
from kernelrig.ops.imports import imported_by
from kernelrig.ops.triton import in_user_code

MAKER = f"kernelrig {VERSION} on {sys.implementation.cache_tag}"  # others give other hashes

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CALLED = (types.FunctionType, types.MethodType, functools.partial)
_ABOUT_A_CLASS = (
    "__firstlineno__",
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "_abc_impl",
)


def fingerprint(*values: object, folder: Path | None = None) -> str:
    """Covers the constants, closures, globals and helpers that the functions in `values` reach.

    Of an installed library, only the names count; unless the function itself is part of it.
    Of a path within `folder`, only the rest counts.
    """
    return _Walk(values, folder).digest.hexdigest()


def reached_by(value: object) -> list[object]:
    """All that `fingerprint` looks at in `value`."""
    return _Walk(value).visited


def is_users(module: object) -> bool:
    """Whether a module is one that its user edits, not an installed one."""
    known = vars(module) if isinstance(module, types.ModuleType) else {}
    path, name = known.get("__file__"), known.get("__name__")
    return isinstance(path, str) and not is_installed(path) and _package(name) != "kernelrig"


def _package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


class _Walk:
    def __init__(self, value: object, folder: Path | None = None) -> None:
        self.digest = hashlib.sha256()
        self.visited: list[object] = []  # held, so that no id is reused
        self._seen: dict[object, int] = {}
        self._passed_modules: list[types.ModuleType] = []
        self._folder = str(folder or "")
        self.add(value, (), None)
        self._add_indirect_attributes()

    def _add_indirect_attributes(self) -> None:
        """A module may be passed to another function, which looks into it, or to `getattr`."""
        added: set[tuple[int, str]] = set()
        while self._passed_modules:
            codes = (each for each in self.visited if isinstance(each, types.CodeType))
            names = {name for code in codes for name in code.co_names}
            found = {
                (id(module), name): attribute
                for module in self._passed_modules
                for name, attribute in vars(module).items()
                if name in names or ("getattr" in names and isinstance(attribute, _CALLED))
                if (id(module), name) not in added and not name.startswith("__")
            }
            if not found:
                return
            added |= found.keys()
            for attribute in found.values():
                self.add(attribute, (), None)

    def _write(self, text: str) -> None:
        text = text.replace(self._folder, "")
        self.digest.update(text.encode(errors="backslashreplace") + b"\0")

    def add(self, value: object, names: tuple[str, ...], home: str | None) -> None:
        """`names` are the attributes that the code at hand may look up; `home` is its package."""
        self.visited.append(value)
        if isinstance(value, str | bytes | int | float | complex | np.generic | np.dtype | None):
            self._write(repr(value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._write(f"{value.dtype}{value.shape}")
            self.digest.update(value.tobytes())
        elif isinstance(value, tuple | frozenset):  # Python may or may not share equal ones
            self._open(value, names, home)
        else:
            key = (id(value), names) if isinstance(value, types.ModuleType) else id(value)
            if key in self._seen:
                self._write(f"again {self._seen[key]}")
            else:
                self._seen[key] = len(self._seen)
                self._open(value, names, home)

    def _open(self, value: object, names: tuple[str, ...], home: str | None) -> None:
        if not isinstance(value, types.FunctionType):
            members = _members(value, names, home)
        elif _is_foreign(value, home):
            module = value.__globals__.get("__name__")  # a wrapper copies another's `__module__`
            members = [module, value.__qualname__, vars(value).get("__wrapped__")]
        else:
            names = tuple(name for code in _nested(value.__code__) for name in code.co_names)
            members, home = _reached(value), home or _package(value.__module__)
            self._passed_modules += _passed_modules(value)
        self._write(f"{type(value).__name__} of {len(members)}")
        for member in members:
            self.add(member, names, home)


def _is_foreign(function: types.FunctionType, home: str | None) -> bool:
    """Whether it is a library's, or a library's decorator around something else."""
    if not is_installed(function.__code__.co_filename):
        return False
    return "__wrapped__" in vars(function) or home not in (None, _package(function.__module__))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _reached(function: types.FunctionType) -> list[object]:
    codes = list(_nested(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    found: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
    found += [function.__globals__.get(s.argval) for s in steps if s.opname in _GLOBAL_LOADS]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            found.append(cell.cell_contents)
    return [*found, *imported_by(codes, function.__globals__.get("__package__"))]


def _passed_modules(function: types.FunctionType) -> Iterator[Any]:
    """The user's modules that it uses as values, and not just to look up an attribute."""
    for code in _nested(function.__code__):
        steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
        for step, following in itertools.pairwise(steps):
            value = function.__globals__.get(step.argval) if step.opname in _GLOBAL_LOADS else None
            if is_users(value) and following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                yield value


def _program(code: types.CodeType) -> tuple[object, ...]:
    """With each constant in place of its index, which a docstring would shift."""
    return tuple(
        (step.opcode, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
    )


def _members(value: object, names: tuple[str, ...], home: str | None) -> list[object]:
    match value:
        case types.CodeType():
            return [_program(value), value.co_exceptiontable, value.co_names, value.co_varnames]
        case tuple() | list() | np.ndarray():
            return list(value)
        case set() | frozenset():
            return [*sorted(map(repr, value))]
        case dict():
            return list(value.items())
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case Source():
            return list(vars(value).values())
        case property():
            return [value.fget]
        case types.ModuleType():
            is_open = is_users(value) or _package(value.__name__) == home
            return [value.__name__, *(vars(value).get(name) for name in names if is_open)]
    if (parts := in_user_code.hashed_parts(value)) is not None:
        return parts
    if _is_plain_tensor(value):
        return _tensor_contents(value)
    owner = sys.modules.get((value if isinstance(value, type) else type(value)).__module__)
    if owner is None or is_users(owner) or isinstance(value, types.SimpleNamespace):
        attributes = getattr(value, "__dict__", {}).items()
        slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
        types_above = value.__bases__ if isinstance(value, type) else type(value)
        return [
            *(item for item in attributes if item[0] not in _ABOUT_A_CLASS),
            *slots,
            types_above,
        ]
    # A library's object may hold the user's function, as `np.vectorize` does.
    held = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    functions = [each for each in held.values() if isinstance(each, types.FunctionType)]
    users = [each for each in functions if not is_installed(each.__code__.co_filename)]
    return [getattr(value, "__wrapped__", None), re.sub(r" at 0x\w+", "", repr(value)), *users]


def _is_plain_tensor(value: Any) -> bool:
    """A torch tensor whose elements all lie in its memory, as they are."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    is_special = value.is_meta or value.is_quantized or value.is_nested
    return not is_special and value.layout == torch.strided and all(value.stride())


def _tensor_contents(tensor: Any) -> list[object]:
    """Its `repr` leaves out the middle of a long tensor, and all but four digits."""
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().flatten().contiguous()
    contents = flat[:, None].view(sys.modules["torch"].uint8).numpy()
    return [str(tensor.dtype), tuple(tensor.shape), contents]
