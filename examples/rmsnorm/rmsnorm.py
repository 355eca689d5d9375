"""RMSNorm, with a static hidden size and a row count that each call brings."""

import numpy as np

import kernelrig as kr

op = kr.Op(
    "rmsnorm",
    source="rmsnorm.cu",
    args={
        "x": kr.In("T", "rows", "H"),
        "weight": kr.In("T", "H"),
        "epsilon": kr.Scalar("float32", default=1e-6),
        "y": kr.Out("T", "rows", "H"),
    },
    static={"T": ["bfloat16", "float32"], "H": int},
)


@op.plan(lambda BLOCK, H: kr.cdiv(H, BLOCK) <= 64, BLOCK=[128, 256, 512, 1024])
def row_per_block(p, x, weight, y, epsilon, rows, BLOCK):
    p.launch("rmsnorm", x, weight, y, epsilon, grid=rows, block=BLOCK)


@op.reference()
def expected(x, weight, epsilon):
    x = x.astype(np.float32)
    return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + epsilon) * weight.astype(np.float32)
