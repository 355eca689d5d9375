"""A histogram of bytes, with atomics. Zeroing the counts is a step, so it is timed and shipped."""

import numpy as np

import kernelrig as kr

op = kr.Op(
    "histogram",
    source={"cuda": "histogram.cu", "hip": "histogram.cu", "opencl": "histogram.cl"},
    args={"values": kr.In("uint8", "n"), "counts": kr.Out("uint32", 256)},
)


@op.plan(BLOCK=[128, 512], ITEMS=[4, 16, 64])
def privatised(p, values, counts, n, BLOCK, ITEMS):
    p.fill(counts, 0)
    p.launch("histogram", values, counts, n, grid=kr.cdiv(n, BLOCK * ITEMS), block=BLOCK)


@op.reference()
def expected(values):
    return np.bincount(values, minlength=256)
