"""CUDA and HIP C++: a binary with exact parameter types, from either run-time compiler."""

import ctypes
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Protocol

import msgspec

from kernelrig.abi.c_types import VOID, named_type
from kernelrig.abi.code_object import CodeObject, KernelInfo
from kernelrig.abi.declarations import pointer_type, split_parameters
from kernelrig.abi.objects import read_objects
from kernelrig.abi.signature import Binary, CType, Parameter, Signature, Variable
from kernelrig.compilers.snapshot import Snapshot
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError, unknown

_PROBE = resources.files(__package__).joinpath("probe.h").read_text()
_BUILTINS = {int(code): name for name, code in re.findall(r"BUILTIN\(([\w ]+), (\d+)\)", _PROBE)}
_POINTER = 18
# A definition, whatever macro stands for its `__global__ void`. It only serves messages.
_DEFINITION = re.compile(
    r"\b(?!(?:if|for|while|switch|constexpr|__\w+__)\b)(\w+)\s*"
    r"\(((?:[^(){};]|\([^(){};]*\)){0,20000}+)\)\s*\{"
)
_CXX_NAME = re.compile(r"[A-Za-z_:][\w:]*(\s*<[\w\s:<>,*+\-()]*>)?")


class RuntimeCompiler(Protocol):
    def __call__(
        self, unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
    ) -> tuple[bytes, list[str]]:
        """The code object, and the lowered name of each expression."""


def build(unit: Unit, run: RuntimeCompiler) -> Binary:
    text, headers = unit.snapshot.rendered(unit.defines)
    kernels, typed = list(unit.kernels), []
    for name in kernels:
        _check_name(name, unit.snapshot)
    if unit.everything:  # a first pass finds out what there is to ask about
        (plain,) = read_objects(run(unit, text, headers, [])[0])
        names = Counter(map(_plain_name, (kernel.name for kernel in plain.kernels)))
        kernels += [
            n for n, overloads in names.items() if n and overloads == 1 and n not in kernels
        ]
        typed = [variable.name for variable in variables(plain, {}, unit.snapshot)]
    types = [f"decltype(&{name})" for name in kernels]
    types += [f"void (*)(decltype(&{name}))" for name in typed]
    probes = [f"&kernelrig::probe<kernelrig::of<{each}>::type>" for each in types]
    code, lowered = run(unit, _PROBE + text, headers, [*kernels, *probes])
    (found,) = read_objects(code)
    described = [_parameters(name) for name in lowered[len(kernels) :]]
    by_symbol = {kernel.name: kernel for kernel in found.kernels}
    signatures = []
    for name, symbol, parameters in zip(kernels, lowered, described, strict=False):
        if symbol not in by_symbol:
            raise CompileError(f"{name} is not a __global__ function")
        signatures.append(_signature(name, by_symbol[symbol], parameters, unit.snapshot))
    elements = {n: p[0].type for n, p in zip(typed, described[len(kernels) :], strict=True)}
    return Binary(
        unit.backend, found.arch, code, tuple(signatures), variables(found, elements, unit.snapshot)
    )


def _check_name(name: str, snapshot: Snapshot) -> None:
    stem = name.partition("<")[0].strip().rpartition("::")[2]
    if not _CXX_NAME.fullmatch(name) or not snapshot.may_use(stem):
        raise unknown(
            "kernel", name, {match[1]: None for match in _DEFINITION.finditer(snapshot.code)}
        )


def demangle(symbol: str) -> str:
    """The C++ spelling of `symbol`, or itself if it is a C name."""
    if not symbol.startswith("_Z"):
        return symbol
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p(function(symbol.encode(), None, None, None))
    if not pointer:
        return symbol
    text = ctypes.string_at(pointer).decode()
    ctypes.CDLL(None).free(pointer)
    return text


def _plain_name(symbol: str) -> str | None:
    """What the source calls a kernel or variable. None for a template, or a function's static."""
    spelled = re.sub(r"\(anonymous namespace\)::|_INTERNAL_\w+::", "", demangle(symbol))
    match = re.fullmatch(r"([A-Za-z][\w:]*|_[a-z][\w:]*)(\(.*\))?", spelled)
    return match[1] if match else None


def variables(
    found: CodeObject, elements: Mapping[str, CType], snapshot: Snapshot
) -> tuple[Variable, ...]:
    """The user's own. A toolkit's headers bring dozens more."""
    return tuple(
        Variable(name, symbol, *elements.get(name, VOID).dtypes[:1])
        for symbol in found.symbols
        if (name := _plain_name(symbol))
        and (snapshot.prebuilt or all(map(snapshot.may_use, name.split("::"))))
    )


def _parameters(lowered: str) -> list[Parameter]:
    listed = re.fullmatch(r"kernelrig::probe<kernelrig::list<(.*)> ?>", demangle(lowered))
    if listed is None:
        raise CompileError(f"cannot read the parameter types in {lowered}")
    parameters = []
    for entry in split_parameters(listed[1]):
        *numbers, name = split_parameters(entry.removeprefix("kernelrig::parameter<")[:-1])
        pointer, const, code, nbytes, align = map(int, numbers)
        spelling = _BUILTINS.get(code, name)
        ctype = named_type(spelling, nbytes, align) or CType(spelling, "struct", nbytes, align)
        if code == _POINTER:
            ctype = pointer_type("void*")
        elif pointer and spelling == "char":  # in C++, plain char* is raw memory
            ctype = msgspec.structs.replace(VOID, spelling=spelling)
        parameters.append(Parameter(None, "pointer" if pointer else "value", ctype, bool(const)))
    return parameters


def _signature(
    name: str, kernel: KernelInfo, parameters: Sequence[Parameter], snapshot: Snapshot
) -> Signature:
    if [p.nbytes for p in parameters] != [p.size for p in kernel.params]:
        raise CompileError(
            f"{name}: the binary's parameters have {[p.size for p in kernel.params]} bytes, "
            f"not the {[p.nbytes for p in parameters]} of their types"
        )
    names = _parameter_names(name, len(parameters), snapshot)
    placed = (
        msgspec.structs.replace(parameter, name=actual.name or written, offset=actual.offset)
        for parameter, actual, written in zip(parameters, kernel.params, names, strict=True)
    )
    return Signature(name, kernel.name, tuple(placed))


def _parameter_names(kernel: str, count: int, snapshot: Snapshot) -> Sequence[str | None]:
    """Names as the source spells them. They serve messages only: a cubin has none."""
    stem = kernel.partition("<")[0].strip().rpartition("::")[2]
    candidates = set()
    for mention in re.finditer(rf"\b{re.escape(stem)}\b", snapshot.code):
        if match := _DEFINITION.match(snapshot.code, mention.start()):
            words = (re.search(r"[\s*&](\w+)\s*(\[.*)?$", p) for p in split_parameters(match[2]))
            candidates.add(tuple(word[1] if word else None for word in words))
    fitting = [names for names in candidates if len(names) == count]
    return fitting[0] if len(fitting) == 1 else [None] * count
