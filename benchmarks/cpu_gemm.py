"""The tuned float32 GEMM on a CPU beside NumPy's, both with a cold cache.

python benchmarks/cpu_gemm.py [--device opencl:0] [SIZE ...]
"""

import argparse
import os

import numpy as np

import kernelrig as kr
from kernelrig.suites import builtin
from kernelrig.tune import tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[256, 512, 1024, 2048])
    parser.add_argument("--device", help="by default, the first CPU")
    options = parser.parse_args()
    if "OPENBLAS_CORETYPE" in os.environ:
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they may slow NumPy down")
    device = options.device or next((d for d in kr.devices() if d.info.kind == "cpu"), None)
    if device is None:
        parser.error("there is no CPU device: pip install 'kernelrig[cpu]'")

    shapes = [{"m": size, "n": size, "k": size} for size in options.sizes]
    problems = tune(builtin("gemm"), shapes, device=device, plan="packed").problems

    print(f"{problems[0].device.name}, {os.cpu_count()} cores, NumPy {np.__version__}\n")
    print("| m = n = k | Winner | ms | GFLOP/s | NumPy, ms | Speed, NumPy = 1 |")
    print("|--:|---|--:|--:|--:|--:|")
    for problem in problems:
        # Taking turns with the OpenCL runtime can slow NumPy's threads, so it also runs alone.
        size, rng = problem.shape["m"], np.random.default_rng(0)
        a, b = (rng.random((size, size), np.float32) for _ in range(2))
        alone_us = kr.bench(np.matmul, a, b).time_us
        ours_us, numpy_us = problem.best.time_us, min(problem.baseline_us, alone_us)
        print(
            f"| {size} | {problem.best} | {ours_us / 1e3:.2f} "
            f"| {problem.flops / ours_us / 1e3:.0f} | {numpy_us / 1e3:.2f} "
            f"| {numpy_us / ours_us:.2f} |"
        )


if __name__ == "__main__":
    main()
