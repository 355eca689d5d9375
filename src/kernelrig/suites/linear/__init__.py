"""Linear layers: ops that run on the kernels of `gemm`, and their use in a torch model."""
