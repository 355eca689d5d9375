"""Made-up times of a product with `m` rows, which rise in steps as those of tiled kernels do."""

import functools
import itertools
import math
import random
from dataclasses import dataclass

from kernelrig.plan.model import LaunchStep, Plan
from kernelrig.plan.terms import Node
from kernelrig.tune.ranges.crossovers import Sample, intervals
from kernelrig.tune.ranges.survey import Survey, contenders
from kernelrig.tune.ranges.tiles import tiles_of

UNITS, BYTES_PER_US, FLOPS_PER_US = 132, 2.8e6, 5.4e6  # the last is of one unit


def cdiv(a, b):
    return -(-a // b)


@dataclass(frozen=True)
class Kernel:
    """It is tried from `least` to `most` rows, but runs at any number."""

    rows: int
    columns: int
    split: int
    efficiency: float
    least: int
    most: int

    def time_us(self, m, n, k, softness):
        """With a `softness` of 0 a last wave costs as a full one, and with 1 only its share."""
        blocks = cdiv(m, self.rows) * cdiv(n, self.columns) * self.split
        block_us = 2 * self.rows * self.columns * k / self.split / FLOPS_PER_US / self.efficiency
        nbytes = 2 * (n * k + m * k + m * n * self.split)
        memory_us = nbytes / BYTES_PER_US / min(1, blocks / UNITS) ** 0.5
        waves = (1 - softness) * cdiv(blocks, UNITS) + softness * max(blocks / UNITS, 1)
        return 3 + math.hypot(waves * block_us, memory_us)


def kernels(seed):
    rng, found = random.Random(seed), []
    for rows, columns, split in itertools.product((16, 32), (32, 64), (1, 2, 4, 8)):
        limits = (1, 32) if rows == 16 else (17, 128)
        found.append(Kernel(rows, columns, split, rng.uniform(0.2, 0.3), *limits))
    for rows, columns in itertools.product((64, 128, 192, 256), (64, 112, 128, 160, 192, 256)):
        efficiency = min(1, rows * columns / (rows + columns) / 80) ** 0.5 * rng.uniform(0.93, 1)
        limits = (1, 1024) if rows == 64 else (rows // 2 + 1, 2**30)
        if rows * columns <= 256 * 192:
            found.append(Kernel(rows, columns, 1, efficiency, *limits))
    return found


@functools.cache
def tiles(kernel, n):
    grid = (
        Node("//", Node("+", "m", kernel.rows - 1), kernel.rows),
        cdiv(n, kernel.columns),
        kernel.split,
    )
    plan = Plan((), (), (LaunchStep(0, "product", (), grid, (128,), 0, None),))
    return tiles_of(plan, "m", {"device.compute_units": UNITS}, 1, 8192)


def admitted(space, m):
    return [kernel for kernel in space if kernel.least <= m <= kernel.most]


def tune(space, time_us, tiles_of, last, most_visits):
    """As a run does it. Returns each interval with its winner, and the visits that were made."""
    survey, times, samples, known, visits = Survey(1, last, tiles_of), {}, {}, set(), []
    while len(visits) < most_visits and (visit := survey.ask()):
        visits.append(visit)
        m, timed = visit.size, times.setdefault(visit.size, {})
        for kernel in admitted(space if visit.is_search else [*visit.variants, *known], m):
            timed.setdefault(kernel, time_us(kernel, m))
        known.add(winner := min(contenders(timed, known), key=timed.get))
        samples[m] = Sample(m, winner, dict(timed))
        survey.tell(visit, timed, samples[m])
    ordered = [samples[m] for m in sorted(samples)]
    served = zip(intervals(ordered, tiles_of), ordered, strict=True)
    return {interval: sample.winner for interval, sample in served}, visits
