"""The GEMM calls in the logs of cuBLASLt, hipBLASLt, rocBLAS and PyTorch."""

from kernelrig.suites.gemm.workload.contents import BlasProblem, FusedProblem, SkippedLine, Workload
from kernelrig.suites.gemm.workload.reader import read_workload

__all__ = ["BlasProblem", "FusedProblem", "SkippedLine", "Workload", "read_workload"]
