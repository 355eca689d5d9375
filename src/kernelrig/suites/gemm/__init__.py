"""Matrix multiplication: the ops, their kernels, and the readers of GEMM logs."""
