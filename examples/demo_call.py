"""The end of `make demo`: call the shipped GEMM, on shapes that it was not tuned for."""

import sys

import numpy as np

import kernelrig as kr

lib, dev, rng = kr.load(sys.argv[1]), kr.device(), np.random.default_rng(0)
print()
for m, n, k in [(3, 500, 300), (200, 333, 129)]:
    a, b = rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32")
    operands = dev.array(a), dev.array(b), dev.empty((m, n))  # c is not read, as beta is 0
    np.testing.assert_allclose(lib.gemm(*operands).numpy(), a @ b, atol=1e-3)
    print(f"m={m},n={n},k={k} agrees with NumPy. It ran {lib.gemm.explain(*operands)}")
