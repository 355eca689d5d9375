"""What runs inside a compiling worker."""

import os

from kernelrig.abi.signature import Binary
from kernelrig.compilers import cache, registry
from kernelrig.compilers.unit import Unit


class CompileService:
    def __init__(self) -> None:
        os.nice(10)  # the worker that feeds the device comes first

    def version(self, compiler: str, arch: str) -> str:
        return registry.named(compiler).version(arch)

    def build(self, unit: Unit) -> Binary:
        return cache.build(unit)
