"""The end of `make demo`: call the shipped GEMM, on shapes that it was not tuned for."""

import sys

import numpy as np

import kernelrig as kr

lib, dev, rng = kr.load(sys.argv[1]), kr.device(), np.random.default_rng(0)
print()
for m, n, k in [(1, 2000, 512), (200, 333, 129)]:
    a, b = (dev.array(rng.standard_normal(shape), "bfloat16") for shape in [(m, k), (k, n)])
    c = dev.empty((m, n), "bfloat16")  # never read, as beta is 0
    product, left, right = (x.numpy().astype("float32") for x in (lib.gemm(a, b, c), a, b))
    np.testing.assert_allclose(product, left @ right, rtol=0.01, atol=0.01)
    print(f"m={m},n={n},k={k} agrees with NumPy. It ran {lib.gemm.explain(a, b, c)}")
