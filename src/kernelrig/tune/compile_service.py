"""What a compiling worker does."""

import os

from kernelrig.abi.signature import Binary
from kernelrig.compilers import cache
from kernelrig.compilers.unit import Unit


class CompileService:
    def __init__(self) -> None:
        os.nice(10)  # the worker that feeds the device comes first

    def build(self, unit: Unit) -> Binary:
        return cache.build(unit)
