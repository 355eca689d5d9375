"""Reading a live Triton kernel, and all that it reaches, into a unit."""

import ast
import collections
import contextlib
import enum
import functools
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from kernelrig._installed import is_installed, version_of
from kernelrig.compilers import system_files
from kernelrig.compilers.triton.unit import (
    TYPE_NAMES,
    Argument,
    Captured,
    Constructed,
    Function,
    FunctionIndex,
    Imported,
    Installed,
    Namespace,
    TritonSnapshot,
    TritonUnit,
)
from kernelrig.errors import ArgumentError

_Path: TypeAlias = tuple[str, ...]  # `a.b.c` is ("a", "b", "c")
_Paths: TypeAlias = Mapping[_Path, bool]  # whether each is certain to be needed

_EVALUATED_FIRST = ("value", "iter", "generators")  # the fields that precede a node's targets


def unit_of(
    kernel: Any, arguments: Sequence[object], options: Mapping[str, Any], backend: str, arch: str
) -> TritonUnit:
    """`kernel` is a bare JITFunction. `arguments` are `Argument`s, or tuples of them."""
    capture = _Capture()
    capture.function(kernel)
    taken = tuple(map(capture.value, arguments))
    chosen = {name: capture.value(value) for name, value in options.items()}
    functions = tuple(capture.functions[index] for index in sorted(capture.functions))
    libraries = [str(path) for path in dict(options.get("extern_libs") or {}).values()]
    snapshot = TritonSnapshot(
        name=functions[0].file,
        text=functions[0].source,
        headers={},
        options=(),
        arch=None,
        compiler="triton",
        system=system_files.hashed((), libraries) if libraries else None,
        functions=functions,
    )
    return TritonUnit(
        snapshot, {}, (kernel.__name__,), backend, arch, arguments=taken, options=chosen
    )


class _Capture:
    def __init__(self) -> None:
        self._triton = sys.modules["triton"]
        self._indices: dict[int, int] = {}  # by id, as hashing a JITFunction walks its helpers
        self._wrapped = functools.cache(self._triton.constexpr_function)  # keeps each id in use
        self.functions: dict[int, Function] = {}

    def function(self, jitted: Any) -> FunctionIndex:
        if id(jitted) not in self._indices:
            index = self._indices[id(jitted)] = len(self._indices)  # first, as it may call itself
            self.functions[index] = self._read(jitted)
        return FunctionIndex(self._indices[id(jitted)])

    def _read(self, jitted: Any) -> Function:
        file, visible = jitted.fn.__code__.co_filename, jitted.get_capture_scope()
        decorators = next(i for i, text in enumerate(jitted.raw_src) if text.split()[:1] == ["def"])
        line = jitted.starting_line_number + decorators
        try:
            scope = self._members(visible, global_paths(jitted.src))
        except ArgumentError as error:
            raise ArgumentError(f"{jitted.__name__} ({file}:{line}) uses {error}") from None
        return Function(
            jitted.src,
            file,
            line,
            is_jit=isinstance(jitted, self._triton.JITFunction),
            noinline=bool(getattr(jitted, "noinline", False)),
            annotations={p.name: p.annotation for p in getattr(jitted, "params", ())},
            defaults=tuple(map(self.value, jitted.fn.__defaults__ or ())),
            keyword_defaults={
                n: self.value(v) for n, v in (jitted.fn.__kwdefaults__ or {}).items()
            },
            scope=scope,
        )

    def _members(self, scope: Mapping[str, object], paths: _Paths) -> dict[str, Captured]:
        members = {}
        for name in sorted({path[0] for path in paths if path} & scope.keys()):
            rest = {path[1:]: is_read for path, is_read in paths.items() if path[:1] == (name,)}
            try:
                members[name] = self.value(scope[name], rest)
            except ArgumentError as error:
                if any(rest.values()):
                    raise ArgumentError(f"{name}: {error}") from None
                # Triton looks up an annotation such as `torch.Tensor`, and then ignores it.
                # And a name that is assigned in a branch is most often read only after that.
                members[name] = self.value(object)
        return members

    def value(self, value: Any, attributes: _Paths | None = None) -> Captured:
        """Of a module, only the `attributes` are taken."""
        if imported := _imported(value):
            return imported
        if isinstance(value, types.ModuleType):
            return Namespace(self._members(vars(value), attributes or {}))
        if isinstance(value, self._triton.runtime.jit.JITCallable):
            return self.function(value)
        if installed := _installed(value):
            return installed
        if isinstance(value, Argument):
            return replace(value, value=self.value(value.value))
        if type(value) is tuple:
            return tuple(map(self.value, value))
        if recipe := self._recipe(value):
            return Constructed(self.value(recipe[0]), tuple(map(self.value, recipe[1:])))
        if isinstance(value, np.number | np.bool_):
            return self.value(value.item())
        if type(value) in (bool, int, float, str, bytes, types.NoneType):
            return value  # type: ignore[no-any-return]
        raise ArgumentError(
            f"{value!r:.60} cannot be sent to a compile worker. Use numbers, strings, types, enums "
            "or containers of these, such as a NamedTuple in place of a dataclass; and functions "
            "that an installed package has, or that are a `def` with no decorator but Triton's"
        )

    def _recipe(self, value: Any) -> tuple[object, ...] | None:
        """A function that makes an equal value, and its arguments."""
        language = self._triton.language
        match value:
            case language.constexpr():
                return language.constexpr, value.value
            case language.pointer_type():
                return language.pointer_type, value.element_ty, value.address_space, value.const
            case language.dtype() if type(value) is language.dtype:
                return language.dtype, value.name
            case np.dtype() if value.name in TYPE_NAMES:
                return language.str_to_ty, TYPE_NAMES[value.name], None
            case enum.Enum():
                return type(value), value.value
            case enum.EnumType():
                base = next(each for each in value.__mro__ if each.__module__ == "enum")
                members: Mapping[str, Any] = value.__members__
                return base, value.__name__, {name: each.value for name, each in members.items()}
            case type() if issubclass(value, tuple) and hasattr(value, "_fields"):
                return collections.namedtuple, value.__name__, value._fields
            case tuple() if hasattr(value, "_fields"):
                return type(value), *value
            case dict():
                return dict, tuple(value.items())
            case list():
                return list, tuple(value)
            case int() if not -(2**63) <= value < 2**64:
                return int, str(value)
            case types.FunctionType() if _is_builtin_wrapper(value):
                return language.core.builtin, vars(value)["__wrapped__"]
            case types.FunctionType() if not vars(value) and value.__name__ != "<lambda>":
                with contextlib.suppress(OSError, ValueError):  # its source is not to be found
                    return getattr, self._wrapped(value), "fn"
        return None


def _imported(value: object) -> Imported | None:
    """Where a worker can import `value`, if it belongs to Triton or the standard library."""
    is_module = isinstance(value, types.ModuleType)
    module = getattr(value, "__name__" if is_module else "__module__", None)
    package = str(module).partition(".")[0]
    if package != "triton" and package not in sys.stdlib_module_names:
        return None
    name = "" if is_module else getattr(value, "__name__", "")
    home = sys.modules.get(str(module))
    is_there = home is not None and (getattr(home, name, None) if name else home) is value
    return Imported(str(module), name) if is_there else None


def _installed(value: object) -> Installed | None:
    """Where a worker can import `value`, if it is a function of another installed package."""
    if not callable(value) or isinstance(value, type):
        return None
    module = str(getattr(value, "__module__", None))
    members = getattr(sys.modules.get(module), "__dict__", {})
    # A decorator may not have kept the function's name.
    name = next((name for name, member in members.items() if member is value), None)
    if name is None or not is_installed(members.get("__file__") or ""):
        return None
    version = version_of(module.partition(".")[0])
    return Installed(module, name, version) if version else None


def _is_builtin_wrapper(function: types.FunctionType) -> bool:
    """Whether it is the result of Triton's `@core.builtin` or `@core.extern`."""
    origin = function.__globals__.get("__name__"), function.__code__.co_qualname
    return origin == ("triton.language.core", "builtin.<locals>.wrapper")


@functools.lru_cache(maxsize=256)
def global_paths(source: str) -> _Paths:
    """The names that a function reads from outside itself, with the attributes that it takes."""
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    nodes = list(ast.walk(function))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    local = (parameters | stored).difference(_read_unassigned(function, set(parameters)))
    in_signature = set(ast.walk(function.args))
    outside = [n for n in nodes if (p := _path(n)) and (p[0] not in local or n in in_signature)]
    annotations = [function.returns, *(getattr(node, "annotation", None) for node in nodes)]
    in_annotations = {node for each in annotations if each for node in ast.walk(each)}
    read = {_path(node) for node in outside if node not in in_annotations}
    return {path: path in read and path[0] not in stored for path in map(_path, outside)}


def _read_unassigned(node: ast.AST, assigned: set[str]) -> Iterator[str]:
    """The names that may be read before they are assigned. Triton then takes the global."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        assigned.add(node.id)
    elif isinstance(node, ast.Name | ast.AugAssign):
        yield from set(_path(getattr(node, "target", node))[:1]) - assigned
    elif isinstance(node, ast.For | ast.ListComp):
        assigned = set(assigned)  # its variable ends with it
    branches = {"body": set[str](), "orelse": set[str]()}
    fields = sorted(ast.iter_fields(node), key=lambda field: field[0] not in _EVALUATED_FIRST)
    for name, children in fields:
        if name in branches:
            branches[name] |= assigned
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, ast.AST):
                yield from _read_unassigned(child, branches.get(name, assigned))
    assigned |= branches["body"] & branches["orelse"]


def _path(node: ast.AST) -> _Path:
    if isinstance(node, ast.Attribute) and (start := _path(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()
