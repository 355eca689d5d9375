"""How often `kernelrig compare` cries wolf on unchanged code, and whether it sees a real slowdown.

python benchmarks/false_alarms.py [--device cuda:0] [--runs 4] [--threshold 0.05]

The kernel of `kernelrig init` is tuned several times, each in new processes and into a new results
file, and every run is compared with every other. The first run also tunes two slowed plans, which
do a part of their work again. Pairs share runs, so they are not independent trials.
"""

import argparse
import collections
import itertools
import statistics
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

import kernelrig as kr
from kernelrig.report import compare
from kernelrig.suites.starter import init
from kernelrig.tune import Results, tune

SIZES = {"gpu": [10, 14, 18, 20, 22, 24], "cpu": [12, 16, 19, 21]}  # powers of two
SLOWDOWNS = {"A quarter of the work done twice": [4], "All the work done three times": [1, 1]}


def axpy(folder: Path, again: list[int]) -> kr.Op:
    """For each divisor in `again`, that part of the output is computed once more."""
    vector = kr.In("float32", "n")
    op = kr.Op(
        "axpy",
        source={
            "cuda": folder / "axpy.cu",
            "hip": folder / "axpy.cu",
            "opencl": folder / "axpy.cl",
        },
        args={"x": vector, "y": vector, "out": kr.Out("float32", "n")},
    )

    @op.plan(BLOCK=[128, 256], ITEMS=[1, 4])
    def elementwise(p, x, y, out, n, BLOCK, ITEMS):
        for count in (n, *(n // divisor for divisor in again)):
            blocks = kr.cdiv(count, BLOCK * ITEMS)
            p.launch("axpy_kernel", x, y, 1.0, out, count, grid=blocks, block=BLOCK)

    @op.reference()
    @op.baseline(on="numpy")
    @op.baseline(on="torch")
    def added(x, y):
        return x + y

    return op


def without_hashes(results: Results) -> Results:
    """As after an edit that changes every binary but no speed: only the times can then decide."""
    return Results(
        tuple(
            replace(p, candidates=tuple(replace(each, plan_digest=None) for each in p.candidates))
            for p in results.problems
        )
    )


def print_row(name: str, pairs: list[tuple[Results, Results]], threshold: float) -> None:
    comparisons = [compare(old, new, threshold=threshold) for old, new in pairs]
    changes = [change for comparison in comparisons for change in comparison.changes]
    verdicts = collections.Counter(change.verdict for change in changes)
    ratios = [change.ratio for change in changes]
    cells = [
        name,
        f"{sum(comparison.regressed for comparison in comparisons)} of {len(comparisons)}",
        *(verdicts[verdict] for verdict in ("slower", "unclear", "same", "faster")),
        f"{min(ratios):.3f}, {statistics.median(ratios):.3f}, {max(ratios):.3f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default, the best present")
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--threshold", type=float, default=0.05)
    options = parser.parse_args()
    if options.runs < 2:
        parser.error("a comparison takes at least 2 runs")
    device, start = kr.device(options.device), time.monotonic()
    shapes = [{"n": 2**power} for power in SIZES[device.info.kind]]

    with tempfile.TemporaryDirectory() as folder:
        init("axpy", folder)
        ops = [axpy(Path(folder), again) for again in ([], *SLOWDOWNS.values())]
        first = tune(ops[0], [op.problem(shape) for op in ops for shape in shapes], device=device)
        others = [tune(ops[0], shapes, device=device) for _ in range(options.runs - 1)]
    unchanged, *slowed = (
        Results(first.problems[index : index + len(shapes)])
        for index in range(0, len(first.problems), len(shapes))
    )

    print(
        f"{device.info.name}: {options.runs} runs of {len(shapes)} problems in "
        f"{time.monotonic() - start:.0f} s; threshold {options.threshold:.0%}\n"
    )
    print("| Change | Alarms | slower | unclear | same | faster | New / old: least, median, most |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    runs = [unchanged, *others]
    for name, some in (("None", runs), ("None, hashes hidden", map(without_hashes, runs))):
        print_row(name, list(itertools.permutations(some, 2)), options.threshold)
    for name, run in zip(SLOWDOWNS, slowed, strict=True):
        print_row(name, [(old, run) for old in others], options.threshold)


if __name__ == "__main__":
    main()
