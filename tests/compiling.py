"""Compiling for a GPU that need not be present."""

import toolchains

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit, macros


def build(source, *kernels, arch, **defines):
    """The binary of a Source or its text, with all its kernels if none is named."""
    toolchains.require(arch)
    taken = snapshot.take(kr.Source(text=source) if isinstance(source, str) else source)
    backend = targets.backend_of(arch)
    return cache.build(Unit(taken, macros(defines, taken), kernels, backend, arch, not kernels))
