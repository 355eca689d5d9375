"""The host's cost of one launch, and of one dispatched call, against a C loop over cuLaunchKernel.

    python benchmarks/launch.py

Three tensors and an int. As in a program, each call has other tensors than the one before, unless
its row says otherwise. Batches are short enough that the queue never fills, and the contenders take
turns. Needs a CUDA device, gcc, torch, CuPy, cuda.core and Triton.
"""

import ctypes
import random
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

BATCH, ROUNDS, N, MOST_ROWS = 400, 150, 1024, 8192

ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
"""
C_LOOP = """
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   void*, void**, void**);
int loop(void* function, void** pointers, int n, int count) {
    int status = 0;
    for (; count--; pointers += 3) {
        void* args[] = {pointers, pointers + 1, pointers + 2, &n};
        status |= cuLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, 0, args, 0);
    }
    return status;
}
"""


@triton.jit
def triton_add(a, b, c, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(c + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


def in_cuda(p, a, b, c, n):
    p.launch("add", a, b, c, n, grid=kr.cdiv(n, 256), block=256)


def in_triton(p, a, b, c, n):
    p.launch(triton_add, a, b, c, n, grid=kr.cdiv(n, 256), num_warps=4)


def shipped(folder, plan, source=None):
    vector = kr.In("float32", "n")
    op = kr.Op("add", source, args={"a": vector, "b": vector, "c": kr.Out("float32", "n")})
    op.plan()(plan)
    op.reference()(lambda a, b: a + b)
    results = folder / f"{plan.__name__}.db"
    kr.tune.tune(op, {"n": N}, results=results)
    return kr.load(kr.ship.ship(results, results.with_suffix(".krig")).files[0]).add


def c_loop_over(function, triples, folder):
    command = ["gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "loop.so"]
    subprocess.run(command, input=C_LOOP, text=True, check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    loop, addresses = ctypes.CDLL(str(folder / "loop.so")).loop, [*map(addresses_of, triples)]
    pointers = (ctypes.c_void_p * (3 * BATCH))(*(word for three in addresses for word in three))

    def c_loop():
        assert loop(ctypes.c_void_p(function), pointers, N, BATCH) == 0

    return c_loop


def addresses_of(tensors):
    return [tensor.data_ptr() for tensor in tensors]


def ours(kernel, add, add_in_triton, triples):
    same, cupys = triples[:1] * BATCH, [tuple(map(cupy.from_dlpack, each)) for each in triples]
    bound = kernel.bind(*triples[0], N, grid=4, block=256)

    def prebound():
        for _ in same:
            bound()

    def checked(calls):
        for a, b, c in calls:
            kernel(a, b, c, N, grid=4, block=256)

    def dispatched(op):
        for a, b, c in triples:
            op(a, b, out=c)

    return {
        "kernelrig, bound to one set of tensors": prebound,
        "kernelrig, checked, the same tensors": lambda: checked(same),
        "kernelrig, checked": lambda: checked(triples),
        "kernelrig, dispatched with `out=`": lambda: dispatched(add),
        "kernelrig, the same for a Triton kernel": lambda: dispatched(add_in_triton),
        "kernelrig, checked, CuPy arrays": lambda: checked(cupys),
    }


def peers(triples):
    raw, n, device = cupy.RawKernel(ADD, "add"), np.int32(N), core.Device()
    device.set_current()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    theirs = core.Program(ADD, "c++", options).compile("cubin").get_kernel("add")
    stream, config = device.default_stream, core.LaunchConfig(grid=4, block=256)
    addresses = [*map(addresses_of, triples)]
    cupys = [tuple(map(cupy.from_dlpack, each)) for each in triples]

    def with_core():
        for a, b, c in addresses:
            core.launch(stream, config, theirs, a, b, c, n)

    def with_cupy():
        for a, b, c in cupys:
            raw((4,), (256,), (a, b, c, n))

    def with_torch():
        for a, b, c in triples:
            torch.add(a, b, out=c)

    def with_triton():
        for a, b, c in triples:
            triton_add[(4,)](a, b, c, N)

    return {
        "cuda.core, raw pointers": with_core,
        "CuPy `RawKernel`": with_cupy,
        "`torch.add(out=)`": with_torch,
        "Triton": with_triton,
    }


def allocating(add):
    """The drawn sizes are others in each round."""
    whole, generator = torch.rand(MOST_ROWS, device="cuda"), random.Random(0)
    fixed = [whole[: MOST_ROWS // 2] for _ in range(BATCH)]
    every_size = [whole[:rows] for rows in range(1, MOST_ROWS + 1)]
    draws = iter([generator.choices(every_size, k=BATCH) for _ in range(ROUNDS)])
    assert torch.equal(add(every_size[99], every_size[99]), 2 * whole[:100])

    def with_torch():
        for x in fixed:
            torch.neg(x)

    def dispatched(inputs):
        for x in inputs:
            add(x, x)

    return {
        "`torch.neg`": with_torch,
        "kernelrig, one size": lambda: dispatched(fixed),
        f"kernelrig, sizes drawn from 1..{MOST_ROWS}": lambda: dispatched(next(draws)),
    }


def report(named, against):
    times = {name: [] for name in named}
    for _ in range(ROUNDS):
        for name, batch in named.items():
            start = time.perf_counter()
            batch()
            times[name].append((time.perf_counter() - start) / BATCH * 1e6)
            torch.cuda.synchronize()
    medians = {name: statistics.median(each) for name, each in times.items()}
    floor = next(iter(medians.values()))
    print(f"\n| Call | µs | Against {against} |\n|---|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / floor:.3f}x |")


def main():
    triples = [tuple(torch.rand(N, device="cuda") for _ in range(3)) for _ in range(BATCH)]
    kernel = kr.compile(kr.Source(text=ADD), device="cuda")["add"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        add, add_in_triton = (
            shipped(folder, in_cuda, kr.Source(text=ADD)),
            shipped(folder, in_triton),
        )
        c_loop = c_loop_over(kernel._function.handle, triples, folder)
    named = {"C loop over `cuLaunchKernel`": c_loop}
    named |= ours(kernel, add, add_in_triton, triples) | peers(triples)
    for name, batch in named.items():
        a, b, c = triples[0]
        c.zero_()
        batch()
        torch.cuda.synchronize()
        assert torch.equal(c, a + b), name
    print(torch.cuda.get_device_name())
    report(named, "C")
    report(allocating(add), "torch, each allocating its output")


if __name__ == "__main__":
    main()
