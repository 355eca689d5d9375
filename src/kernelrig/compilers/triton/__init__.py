"""Triton as a compiler: one specialisation of a `@triton.jit` function becomes a plain binary.

It needs no GPU and no torch. Importing this package does not import Triton.
"""

from kernelrig.compilers.triton.driver import build, version

__all__ = ["build", "version"]
