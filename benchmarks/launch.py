"""The host's cost of one launch, and of one dispatched call, against a C loop over cuLaunchKernel.

    python benchmarks/launch.py

Three tensors and an int. Batches are short enough that the queue never fills, and the contenders
take turns. Needs a CUDA device, gcc, torch, CuPy, cuda.core and Triton.
"""

import ctypes
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np
import torch
import triton
import triton.language as tl
from cuda import core

import kernelrig as kr

BATCH, ROUNDS, N = 400, 150, 1024

ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
"""
C_LOOP = """
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   void*, void**, void**);
int loop(void* function, void* a, void* b, void* c, int n, int count) {
    void* args[] = {&a, &b, &c, &n};
    int status = 0;
    while (count--) status |= cuLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, 0, args, 0);
    return status;
}
"""


@triton.jit
def triton_add(a, b, c, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(c + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


def shipped_add(folder):
    vector = kr.In("float32", "n")
    args = {"a": vector, "b": vector, "c": kr.Out("float32", "n")}
    op = kr.Op("add", kr.Source(text=ADD), args=args)
    op.plan()(lambda p, a, b, c, n: p.launch("add", a, b, c, n, grid=kr.cdiv(n, 256), block=256))
    op.reference()(lambda a, b: a + b)
    kr.tune.tune(op, {"n": N}, results=folder / "add.db")
    return kr.load(kr.ship.ship(folder / "add.db", folder / "add.krig").files[0])


def contenders(folder):
    a, b, c = (torch.rand(N, device="cuda") for _ in range(3))
    x, y, z = map(cupy.from_dlpack, (a, b, c))
    pointers = [tensor.data_ptr() for tensor in (a, b, c)]
    kernel = kr.compile(kr.Source(text=ADD), device="cuda")["add"]
    bound, lib = kernel.bind(a, b, c, N, grid=4, block=256), shipped_add(folder)

    command = ["gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "loop.so"]
    subprocess.run(command, input=C_LOOP, text=True, check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    loop = ctypes.CDLL(str(folder / "loop.so")).loop
    words = [ctypes.c_void_p(word) for word in (kernel._function.handle, *pointers)]

    raw, n = cupy.RawKernel(ADD, "add"), np.int32(N)
    device = core.Device()
    device.set_current()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    theirs = core.Program(ADD, "c++", options).compile("cubin").get_kernel("add")
    stream, config = device.default_stream, core.LaunchConfig(grid=4, block=256)
    p, q, r = pointers
    views = [(a[:], b[:], c[:]) for _ in range(BATCH)]

    def c_loop(calls):
        assert loop(*words, N, len(calls)) == 0

    def checked(calls):
        for _ in calls:
            kernel(a, b, c, N, grid=4, block=256)

    def checked_new(calls):
        for u, v, w in views[: len(calls)]:
            kernel(u, v, w, N, grid=4, block=256)

    def prebound(calls):
        for _ in calls:
            bound()

    def dispatched(calls):
        for _ in calls:
            lib.add(a, b, out=c)

    def checked_cupy(calls):
        for _ in calls:
            kernel(x, y, z, N, grid=4, block=256)

    def with_core(calls):
        for _ in calls:
            core.launch(stream, config, theirs, p, q, r, n)

    def with_cupy(calls):
        for _ in calls:
            raw((4,), (256,), (x, y, z, n))

    def with_torch(calls):
        for _ in calls:
            torch.add(a, b, out=c)

    def with_triton(calls):
        for _ in calls:
            triton_add[(4,)](a, b, c, N)

    named = {
        "C loop over `cuLaunchKernel`": c_loop,
        "kernelrig, bound": prebound,
        "kernelrig, checked": checked,
        "kernelrig, checked, other tensors each call": checked_new,
        "kernelrig, dispatched with `out=`": dispatched,
        "kernelrig, checked, CuPy arrays": checked_cupy,
        "cuda.core, raw pointers": with_core,
        "CuPy `RawKernel`": with_cupy,
        "`torch.add(out=)`": with_torch,
        "Triton": with_triton,
    }
    for name, batch in named.items():
        c.zero_()
        batch(range(2))
        torch.cuda.synchronize()
        assert torch.equal(c, a + b), name
    return named


def main():
    with tempfile.TemporaryDirectory() as folder:
        named = contenders(Path(folder))
    times, calls = {name: [] for name in named}, [None] * BATCH
    for _ in range(ROUNDS):
        for name, batch in named.items():
            start = time.perf_counter()
            batch(calls)
            times[name].append((time.perf_counter() - start) / BATCH * 1e6)
            torch.cuda.synchronize()
    medians = {name: statistics.median(each) for name, each in times.items()}
    floor = next(iter(medians.values()))
    print(f"{torch.cuda.get_device_name()}\n\n| Call | µs | Against C |\n|---|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / floor:.3f}x |")


if __name__ == "__main__":
    main()
