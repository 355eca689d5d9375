"""Code that was compiled elsewhere.

The binary is always machine code for one architecture: the entry of a container that fits best,
or PTX that is assembled here. So no driver compiles anything, and what ships is what was validated.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from kernelrig.abi import targets, tools
from kernelrig.abi.code_object import CodeObject, KernelInfo
from kernelrig.abi.declarations import declared_parameters, untyped_parameters
from kernelrig.abi.objects import read_objects
from kernelrig.abi.signature import Binary, Signature
from kernelrig.compilers import cxx, cxx_names
from kernelrig.compilers.build_folder import build_folder
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, CompileError, unknown

# How a source may spell what a demangler spells otherwise.
_SPELLINGS = (
    (re.compile(r"\b(half2?|nv_bfloat162?)\b"), r"__\1"),
    (re.compile(r"\bunsigned int\b"), "unsigned"),
    (re.compile(r"\b(\d+)[uUlL]+\b"), r"\1"),
    (re.compile(r"^::|\s"), ""),
)


@functools.cache
def version(arch: str) -> str:
    """That of ptxas, as PTX is the only prebuilt code that is still compiled."""
    if arch.startswith("sm_") and (ptxas := tools.find("ptxas")):
        with build_folder() as folder:
            return folder.run(ptxas, "--version")
    return "no assembler"


def build(unit: Unit) -> Binary:
    snapshot = unit.snapshot
    found = _machine_code(unit)
    cxx.check_loadable(found, snapshot.name)
    kernels = _Kernels(found.kernels)
    declared = {}
    for name, declarations in (snapshot.signatures or {}).items():
        kernel = kernels.named(name)
        declared[kernel.name] = declared_parameters(kernel, declarations)
    signatures = []
    for name in dict.fromkeys([*unit.kernels, *(kernels.by_name if unit.everything else ())]):
        kernel = kernels.named(name)
        parameters = declared.get(kernel.name) or untyped_parameters(kernel)
        signatures.append(Signature(name, kernel.name, parameters))
    return Binary(
        found.backend, found.arch, found.code, tuple(signatures), cxx.variables(found, {}, snapshot)
    )


def _machine_code(unit: Unit) -> CodeObject:
    """Like the driver, this takes PTX only where no cubin fits."""
    objects = read_objects(unit.snapshot.prebuilt or b"")
    if fitting := [each for each in objects if targets.runs_on(each.arch, unit.arch)]:
        return max(fitting, key=lambda each: targets.specificity(each.arch))
    if fitting := [each for each in objects if targets.assembles_for(each.arch, unit.arch)]:
        return _assembled(max(fitting, key=lambda each: targets.specificity(each.arch)), unit)
    listed = ", ".join(each.arch for each in objects)
    raise ArgumentError(f"{unit.snapshot.name} has code for {listed}, and none for {unit.arch}")


def _assembled(ptx: CodeObject, unit: Unit) -> CodeObject:
    is_specific = ptx.arch.endswith(("a", "f"))
    arch = unit.snapshot.arch or (ptx.arch.replace("compute", "sm") if is_specific else unit.arch)
    ptxas = tools.require("ptxas")
    with build_folder() as folder:
        (folder.path / "kernel.ptx").write_bytes(ptx.code)
        try:
            folder.run(ptxas, f"--gpu-name={arch}", "--output-file=kernel.cubin", "kernel.ptx")
        except CompileError as error:
            raise CompileError(f"{ptxas} cannot assemble {unit.snapshot.name}:\n{error}") from None
        return read_objects((folder.path / "kernel.cubin").read_bytes())[0]


class _Kernels:
    """A kernel is found by its symbol, and by its C++ name unless an overload shares that."""

    def __init__(self, kernels: Sequence[KernelInfo]) -> None:
        self._written = [(cxx_names.written_name(kernel.name), kernel) for kernel in kernels]
        uses = Counter(_normalised(name) for name, _ in self._written)
        unique = {name: k for name, k in self._written if uses[_normalised(name)] == 1}
        self.by_name = {name.replace(" ", ""): kernel for name, kernel in unique.items()}
        self.by_name |= {kernel.name: kernel for kernel in kernels}
        self._by_normalised = {_normalised(name): kernel for name, kernel in unique.items()}

    def named(self, name: str) -> KernelInfo:
        bare = cxx_names.written_name(name)
        if kernel := self.by_name.get(name) or self._by_normalised.get(_normalised(bare)):
            return kernel
        stem = cxx_names.stem(bare)
        candidates = [k.name for written, k in self._written if cxx_names.stem(written) == stem]
        if not candidates:
            raise unknown("kernel", name, self.by_name)
        described = (f"{symbol}, which is {cxx_names.demangle(symbol)}" for symbol in candidates)
        raise ArgumentError(
            f"unknown kernel {name!r}: give its namespaces and template arguments, or its symbol. "
            f"The candidates are:{cxx_names.listed(described)}"
        )


def _normalised(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = pattern.sub(replacement, name)
    return name
