"""A matrix product in Triton, tuned over the list in its own `@triton.autotune`.

kernelrig check matmul.py --compile-only --arch sm_90
kernelrig tune matmul.py --shape m=1024,n=4096,k=4096 --results runs.db
kernelrig ship runs.db -o matmul.krig
"""

from matmul_kernel import matmul

import kernelrig as kr

op = kr.Op(
    "matmul",
    args={
        "a": kr.In("float16", "m", "k"),
        "b": kr.In("float16", "k", "n"),
        "c": kr.Out("float16", "m", "n"),
    },
)


# The tunables that a launch leaves out (BM, BN, BK, num_warps, num_stages) are passed by name.
def launch(p, a, b, c, BM, BN):
    (m, k), n = a.shape, b.shape[1]
    p.require(a.size < 2**31, b.size < 2**31, c.size < 2**31)  # the kernel's offsets have 32 bits
    p.launch(matmul, a, b, c, m, n, k, grid=kr.cdiv(m, BM) * kr.cdiv(n, BN))


@op.plan(kr.configs(matmul), backends=["cuda", "hip"])
def aligned(p, a, b, c, n, k, BM, BN):
    # Triton is told what these guards prove, and so it can load 16 bytes at a time.
    p.require(a.aligned(16), b.aligned(16), c.aligned(16), n % 16 == 0, k % 16 == 0)
    launch(p, a, b, c, BM, BN)


@op.plan(BM=[64], BN=[64], BK=[32], backends=["cuda", "hip"])
def anywhere(p, a, b, c, BM, BN):
    launch(p, a, b, c, BM, BN)


@op.reference(on="torch")
def expected_on_the_gpu(a, b):
    return a.float() @ b.float()


@op.reference()
def expected(a, b):
    return a.astype("float32") @ b.astype("float32")


@op.flops()
def flops(m, n, k):
    return 2 * m * n * k
