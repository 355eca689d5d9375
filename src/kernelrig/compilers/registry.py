"""The compilers, by name. They are peers: a back end may have several, and has one default."""

import importlib
from typing import Protocol, cast

from kernelrig.abi.signature import Binary
from kernelrig.compilers.source import COMPILERS
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError

_DEFAULTS = {"cuda": "nvrtc", "hip": "hiprtc", "opencl": "opencl"}
_USUAL_TIMEOUT_S = 120.0
_TIMEOUTS_S = {"nvcc": 1800.0}  # one CUTLASS kernel takes minutes


class Compiler(Protocol):
    """What the module of each compiler provides."""

    def version(self, arch: str) -> str:
        """Text that changes whenever the same unit could compile to another binary."""

    def build(self, unit: Unit) -> Binary: ...


def named(name: str) -> Compiler:
    return cast(Compiler, importlib.import_module(f"{__package__}.{name}"))


def default_name(backend: str) -> str:
    return _DEFAULTS[backend]


def name_for(unit: Unit) -> str:
    snapshot = unit.snapshot
    if snapshot.prebuilt is not None:
        return "prebuilt"
    if snapshot.compiler and COMPILERS.get(snapshot.compiler, unit.backend) != unit.backend:
        raise ArgumentError(
            f"{snapshot.name}: {snapshot.compiler} compiles for {COMPILERS[snapshot.compiler]}, "
            f"not for {unit.backend}: give each back end its own source, as in "
            f'source={{"cuda": ..., "hip": ...}}, or choose another device'
        )
    return snapshot.compiler or default_name(unit.backend)


def version_for(unit: Unit) -> str:
    name = name_for(unit)
    return f"{name}: {named(name).version(unit.arch)}"


def timeout_s(unit: Unit) -> float:
    """How long a compile may take at the least, whatever the limit on running a candidate."""
    return _TIMEOUTS_S.get(name_for(unit), _USUAL_TIMEOUT_S)
