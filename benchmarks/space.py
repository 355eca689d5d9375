"""Enumerating a constrained space, beside Kernel Tuner if that is installed, and sampling one."""

import importlib.util
import itertools
import random
import time

from kernelrig.ops.user_code import UserFunction
from kernelrig.tune.space import Space

# A GEMM's: tiles of a block and of a thread, threads that compute and that load, vector widths.
TUNABLES = {
    "TILE_M": [32, 64, 128, 256],
    "TILE_N": [64, 128, 256],
    "TILE_K": [16, 32, 64],
    "THREADS_M": [8, 16, 32],
    "THREADS_N": [8, 16, 32],
    "LOADERS_A": [8, 16, 32],
    "LOADERS_B": [8, 16, 32],
    "UNROLL": [2, 8],
    "VECTOR_M": [1, 2, 4, 8],
    "VECTOR_N": [1, 2, 4, 8],
    "STRIDE_M": [0, 1],
    "STRIDE_N": [0, 1],
    "CACHE_A": [0, 1],
    "CACHE_B": [0, 1],
    "STAGES": [1, 2],
}
CONSTRAINTS = [
    lambda TILE_K, UNROLL: TILE_K % UNROLL == 0,
    lambda TILE_M, THREADS_M, VECTOR_M: TILE_M % (THREADS_M * VECTOR_M) == 0,
    lambda TILE_N, THREADS_N, VECTOR_N: TILE_N % (THREADS_N * VECTOR_N) == 0,
    lambda TILE_M, LOADERS_A, VECTOR_M: TILE_M % (LOADERS_A * VECTOR_M) == 0,
    lambda TILE_N, LOADERS_B, VECTOR_N: TILE_N % (LOADERS_B * VECTOR_N) == 0,
    lambda TILE_K, THREADS_M, THREADS_N, LOADERS_A: (
        TILE_K % (THREADS_M * THREADS_N // LOADERS_A) == 0
    ),
    lambda TILE_K, THREADS_M, THREADS_N, LOADERS_B: (
        TILE_K % (THREADS_M * THREADS_N // LOADERS_B) == 0
    ),
]
# The same, as Kernel Tuner's solver takes them fastest.
RESTRICTIONS = [
    "TILE_K % UNROLL == 0",
    "TILE_M % (THREADS_M * VECTOR_M) == 0",
    "TILE_N % (THREADS_N * VECTOR_N) == 0",
    "TILE_M % (LOADERS_A * VECTOR_M) == 0",
    "TILE_N % (LOADERS_B * VECTOR_N) == 0",
    "TILE_K % (THREADS_M * THREADS_N // LOADERS_A) == 0",
    "TILE_K % (THREADS_M * THREADS_N // LOADERS_B) == 0",
]
SAMPLES = 10_000


def space_of(tunables):
    return Space(tunables, [UserFunction.of(each, list(tunables)) for each in CONSTRAINTS], {})


def row(task, count):
    start = time.perf_counter()
    found = count()
    print(f"| {task} | {found:,} | {time.perf_counter() - start:.2f} |")


def main():
    print("| Task | Configurations | Seconds |\n|---|---:|---:|")
    row("kernelrig: enumerate, each as a dict", lambda: sum(1 for _ in space_of(TUNABLES)))
    if importlib.util.find_spec("kernel_tuner"):
        from kernel_tuner.searchspace import Searchspace

        row("Kernel Tuner: build", lambda: Searchspace(TUNABLES, RESTRICTIONS, 1024).size)
    huge = TUNABLES | {f"EXTRA{index}": range(10) for index in range(6)}
    row(
        f"kernelrig: sample a space of {space_of(huge).size:.1e}",
        lambda: len(list(itertools.islice(space_of(huge).shuffled(random.Random(0)), SAMPLES))),
    )


if __name__ == "__main__":
    main()
