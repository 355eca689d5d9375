"""The example's op, with a plan whose guards give all the hints that Triton's launcher finds."""

import sys
from pathlib import Path

import kernelrig as kr

sys.path.append(str(Path(__file__).parents[1] / "examples/triton_matmul"))
from matmul import aligned, matmul, op


@op.plan(kr.configs(matmul))
def specialised(p, a, b, c, m, n, k, BM, BN):
    p.require(m % 16 == 0)
    aligned(p, a, b, c, n, k, BM, BN)
