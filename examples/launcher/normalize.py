"""A program's own launcher as a plan: `kernelrig tune normalize.py --shape n=1000000`."""

import numpy as np

import kernelrig as kr

op = kr.Op(
    "normalize",
    source=kr.Source("normalize.cu", compiler="nvcc"),
    args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")},
)


@op.plan(BLOCK=[128, 256, 1024], WAVES=[1, 4])
def as_written(p, x, y, n, BLOCK, WAVES):
    p.call("normalize", x, y, p.scratch("float64", 1), n, BLOCK, WAVES * p.device.compute_units)


@op.reference()
def expected(x):
    return x / np.linalg.norm(x.astype(np.float64))
