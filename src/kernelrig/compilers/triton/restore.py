"""Making Triton's own objects again from a unit."""

import __future__

import importlib
import inspect
import linecache
import types
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kernelrig._installed import version_of
from kernelrig.compilers.triton.unit import (
    Argument,
    Constructed,
    Function,
    FunctionIndex,
    Imported,
    Installed,
    Namespace,
)


class Restored:
    """The functions of a snapshot, each with globals of its own.

    Only `in_place` do they have their real files and lines, which line information needs.
    """

    def __init__(self, triton: Any, functions: Sequence[Function], *, in_place: bool) -> None:
        self._constructed: dict[str, object] = {}
        self.functions = [_declared(triton, *each, in_place) for each in enumerate(functions)]
        for jitted, function in zip(self.functions, functions, strict=True):
            jitted.fn.__globals__.update(self.value(function.scope))
            jitted.fn.__defaults__ = self.value(function.defaults)
            jitted.fn.__kwdefaults__ = self.value(function.keyword_defaults)
            jitted.signature = inspect.signature(jitted.fn)

    def value(self, captured: object) -> Any:
        match captured:
            case Imported(module, name):
                imported = importlib.import_module(module)
                return getattr(imported, name) if name else imported
            case Installed(module, name, version):
                if (here := version_of(module.partition(".")[0])) != version:
                    raise ImportError(
                        f"{module}.{name} is from {version}, and the machine that compiles has "
                        f"{here or 'none'}: install the same version there"
                    )
                return getattr(importlib.import_module(module), name)
            case Namespace(members):
                namespace = types.ModuleType("captured")
                vars(namespace).update(self.value(members))
                return namespace
            case FunctionIndex(index):
                return self.functions[index]
            case Constructed(maker, args):
                if (key := repr(captured)) not in self._constructed:  # so that an enum is one class
                    self._constructed[key] = self.value(maker)(*self.value(args))
                return self._constructed[key]
            case Argument():
                return replace(captured, value=self.value(captured.value))
            case tuple():
                return tuple(map(self.value, captured))
            case dict():
                return {name: self.value(member) for name, member in captured.items()}
        return captured


def _declared(triton: Any, index: int, function: Function, in_place: bool) -> Any:
    """The function with no globals yet: functions may refer to each other."""
    # A made-up name keeps the user's path out of the binary.
    file, line = (function.file, function.line) if in_place else (f"<function {index}>", 1)
    source = "\n" * (line - 1) + function.source
    module = compile(source, file, "exec", __future__.annotations.compiler_flag)
    code = [each for each in module.co_consts if isinstance(each, types.CodeType)][-1]
    plain = types.FunctionType(code, {"__name__": f"function{index}"})
    plain.__annotations__ = dict(function.annotations)
    # Triton reads a function's source through `inspect`, and that through `linecache`.
    linecache.cache[file] = (0, None, source.splitlines(keepends=True), file)
    try:
        if function.is_jit:
            return triton.JITFunction(plain, noinline=function.noinline)
        return triton.constexpr_function(plain)
    finally:
        if in_place:  # the real file has more than this function
            del linecache.cache[file]
