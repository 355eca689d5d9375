"""The compilers, by name. They are peers: a back end may have several, and has one default."""

import importlib
from typing import Protocol, cast

from kernelrig.abi.signature import Binary
from kernelrig.compilers.unit import Unit

_DEFAULTS = {"cuda": "nvrtc", "hip": "hiprtc", "opencl": "opencl"}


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
    return default_name(unit.backend) if unit.snapshot.prebuilt is None else "prebuilt"
