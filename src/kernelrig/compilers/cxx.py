"""CUDA and HIP C++: a binary with exact parameter types, from NVRTC, hiprtc or nvcc."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import resources
from typing import Protocol, TypeAlias

import msgspec

from kernelrig.abi import targets
from kernelrig.abi.c_types import VOID, named_type
from kernelrig.abi.code_object import CodeObject, KernelInfo
from kernelrig.abi.declarations import pointer_type, split_parameters
from kernelrig.abi.objects import read_objects
from kernelrig.abi.signature import Binary, CType, HostCode, Parameter, Signature, Variable
from kernelrig.compilers import cxx_names, cxx_text, macro_clashes
from kernelrig.compilers.snapshot import Snapshot
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, CompileError, Error, unknown

_Compiled: TypeAlias = tuple[CodeObject, list[str]]  # with the lowered name of each expression

_PROBE = resources.files(__package__).joinpath("probe.h").read_text()
_BUILTINS = {int(code): name for name, code in re.findall(r"BUILTIN\(([\w ]+), (\d+)\)", _PROBE)}
_PROBE_ERROR = re.compile("kernelrig::(probe|of)")
_POINTER = 18
_LINE_INFO_OPTIONS = frozenset({"-lineinfo", "--generate-line-info", "-G", "--device-debug"})
_DEVICE_LAUNCH = re.compile("cudaCDP|cudaLaunchDevice|cudaGetParameterBuffer")
_NVCC_DEVICE_LAUNCH = "kernel launch from __device__ or __global__ functions"
_NO_DEVICE_LAUNCH = (
    "launches a kernel from the device (dynamic parallelism), which is not supported: "
    "launch each kernel from the host, as a step of the plan"
)


class RuntimeCompiler(Protocol):
    def __call__(
        self, unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
    ) -> tuple[bytes, list[str]]:
        """The code object, and the lowered name of each expression."""


class HostBuilder(Protocol):
    """What a compiler that takes host code adds, for a unit's `functions`."""

    def with_entries(self, text: str) -> str: ...
    def linked(self, parameters: Sequence[Sequence[Parameter]]) -> HostCode:
        """After a run on the text of `with_entries`."""


def cuda_target(unit: Unit) -> str:
    return unit.snapshot.arch or targets.most_specific(unit.arch)


def unknown_target(compiler: str, unit: Unit, known: Iterable[str]) -> Error:
    arch = unit.snapshot.arch or unit.arch
    return Error(f"{compiler} cannot compile for {arch}; it has: {', '.join(known)}")


def misplaced_target(option: str) -> ArgumentError:
    return ArgumentError(f"give the architecture as kr.Source(arch=...), not as {option}")


def cuda_options(unit: Unit) -> list[str]:
    """The source's options, and those that the unit adds. NVRTC and nvcc spell them alike."""
    options = list(unit.snapshot.options)
    if unit.line_info and _LINE_INFO_OPTIONS.isdisjoint(options):
        options.append("-lineinfo")
    return options


def build(unit: Unit, run: RuntimeCompiler, host: HostBuilder | None = None) -> Binary:
    text, headers = unit.snapshot.rendered(unit.defines)
    for name, what in _named(unit):
        cxx_names.check(name, unit.snapshot, what)
    compile_text = functools.partial(_compile, unit, run, headers)
    kernels, typed = list(unit.kernels), []
    if unit.everything:  # a first pass lists the kernels and variables
        plain, _ = compile_text(text, [])
        names = Counter(cxx_names.plain_name(kernel.name) for kernel in plain.kernels)
        kernels += [
            n for n, overloads in names.items() if n and overloads == 1 and n not in kernels
        ]
        # NVRTC also emits the constants of classes, which the probe cannot name if private.
        own_names = (variable.name for variable in variables(plain, {}, unit.snapshot))
        typed = [n for n in own_names if not cxx_text.is_member(unit.snapshot.code, n)]
    types = [f"void (*)(decltype(&{name}))" for name in typed]
    types += [f"kernelrig::as_kernel<decltype(&{name})>" for name in unit.functions]
    probed = _PROBE + (host.with_entries(text) if host else text)

    def probe(addresses: Mapping[str, str]) -> _Compiled:
        own = [f"decltype({addresses.get(name, f'&{name}')})" for name in kernels]
        probes = [f"&kernelrig::probe<kernelrig::of<{each}>::type>" for each in (*own, *types)]
        return compile_text(probed, [*(addresses.get(name, name) for name in kernels), *probes])

    try:
        found, lowered = probe({})
    except CompileError as error:
        if not _PROBE_ERROR.search(str(error)):
            raise
        found, lowered = _probe_again(
            unit, kernels, probe, functools.partial(compile_text, text), error
        )
    described = [_parameters(name) for name in lowered[len(kernels) :]]
    by_symbol = {kernel.name: kernel for kernel in found.kernels}
    signatures = []
    for name, symbol, parameters in zip(kernels, lowered, described, strict=False):
        if symbol not in by_symbol:
            raise CompileError(f"{name} is not a __global__ function")
        signatures.append(_signature(name, by_symbol[symbol], parameters, unit.snapshot))
    elements = {n: p[0].type for n, p in zip(typed, described[len(kernels) :], strict=False)}
    own = variables(found, elements, unit.snapshot)
    linked = host.linked(described[-len(unit.functions) :]) if host else msgspec.UNSET
    return Binary(unit.backend, found.arch, found.code, tuple(signatures), own, linked)


def _named(unit: Unit) -> list[tuple[str, str]]:
    """Each name that is asked for, with what it should be."""
    return [(n, "kernel") for n in unit.kernels] + [(n, "host function") for n in unit.functions]


def _compile(
    unit: Unit,
    run: RuntimeCompiler,
    headers: Mapping[str, str],
    text: str,
    expressions: Sequence[str],
) -> _Compiled:
    try:
        code, lowered = run(unit, text, headers, expressions)
    except CompileError as error:
        if _NVCC_DEVICE_LAUNCH in str(error):
            raise CompileError(f"{unit.snapshot.name} {_NO_DEVICE_LAUNCH}\n{error}") from None
        names = (*unit.kernels, *unit.functions)
        advice = macro_clashes.advice(unit.snapshot, unit.defines, names, str(error))
        raise CompileError(f"{advice}{error}") from None
    (found,) = read_objects(code)
    check_loadable(found, unit.snapshot.name)
    return found, lowered


def _probe_again(
    unit: Unit,
    kernels: Sequence[str],
    probe: Callable[[Mapping[str, str]], _Compiled],
    compile_with: Callable[[Sequence[str]], _Compiled],
    error: CompileError,
) -> _Compiled:
    """With the kernels' exact types. Or else raise the cause, which the probe's `error` hides."""
    plain, _ = compile_with([])  # it raises if the source is at fault
    known = cxx_names.typed_addresses(kernel.name for kernel in plain.kernels)
    addresses = {name: known[own] for name in kernels if (own := name.removeprefix("::")) in known}
    if addresses:
        with contextlib.suppress(CompileError):  # hiprtc takes no cast as a kernel's name
            return probe(addresses)
    named = dict.fromkeys([*_named(unit), *((name, "kernel") for name in kernels)])
    _check_names(unit, sorted(named, key=lambda each: each[0] in addresses), compile_with)
    raise error


def _check_names(
    unit: Unit, named: Sequence[tuple[str, str]], compile_with: Callable[[Sequence[str]], object]
) -> None:
    for name, what in named:
        try:
            compile_with([name if what == "kernel" else f"(decltype(&{name}))0"])
        except CompileError as error:
            candidates = cxx_text.functions(unit.snapshot.code, cxx_names.stem(name))
            if not candidates:
                raise unknown(what, name, cxx_text.function_names(unit.snapshot.code)) from None
            reason = re.search(r"error\S*: (.*)", str(error))
            cure = "Give its namespaces and template arguments; overloads need names of their own."
            if [(each.name, each.template_parameters) for each in candidates] == [(name, None)]:
                cure = cxx_names.RENAME_CURE
            raise CompileError(
                f"{name} does not name exactly one {what}: {reason[1] if reason else error}\n"
                f"{cure} The candidates are:{cxx_names.listed(candidates)}"
            ) from None


def check_loadable(found: CodeObject, source_name: str) -> None:
    """Refuse code that needs a linker, which the driver would refuse without saying why."""
    if any(map(_DEVICE_LAUNCH.search, found.undefined)):
        raise CompileError(f"{source_name} {_NO_DEVICE_LAUNCH}")
    if missing := [cxx_names.demangle(name) for name in found.undefined if name.startswith("_Z")]:
        raise CompileError(
            f"{source_name} calls device functions that it does not define, and separate "
            f"compilation is not supported. Include the source of:{cxx_names.listed(missing)}"
        )


def variables(
    found: CodeObject, elements: Mapping[str, CType], snapshot: Snapshot
) -> tuple[Variable, ...]:
    """The variables of the source itself, without the dozens that a toolkit's headers define."""
    return tuple(
        Variable(name, symbol, *elements.get(name, VOID).dtypes[:1])
        for symbol in found.symbols
        if (name := cxx_names.plain_name(symbol))
        and (snapshot.prebuilt or all(map(snapshot.may_use, name.split("::"))))
    )


def _parameters(lowered: str) -> list[Parameter]:
    listed = re.search(r"kernelrig::probe<kernelrig::list<(.*)> ?>", cxx_names.demangle(lowered))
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
    names = cxx_text.parameter_names(snapshot.code, cxx_names.stem(name), len(parameters))
    placed = (
        msgspec.structs.replace(parameter, name=actual.name or written, offset=actual.offset)
        for parameter, actual, written in zip(parameters, kernel.params, names, strict=True)
    )
    return Signature(name, kernel.name, tuple(placed))
