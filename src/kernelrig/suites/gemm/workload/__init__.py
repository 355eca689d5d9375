"""The GEMM calls in the logs of hipBLASLt, rocBLAS and PyTorch's TunableOp."""

from kernelrig.suites.gemm.workload.reader import BlasProblem, SkippedLine, Workload, read_workload

__all__ = ["BlasProblem", "SkippedLine", "Workload", "read_workload"]
