"""Write the samples of format 1, with kernelrig 0.1 installed, for the best device.

    cd tests/formats/samples && python - PREFIX < ../make_format1_samples.py

It is read from stdin so that no path gets into the samples. Released samples are never rewritten.
"""

import contextlib
import math
import sqlite3
import sys

import numpy as np

import kernelrig as kr

OPENCL = """
typedef struct { int count, columns; float gain; } Job;
__kernel void weigh(__global const float* staged, __global const float* w, __global float* y,
                    Job job) {
    const int i = get_global_id(0);
    if (i < job.count) y[i] = i < MOST ? job.gain * w[i % job.columns % 4] * staged[i] : 0;
}
"""
CUDA = r"""
struct alignas(64) TensorMap { unsigned long long opaque[16]; };
struct Job { float* y; int count, columns; float gain; };
__constant__ float weights[4];

extern "C" __global__ void stage(const __grid_constant__ TensorMap x, float* staged, int m, int n) {
    __shared__ alignas(128) float tile[8][32];
    __shared__ alignas(8) unsigned long long barrier;
    const unsigned arrived = __cvta_generic_to_shared(&barrier);
    const int column = 32 * blockIdx.x, row = 8 * blockIdx.y;
    if (threadIdx.x + threadIdx.y == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(arrived));
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" :: "r"(arrived));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];"
                     :: "r"((unsigned)__cvta_generic_to_shared(tile)), "l"(&x), "r"(column),
                        "r"(row), "r"(arrived) : "memory");
    }
    __syncthreads();
    for (unsigned done = 0, tries = 0; !done && tries < 1000; ++tries)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(arrived) : "memory");
    if (row + threadIdx.y < m && column + threadIdx.x < n)
        staged[(row + threadIdx.y) * n + column + threadIdx.x] = tile[threadIdx.y][threadIdx.x];
}

extern "C" __global__ void weigh(const float* staged, Job job) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < job.count)
        job.y[i] = i < MOST ? job.gain * weights[i % job.columns % 4] * staged[i] : 0;
}
"""
CLAMP = """
#ifdef __OPENCL_VERSION__
__kernel void bound(__global const float* x, __global float* y, float low, float high) {
#else
extern "C" __global__ void bound(const float* x, float* y, float low, float high) {
#endif
    y[0] = (NEGATE ? -1 : 1) * fmin(fmax(x[0], low), high);
}
"""
FAULTY, SOUND = 400_000, 1 << 30  # elements, from which on the kernel writes zeros
FIELDS = [("count", "int32"), ("columns", "int32"), ("gain", "float32")]

weigh = kr.Op(
    "weigh",
    {"cuda": kr.Source(text=CUDA), "opencl": kr.Source(text=OPENCL)},
    args={
        "x": kr.In("float32", "m", "n"),
        "w": kr.In("float32", 4),
        "gain": kr.Scalar("float32", default=2.0),
        "y": kr.Out("float32", "m", "n"),
    },
)
weigh.reference()(lambda x, w, gain, n: gain * np.resize(w, n) * x)


@weigh.plan(backends=["cuda"], MOST=[FAULTY, SOUND])
def tiled(p, x, w, gain, y, m, n):
    staged, tiles = p.scratch("float32", m, n), (kr.cdiv(n, 32), kr.cdiv(m, 8))
    p.copy(p.symbol("weights"), w)
    p.fill(staged, 0)
    p.launch("stage", p.tensor_map(x, box=(8, 32)), staged, m, n, grid=tiles, block=(32, 8))
    layout = np.dtype([("y", "uint64"), *FIELDS], align=True)
    job = p.struct(layout, y=y, count=m * n, columns=n, gain=gain)
    p.launch("weigh", staged, job, grid=kr.cdiv(m * n, 64), block=64)


@weigh.plan(backends=["opencl"], MOST=[FAULTY, SOUND])
def copied(p, x, w, gain, y, m, n):
    staged = p.scratch("float32", m, n)
    p.fill(staged, 0)
    p.copy(staged, x)
    job = p.struct(np.dtype(FIELDS), count=m * n, columns=n, gain=gain)
    p.launch("weigh", staged, w, y, job, grid=kr.cdiv(m * n, 64), block=64)


# Booleans and infinities, which format 1 could write but its own reader could not read.
clamp = kr.Op(
    "clamp",
    kr.Source(text=CLAMP),
    static={"NEGATE": [False, True]},
    args={
        "x": kr.In("float32", 1),
        "low": kr.Scalar("float32", default=-math.inf),
        "high": kr.Scalar("float32", default=0.5),
        "y": kr.Out("float32", 1),
    },
)
clamp.reference()(lambda x, low, high, NEGATE: (-1 if NEGATE else 1) * x.clip(low, high))


@clamp.plan(UNUSED=[True, False])
def single(p, x, y, low, high):
    p.launch("bound", x, y, low, high, grid=1, block=1)


prefix = sys.argv[1]
results, values = f"{prefix}.db", f"{prefix}_values.db"
small, large = {"m": 16, "n": 64}, {"m": 1024, "n": 512}
kr.tune.tune(weigh, small, config={"MOST": FAULTY}, results=results)
kr.tune.tune(weigh, large, results=results)
kr.tune.tune(weigh, large, config={"MOST": SOUND}, results=results)  # the fault stays on record
kr.ship.ship(results, f"{prefix}.krig")
shapes = [{}, {"NEGATE": True, "high": math.inf}, {"low": -0.25}]
kr.tune.tune(clamp, shapes, results=values)
for path in (results, values):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")
