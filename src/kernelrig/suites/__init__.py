"""Built-in ops, written with the public API alone."""

from kernelrig.suites.gemm.workload import read_workload

__all__ = ["read_workload"]
