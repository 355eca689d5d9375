"""Write a results file and a bundle with the features of format 2 that need CUDA.

    cd tests/formats/samples && python - format2_cuda < ../make_format2_cuda_sample.py

It needs an sm_90 device, nvcc, Triton and torch. It is read from stdin so that no path gets into
the samples. Released samples are never rewritten.
"""

import contextlib
import linecache
import sqlite3
import sys
import tempfile
from pathlib import Path

import kernelrig as kr

LAUNCHER = """
__global__ void add_one(const float* x, float* y, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] + 1;
}
cudaError_t launch_add_one(const float* x, float* y, int count, cudaStream_t stream) {
    add_one<<<(count + 127) / 128, 128, 0, stream>>>(x, y, count);
    return cudaGetLastError();
}
"""
KERNELS = """
#include <cooperative_groups.h>
extern "C" __global__ void add_two(const float* x, float* reversed, float* y, int count) {
    const int first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    for (int i = first; i < count; i += step) reversed[count - 1 - i] = x[i];
    cooperative_groups::this_grid().sync();
    for (int i = first; i < count; i += step) y[i] = reversed[count - 1 - i] + 2;
}
struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void
add_four(const __grid_constant__ Map unused, const float* x, float* y, int count) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] + 4;
}
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def add_to_tiles(x, y, m, n, AMOUNT: tl.constexpr, TILE: tl.constexpr):
    if not isinstance(x, tl.tensor_descriptor):
        x = tl.make_tensor_descriptor(x, [m, n], [n, 1], [TILE, TILE])
        y = tl.make_tensor_descriptor(y, [m, n], [n, 1], [TILE, TILE])
    at = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    y.store(at, x.load(at) + AMOUNT)
"""


def defined_in(text, filename):
    """Triton reads a function's source through `linecache`, which does not have stdin."""
    linecache.cache[filename] = (0, None, text.splitlines(keepends=True), filename)
    names = {"__name__": "__main__"}
    exec(compile(text, filename, "exec"), names)
    return names


add_to_tiles = defined_in(TRITON, "<sample>")["add_to_tiles"]
add31 = kr.Op(
    "add31",
    kr.Source(text=KERNELS),
    args={"x": kr.In("float32", "m", "n"), "y": kr.Out("float32", "m", "n")},
)
add31.reference()(lambda x: x + 31)
add31.baseline(on="torch")(lambda x: x + 31)  # clearly faster, which the bundle records


@add31.plan(backends=["cuda"], TILE=[64])
def in_five_steps(p, x, y, m, n, TILE):
    """Each step adds another power of two, so a wrong sum shows which one failed."""
    p.require(m > 0, n > 0, n % 4 == 0, y.aligned(16))
    a, b, c = (p.scratch("float32", m, n) for _ in range(3))
    launcher = p.kernel("launch_add_one", source=kr.Source(text=LAUNCHER, compiler="nvcc"))
    p.call(launcher, x, a, x.size, p.stream)
    p.launch("add_two", a, b, c, x.size, grid=p.device.compute_units, block=128, cooperative=True)
    rows = p.tensor_map(c, box=(kr.minimum(m, TILE), 4))
    p.launch("add_four", rows, c, a, x.size, grid=kr.cdiv(x.size, 128), block=128, pdl=True)
    tiles = kr.cdiv(m, TILE), kr.cdiv(n, TILE)
    maps = [p.tensor_map(each, box=(TILE, TILE)) for each in (a, b)]
    p.launch(add_to_tiles, *maps, m, n, AMOUNT=8, grid=tiles, num_ctas=2)  # in clusters
    p.launch(add_to_tiles, b, y, m, n, AMOUNT=16, grid=tiles)  # with scratch for its descriptors


prefix = sys.argv[1]
results, bundle = Path(f"{prefix}.db"), Path(f"{prefix}.krig")
(problem,) = kr.tune.tune(add31, {"m": 100, "n": 256}, results=results).problems
assert problem.best, [each.detail for each in problem.candidates]
kr.ship.ship(results, bundle)
with contextlib.closing(sqlite3.connect(results)) as db:
    db.execute("VACUUM")
for folder in (Path.cwd(), Path.home(), sys.prefix, tempfile.gettempdir()):
    for file in (results, bundle):
        assert f"{folder}/".encode() not in file.read_bytes(), f"{file} mentions {folder}"
