"""Sampling from a profiler's record of each kernel, whichever stream it ran on."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast

from kernelrig.backends.protocol import Activity, Profiler, Queue
from kernelrig.measure.timing import samplers
from kernelrig.measure.timing.timed_call import MAX_COPIES, TimedCall
from kernelrig.memory.device import Device

_SESSION_US = 3000  # of work between starting and stopping the profiler, which are slow


class ProfilerSampler:
    """Each sample is the time for which one run kept the device busy, without its idle gaps.

    `samples_by_name` has, for each kernel, the sum of its durations in each run that launched it.
    """

    on_host = False
    warnings: tuple[str, ...] = ()

    def __init__(self, device: Device, call: TimedCall, why: str = "") -> None:
        self._profiler, self._call = cast(Profiler, device._backend), call
        self._schedule = samplers.schedule_on(device, call)
        self._run_us = float(_SESSION_US)  # on the host or the device, whichever is slower
        self._runs_are_alike = True
        clock = "profiling events" if isinstance(device._backend, Queue) else "CUPTI durations"
        self.method = self._schedule.describe(f"{clock} ({why})" if why else clock)
        self.rotated_nbytes = self._schedule.rotated_nbytes
        self.samples_by_name: defaultdict[str, list[float]] = defaultdict(list)

    def take(self) -> list[float]:
        most = min(math.ceil(_SESSION_US / self._run_us), MAX_COPIES) if self._runs_are_alike else 1
        copies = self._schedule.advance(most)

        def run_all() -> None:
            # The list holds the results, so that the framework rotates the memory of outputs too.
            host_us = samplers.host_clock(lambda: [self._call.run(copy) for copy in copies])
            self._run_us = host_us / len(copies)

        runs = split_into_runs(self._profiler.activities(run_all) or (), len(copies))
        if runs is None:
            self._runs_are_alike = False
            return self.take()
        self._run_us = max(self._run_us, busy_us(runs[-1]))
        runs = runs[len(runs) // 4 :]  # the first start on an idle device, and are faster
        for run in runs:
            totals_ns = Counter[str]()
            for activity in run:
                totals_ns[activity.name] += activity.end_ns - activity.start_ns
            for name, total_ns in totals_ns.items():
                self.samples_by_name[name].append(total_ns / 1e3)
        return [busy_us(run) for run in runs]


def first_run(device: Device, call: TimedCall) -> Sequence[Activity] | None:
    """What a run does on the device, or None without a profiler. It uses the copy needed last."""
    if not isinstance(device._backend, Profiler):
        return None
    return device._backend.activities(call.warm_up)


def split_into_runs(activities: Sequence[Activity], count: int) -> list[Sequence[Activity]] | None:
    """`count` equal parts, or None if the runs did not all launch the same kernels."""
    size, spare = divmod(len(activities), count)
    runs = [activities[run * size : (run + 1) * size] for run in range(count)]
    kernels = {tuple(sorted(activity.name for activity in run)) for run in runs}
    return None if spare or len(kernels) > 1 else runs


def busy_us(activities: Sequence[Activity]) -> float:
    """The time in which any of them ran. They are in order of their starts, and may overlap."""
    total_ns = covered_until_ns = 0
    for activity in activities:
        total_ns += max(activity.end_ns - max(activity.start_ns, covered_until_ns), 0)
        covered_until_ns = max(covered_until_ns, activity.end_ns)
    return total_ns / 1e3
