"""The tuned radix sort beside torch.sort and numpy.sort, all with a cold cache, and its workspace.

python benchmarks/sort.py [--device cuda:0] [KEYS ...]

torch.sort runs on the GPU if it can, else on the host. It also computes the indices.
"""

import argparse

import numpy as np
import torch

import kernelrig as kr
from kernelrig.suites import builtin
from kernelrig.tune import tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1 << 16, 1 << 20, 1 << 24])
    parser.add_argument("--device", help="by default, the best present")
    options = parser.parse_args()
    device, op = kr.device(options.device), builtin("sort")
    plan = "serial" if device.info.kind == "cpu" else "tiled"
    shapes = [{"n": size, "T": "int32"} for size in options.sizes]
    problems = tune(op, shapes, device=device, plan=plan).problems

    torch_on_device = device.info.backend != "opencl" and torch.cuda.is_available()
    where = "the GPU" if torch_on_device else "the host"
    print(f"{device.info.name}; torch {torch.__version__} on {where}; NumPy {np.__version__}\n")
    print(
        "| int32 keys | Winner | µs | torch.sort, µs | Speed, torch = 1 | numpy.sort, µs "
        "| Speed, NumPy = 1 | Workspace, KiB | Without sharing, KiB |"
    )
    print("|--:|---|--:|--:|--:|--:|--:|--:|--:|")
    for problem in problems:
        size, best = problem.shape["n"], problem.best
        keys = np.random.default_rng(0).integers(-(2**31), 2**31, size, np.int32)
        if torch_on_device:  # then the tuner has timed torch as its baseline, and else NumPy
            torch_us, numpy_us = problem.baseline_us, kr.bench(np.sort, keys).time_us
        else:
            torch_us = kr.bench(torch.sort, torch.from_numpy(keys)).time_us
            numpy_us = problem.baseline_us
        sort, array = op.build(best.plan, best.config), device.array(keys)
        shared, unshared = (sort.workspace_nbytes(array, shared=each) for each in (True, False))
        print(
            f"| {size:,} | {best} | {best.time_us:,.1f} "
            f"| {torch_us:,.1f} | {torch_us / best.time_us:.2f} "
            f"| {numpy_us:,.1f} | {numpy_us / best.time_us:.2f} "
            f"| {shared / 1024:,.0f} | {unshared / 1024:,.0f} |"
        )


if __name__ == "__main__":
    main()
