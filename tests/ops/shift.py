"""An op with leading axes and an optional argument."""

import numpy as np

import kernelrig as kr

SOURCE = """
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define GLOBAL __global
#define ROW get_group_id(0)
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define ROW blockIdx.x
#endif
KERNEL add(GLOBAL const float* x, GLOBAL const float* bias, GLOBAL float* y, int pitch, int n) {
    for (int i = 0; i < n; ++i) y[ROW * n + i] = x[ROW * pitch + i] + (bias ? bias[i] : 0);
}
"""

op = kr.Op(
    "shift",
    kr.Source(text=SOURCE),
    args={
        "x": kr.In("float32", "*rows", "n", strides=("pitch", 1)),
        "bias": kr.In("float32", "n", optional=True),
        "y": kr.Out("float32", "*rows", "n"),
    },
)


@op.plan(lambda bias, USES_BIAS: (bias is not None) == USES_BIAS, USES_BIAS=[False, True])
def by_row(p, x, bias, y, rows, n, pitch, USES_BIAS):
    assert (bias is not None) == USES_BIAS
    p.launch("add", x, bias, y, pitch, n, grid=rows, block=1)


@op.inputs()
def inputs(n):
    return {"bias": np.arange(n)}


@op.reference()
@op.baseline()
def expected(x, bias):
    assert x.ndim == 2
    return x if bias is None else x + bias


@op.flops()
def flops(rows, n, bias):
    return 0 if bias is None else rows * n
