"""The op that benchmarks/tuning.py tunes."""

import kernelrig as kr

SIZES = {"gpu": 2048, "cpu": 512}
SPACES = {
    "gpu": {
        "BX": [16, 32],
        "BY": [4, 8, 16],
        "TM": [1, 2, 4, 8],
        "TN": [1, 2, 4, 8],
        "TK": [8, 16],
    },
    "cpu": {"BX": [8, 16], "BY": [8, 16], "TM": [1, 2, 4, 8], "TN": [1, 2, 4, 8], "TK": [16]},
}

square = ("float32", "n", "n")
op = kr.Op(
    "sgemm", "sgemm.h", args={"a": kr.In(*square), "b": kr.In(*square), "c": kr.Out(*square)}
)


def tiled(p, a, b, c, n, BX, BY, TM, TN, TK):
    p.require(n % (BX * TN) == 0, n % (BY * TM) == 0, n % TK == 0)
    p.launch("sgemm", a, b, c, n, grid=(n // (BX * TN), n // (BY * TM)), block=(BX, BY))


@op.plan(kind="gpu", **SPACES["gpu"])
def gpu(p, **names):
    tiled(p, **names)


@op.plan(kind="cpu", **SPACES["cpu"])
def cpu(p, **names):
    tiled(p, **names)


@op.reference()
def product(a, b):
    return a @ b
