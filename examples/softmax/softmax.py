"""Softmax over each row of a matrix."""

import numpy as np

import kernelrig as kr

op = kr.Op(
    "softmax",
    source={"cuda": "softmax.cu", "hip": "softmax.cu", "opencl": "softmax.cl"},
    args={"x": kr.In("float32", "rows", "columns"), "y": kr.Out("float32", "rows", "columns")},
)


@op.plan(BLOCK=[32, 128, 512])
def row_per_block(p, x, y, rows, columns, BLOCK):
    p.launch("softmax", x, y, columns, grid=rows, block=BLOCK)


@op.reference()
def expected(x):
    powers = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
