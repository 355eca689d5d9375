"""The host's cost of a call whose shape is new, against a repeat, by the number of tuned problems.

    python benchmarks/first_sight.py [--device opencl:0]

The bundle is put together directly, as tuning a thousand problems would only make the benchmark
longer. A third of its variants have a guard that most calls fail, so selection must pass over rows.
"""

import argparse
import random
import statistics
import time

import kernelrig as kr
from kernelrig.library import bundle
from kernelrig.plan.coverage import Coverage

VARIANTS, BATCH, ROUNDS, MOST_ROWS, MOST_COLUMNS = 24, 100, 40, 8192, 64

SOURCE = """
#ifdef __OPENCL_VERSION__
__kernel void first(__global const float* x, __global float* y, int m, int n) { *y = *x; }
#else
extern "C" __global__ void first(const float* x, float* y, int m, int n) { *y = *x; }
#endif
"""
ARGS = {"x": kr.In("float32", "m", "n"), "y": kr.Out("float32", "m", "n")}
op = kr.Op("first", kr.Source(text=SOURCE), args=ARGS)


@op.plan(NUMBER=range(VARIANTS))
def plan(p, x, y, m, n, NUMBER):
    p.require(m % (1 if NUMBER % 3 else 16) == 0, m * n < 2**31)
    p.launch(p.kernel("first", defines={}), x, y, m, n, grid=1, block=1)


def library(device, problem_count, generator):
    info, variants = device.info, []
    for config in ({"NUMBER": number} for number in range(VARIANTS)):
        executable, _ = op.build(config=config)._executable(device, ())
        binary = executable.modules[0]._binary
        variants.append(
            bundle.Variant("plan", config, executable.plan, (0,), info.backend, binary.arch)
        )
    shapes = sorted((generator.randint(1, MOST_ROWS), 2 ** (i % 7)) for i in range(problem_count))
    rows = [
        bundle.Row({"m": m, "n": n}, i % VARIANTS, info.name, 1.0, Coverage({}))
        for i, (m, n) in enumerate(shapes)
    ]
    entry = bundle.Entry(op._interface, tuple(variants), tuple(rows), ())
    return kr.load(bundle.encode(bundle.Bundle((entry,), (binary,))), eager=True, device=device)


def host_us(device, function, pairs):
    for array in (array for pair in pairs for array in pair):
        array._dl_tensor_address  # noqa: B018 - an array describes itself at its first use
    start = time.perf_counter()
    for x, y in pairs:
        function(x, out=y)
    elapsed = time.perf_counter() - start
    device.synchronize()
    return 1e6 * elapsed / len(pairs)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--device")
    device, generator = kr.device(parser.parse_args().device), random.Random(0)
    memories = [device.zeros(MOST_ROWS * MOST_COLUMNS) for _ in range(2)]

    def pair(number):
        shape = number % MOST_ROWS + 1, number // MOST_ROWS + 1
        return [memory.window(0, shape, "float32") for memory in memories]

    print(f"{device.info.name}\n\n| Tuned problems | Repeat, µs | First sight, µs | Ratio |")
    print("|--:|--:|--:|--:|")
    for problem_count in (100, 1000):
        first = library(device, problem_count, generator).first
        unseen = iter(generator.sample(range(MOST_ROWS * MOST_COLUMNS), BATCH * ROUNDS))
        repeats, sights = [], []
        for _ in range(ROUNDS):
            numbers = [next(unseen) for _ in range(BATCH)]
            sights.append(host_us(device, first, [*map(pair, numbers)]))
            repeats.append(host_us(device, first, [*map(pair, numbers[-1:] * BATCH)]))
        repeat, sight = statistics.median(repeats), statistics.median(sights)
        print(f"| {problem_count} | {repeat:.2f} | {sight:.2f} | {sight / repeat:.2f}x |")


if __name__ == "__main__":
    main()
