"""Tuning and calling one Triton GEMM with kernelrig, and with Triton itself.

    python benchmarks/triton_gemm.py

Both tuners get the same kernel and its 64 configurations, at four sizes. Each runs in a new process
with empty caches, and its start counts. Only kernelrig validates. Then the winners are timed cold,
in turns. Needs a CUDA device, torch and Triton.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import triton
from triton_gemm_op import matmul, op
from tuning import run_cold
from turns import in_turns

import kernelrig as kr

OP_FILE = Path(__file__).with_name("triton_gemm_op.py")
ROWS, SIDE = (4096, 1024, 256, 64), 4096
ROUNDS, BATCH = 16, 300
IN_CUDA = """
#include <cuda_fp16.h>
extern "C" __global__ void
row(const half* a, const half* b, half* c, int m, int n, int k, void*, void*) {
    float total = 0;
    for (int i = 0; i < k; ++i)
        total += float(a[blockIdx.x * k + i]) * float(b[i * n + threadIdx.x]);
    c[blockIdx.x * n + threadIdx.x] = total;
}
"""


def operands(m, side=SIDE):
    shapes = (m, side), (side, side), (m, side)
    return [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes]


def launcher(kernel, config):
    """Triton's own, for the autotuner or for the bare function."""

    def call(a, b, out):
        (m, k), n = a.shape, b.shape[1]
        kernel[lambda c: (-(-m // c["BM"]) * -(-n // c["BN"]),)](a, b, out, m, n, k, **config)

    return call


def autotune():
    """What the peer's process runs."""
    winners = []
    for m in ROWS:
        launcher(matmul, {})(*operands(m))
        winners.append(matmul.best_config.all_kwargs())
    torch.cuda.synchronize()
    print(json.dumps(winners))


def tune(results):
    shapes = [f"--shape=m={m},n={SIDE},k={SIDE}" for m in ROWS]
    command = ["-m", "kernelrig", "tune", OP_FILE, "--plan=specialised", *shapes, "--json"]
    seconds, document = run_cold(*command, "--results", results)
    candidates = [each for problem in document["problems"] for each in problem["candidates"]]
    valid = sum(each["status"] == "ok" for each in candidates)
    return seconds, valid, [problem["best"]["config"] for problem in document["problems"]]


def shipped(results):
    return kr.load(kr.ship.ship(results, results.with_suffix(".krig")).files[0]).matmul


def shipped_from_cuda(results):
    """An op whose kernel is not Triton's, and has the same parameters."""
    sizes = {"a": ("m", "k"), "b": ("k", "n")}
    args = {name: kr.In("float16", *shape) for name, shape in sizes.items()}
    other = kr.Op("matmul", kr.Source(text=IN_CUDA), args=args | {"c": kr.Out("float16", "m", "n")})

    @other.plan()
    def rows(p, a, b, c, m, n, k):
        p.launch("row", a, b, c, m, n, k, None, None, grid=m, block=n)

    other.reference()(lambda a, b: a.astype("float32") @ b.astype("float32"))
    kr.tune.tune(other, {"m": 16, "n": 16, "k": 16}, results=results)
    return shipped(results)


def cold_us(calls, a, b, c):
    return in_turns(lambda call: kr.bench(call, a, b, out=c).time_us, calls, ROUNDS)


def host_us(calls, a, b, c):
    def measure(call):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BATCH):
            call(a, b, out=c)
        return (time.perf_counter() - start) / BATCH * 1e6

    return in_turns(measure, calls, 10 * ROUNDS)


def spelled(config):
    return "{BM}x{BN}x{BK}, {num_warps} warps, {num_stages} stages".format(**config)


def main(folder):
    seconds, valid, ours = tune(folder / "triton.db")
    peer_seconds, theirs = run_cold(__file__, "--peer")
    print(f"On {kr.device('cuda').info.name}, with Triton {triton.__version__}\n")
    print(f"kernelrig tune: {seconds:.1f} s, with {valid} candidates found valid")
    print(f"@triton.autotune: {peer_seconds:.1f} s, or {peer_seconds / seconds:.1f}x that\n")

    lib = shipped(folder / "triton.db")
    print(
        "| m | Winner | Shipped, µs | Over Triton's launcher | Triton's winner | Over that |",
        end="",
    )
    print(" No guard on m |\n|---:|---|---:|---:|---|---:|---:|")
    for m, our, their in zip(ROWS, ours, theirs, strict=True):
        calls = [
            lib,
            launcher(matmul.fn, our),
            launcher(matmul.fn, their),
            op.build("aligned", our),
        ]
        time_us, same_us, their_us, unguarded_us = cold_us(calls, *operands(m))
        print(
            f"| {m} | {spelled(our)} | {time_us:.1f} | {time_us / same_us:.3f} "
            f"| {spelled(their)} | {time_us / their_us:.3f} | {unguarded_us / time_us:.3f} |"
        )

    calls = [lib, shipped_from_cuda(folder / "cuda.db"), launcher(matmul.fn, ours[-1])]
    print("\nThe host's cost of a call, at 16 x 16 x 16, µs:")
    names = "shipped, from Triton", "shipped, from CUDA", "Triton's launcher, with no autotuner"
    for name, time_us in zip(names, host_us(calls, *operands(16, 16)), strict=True):
        print(f"  {name}: {time_us:.2f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--peer"]:
        autotune()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
