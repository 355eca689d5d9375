"""Write a results file and a bundle with the features of format 2 that every back end has.

    cd tests/formats/samples && python - PREFIX < ../make_format2_sample.py

It is read from stdin so that no path gets into the samples. Released samples are never rewritten.
With Intel's OpenCL runtime, set CL_CONFIG_CPU_TARGET_ARCH=core-avx2: more CPUs can load that.
"""

import contextlib
import sqlite3
import sys

import kernelrig as kr

SOURCE = """
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define INDEX get_global_id(0)
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#endif
KERNEL void shift(GLOBAL const float* x, GLOBAL const float* bias, long step, GLOBAL int* y,
                  int count, int n, float factor) {
    const int i = INDEX;
    if (i >= count) return;
    const float added = bias ? bias[i % n * (step ? step : 1)] : 0;
    union { float value; int bits; } result = {FORMULA + added};
    y[i] = result.bits;
}
"""


def shift_op(formula):
    """It is wrong in place and for a stride of 0, and one formula for a negative gain.

    So those probes are on record.
    """
    op = kr.Op(
        "shift",
        kr.Source(text=SOURCE.replace("FORMULA", formula)),
        args={
            "x": kr.In("float32", "*rows", "n"),
            "bias": kr.In("float32", "n", strides="any", optional=True),
            "gain": kr.Scalar("float32", default=2.0),
            "y": kr.Out("float32", "*rows", "n"),
        },
    )
    op.reference()(lambda x, bias, gain, n: gain / n * x + (0 if bias is None else bias))

    @op.plan(BLOCK=[64])
    def flat(p, x, bias, gain, y, n, BLOCK):
        p.require(n > 0)
        p.fill(y, 0)
        step, grid = 0 if bias is None else bias.strides[0], kr.cdiv(x.size, BLOCK)
        p.launch(
            "shift", x, bias, step, y.view("int32"), x.size, n, gain / n, grid=grid, block=BLOCK
        )

    @op.candidate(on="numpy")
    def by_numpy(x, bias, gain, n):
        return gain / n * x + (0 if bias is None else bias)

    return op


prefix = sys.argv[1]
results = f"{prefix}.db"
outdated = {"rows": 3, "n": 8, "bias": None}
kr.tune.tune(shift_op("(x[i] + x[i]) * (factor / 2)"), outdated, results=results)
kr.tune.tune(shift_op("x[i] * fabs(factor)"), {"rows": range(1, 5), "n": 8}, results=results)
kr.ship.ship(results, f"{prefix}.krig")
with contextlib.closing(sqlite3.connect(results)) as db:
    db.execute("VACUUM")
