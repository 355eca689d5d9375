"""Code that was compiled elsewhere."""

from collections import Counter
from collections.abc import Sequence

from kernelrig.abi import targets
from kernelrig.abi.code_object import KernelInfo
from kernelrig.abi.declarations import declared_parameters, untyped_parameters
from kernelrig.abi.objects import read_objects
from kernelrig.abi.signature import Binary, Signature
from kernelrig.compilers import cxx, cxx_names
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, unknown


def version(arch: str) -> str:
    """The code is used as it is, so no compiler's version bears on it."""
    return "prebuilt"


def build(unit: Unit) -> Binary:
    snapshot = unit.snapshot
    objects = read_objects(snapshot.prebuilt or b"")
    fitting = [found for found in objects if targets.runs_on(found.arch, unit.arch)]
    if not fitting:
        listed = ", ".join(found.arch for found in objects)
        raise ArgumentError(f"{snapshot.name} has code for {listed}, and none for {unit.arch}")
    found = max(fitting, key=lambda each: targets.specificity(each.arch))
    by_name = _by_name(found.kernels)
    declared = {}
    for name in [*(snapshot.signatures or {}), *unit.kernels]:
        if _key(name) not in by_name:
            raise unknown("kernel", name, by_name)
    for name, declarations in (snapshot.signatures or {}).items():
        kernel = by_name[_key(name)]
        declared[kernel.name] = declared_parameters(kernel, declarations)
    names = [*unit.kernels, *(by_name if unit.everything else ())]
    signatures = []
    for name in dict.fromkeys(names):
        kernel = by_name[_key(name)]
        parameters = declared.get(kernel.name) or untyped_parameters(kernel)
        signatures.append(Signature(name, kernel.name, parameters))
    return Binary(
        found.backend, found.arch, found.code, tuple(signatures), cxx.variables(found, {}, snapshot)
    )


def _by_name(kernels: Sequence[KernelInfo]) -> dict[str, KernelInfo]:
    """A kernel answers to its symbol, and to its C++ name unless an overload shares that."""
    keys = [_key(cxx_names.demangle(kernel.name)) for kernel in kernels]
    uses = Counter(keys)
    unique = {key: kernel for key, kernel in zip(keys, kernels, strict=True) if uses[key] == 1}
    return unique | {kernel.name: kernel for kernel in kernels}


def _key(name: str) -> str:
    """`name` without its return type, parameters and spaces."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    return name.partition("(")[0].replace(" ", "")
