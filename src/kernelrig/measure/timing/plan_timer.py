"""Timing an op's plans and functions, and its baseline, on one problem."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from kernelrig.backends.protocol import Span
from kernelrig.launch.program import Program
from kernelrig.measure.functions.memory import HostMirror
from kernelrig.measure.functions.python_function import PythonFunction, Runnable
from kernelrig.measure.functions.timed_runs import TimedRuns
from kernelrig.measure.timing import roofline, timer
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.timing.timed_call import Copies, Rotated, TimedCall, copies_needed
from kernelrig.measure.timing.user_call import timed_call_of
from kernelrig.measure.validation.fixture import PADDING, Fixture
from kernelrig.measure.validation.guarded import Guarded
from kernelrig.measure.validation.outputs import judge_one_run
from kernelrig.measure.validation.torch_interop import suited_kind, to_torch, torch_drives
from kernelrig.measure.validation.verdict import OK, Verdict
from kernelrig.memory.array import DeviceArray, strided
from kernelrig.plan.executable import Executable

_ONE_SAMPLE = StoppingRule(max_time_s=0, precision=0, min_samples=1)


class PlanTimer:
    """The problem's data in rotated copies, on which every candidate runs."""

    def __init__(self, fixture: Fixture, *, hot: bool = False, overlap: bool = False) -> None:
        self._overlap = overlap
        self._fixture, self._device, self._hot = fixture, fixture.device, hot
        self._names = list(fixture.layouts)
        self._flops = fixture.criteria.count_flops(fixture.values)
        self._nbytes = fixture.criteria.count_nbytes(fixture.values)
        sizes = [layout.span_nbytes for layout in fixture.layouts.values()]
        distinct = sum(
            min(a.size * a.dtype.itemsize, a.span_nbytes) for a in fixture.layouts.values()
        )
        self._touched = min(self._nbytes, distinct)
        self._updates = any(spec.role == "inout" for spec in fixture.written)
        count = 1 if hot else copies_needed(self._device.info.cache_nbytes, self._touched)
        self._rotated = Rotated.allocate(self._device, "problem", sizes, count)
        self._copies = Copies(
            len(self._rotated.offsets), self._touched, self._load if self._updates else None
        )
        self._spans = [
            {name: self._buffer(copy, name)._span for name in self._names}
            for copy in range(self._copies.count)
        ]
        self._dtype = next(iter(fixture.layouts.values())).dtype
        roofline.measure_peaks(self._device, self._dtype if self._flops else None)
        self._rotated.memory.fill(0)
        self._load()
        cache_flush_of(self._device).evict()

    def _buffer(self, copy: int, name: str) -> DeviceArray:
        nbytes = self._fixture.layouts[name].span_nbytes
        return self._rotated.buffer(copy, self._names.index(name), nbytes)

    def _load(self) -> None:
        for name, original in self._fixture.originals.items():
            self._buffer(0, name).copy_from(original)
        self._rotated.replicate()

    @functools.cached_property
    def _on_host(self) -> tuple[HostMirror, Copies]:
        """All the copies again, for the functions that compute on the host."""
        mirror = HostMirror(self._device, self._rotated.memory._span)

        def load() -> None:
            self._load()
            mirror.download()

        load()
        return mirror, Copies(self._copies.count, self._touched, load if self._updates else None)

    def _runs_of(self, function: PythonFunction) -> tuple[TimedRuns, TimedCall]:
        mirror, copies = (None, self._copies) if function.is_on_device else self._on_host
        runs = TimedRuns(function, self._fixture, self._spans, mirror)
        return runs, runs.timed_call(copies, hot=self._hot)

    def _calls(self, runnables: Sequence[Runnable]) -> list[TimedCall]:
        """They share their copies, so that none finds another's data in the cache."""
        plans = [each for each in runnables if isinstance(each, Executable)]
        of_plans = iter(self._plan_calls(plans) if plans else ())
        return [
            next(of_plans) if isinstance(each, Executable) else self._runs_of(each)[1]
            for each in runnables
        ]

    def _plan_calls(self, executables: Sequence[Executable]) -> list[TimedCall]:
        device, env = self._device, self._fixture.env
        programs = [each.packed(env) for each in executables]
        copies, scratch = self._with_scratch(max(layout.size for _, layout in programs))
        slots = functools.cache(lambda copy: self._fixture.slots(self._spans[copy], scratch[copy]))

        def run(program: Program, copy: int) -> None:
            program.run(slots(copy), device._stream())

        return [
            TimedCall(functools.partial(run, program), copies, self._hot, may_overlap=self._overlap)
            for program, _ in programs
        ]

    def _with_scratch(self, nbytes: int) -> tuple[Copies, Sequence[Span | None]]:
        """Each run of a round gets its own scratch, and all of it is poisoned before each round.

        So no run can save time by what an earlier one left there.
        """
        if not nbytes:
            return self._copies, [None] * self._copies.count
        count = min(self._copies.count, copies_needed(self._device.info.cache_nbytes, nbytes))
        rotated = Rotated.allocate(self._device, "scratch", [nbytes], count)

        def restore() -> None:
            if self._updates:
                self._load()
            rotated.memory.fill(PADDING)

        restore()
        spans = [rotated.buffer(copy, 0, nbytes)._span for copy in range(len(rotated.offsets))]
        return Copies(len(spans), self._touched, restore), spans

    def check_timed_runs(self, runnable: Runnable) -> Verdict:
        """Time it a little more, by itself and on poisoned outputs, and judge what it wrote."""
        fixture = self._fixture
        if isinstance(runnable, Executable):
            copies = self._run_plan(runnable)
        else:
            copies = self._run_function(runnable)
        for copy in copies:
            offsets = zip(self._names, self._rotated.offsets[copy], strict=True)
            buffers = {
                name: Guarded(self._rotated.memory, offset or 0, fixture.layouts[name].span_nbytes)
                for name, offset in offsets
            }
            if not (verdict := judge_one_run(fixture, buffers)).is_ok:
                return verdict.because("it is wrong while it is timed, or after many calls")
        return OK

    def _load_and_poison(self) -> None:
        for spec in (spec for spec in self._fixture.written if spec.role == "out"):
            self._buffer(0, spec.name).fill(PADDING)
        self._load()

    def _run_function(self, function: PythonFunction) -> list[int]:
        """As `_run_plan`. It is called outside the timed runs too, so each round poisons anew."""
        runs, call = self._runs_of(function)
        assert call.copies is not None

        def restore() -> None:
            self._load_and_poison()
            if call.on_host:
                self._on_host[0].download()
            runs.poison_results()

        restore()  # loading its kernels would wait for the device, which a timed round cannot
        copies = dataclasses.replace(call.copies, restore=restore, cursor=0)
        timer.measure(self._device, [dataclasses.replace(call, copies=copies)], _ONE_SAMPLE)
        function.state.check_unchanged()
        runs.store_results()
        return [0]

    def _run_plan(self, executable: Executable) -> list[int]:
        """Returns the copies that should now hold right outputs."""
        used = {0}
        self._load_and_poison()
        (call,) = self._plan_calls([executable])
        assert call.copies is not None
        call.copies.cursor = 0

        def run(copy: int) -> object:
            used.add(copy)
            return call.run(copy)

        timer.measure(self._device, [dataclasses.replace(call, run=run)], _ONE_SAMPLE)
        # Each round restores updated arrays, and may end early. It always runs the first copy.
        return sorted({0, 0 if self._updates else max(used)})

    def screen(self, runnable: Runnable, rule: StoppingRule, cutoff_us: float) -> Timing:
        """Time one that has just been validated, until it proves slower than `cutoff_us`."""
        (call,) = self._calls([runnable])
        # A function may still have to compile or allocate for the rotated arrays.
        call = dataclasses.replace(call, is_warm=isinstance(runnable, Executable))
        return self._timings([runnable], timer.measure(self._device, [call], rule, cutoff_us))[0]

    def time(
        self, runnables: Sequence[Runnable], rule: StoppingRule, *, with_baseline: bool = False
    ) -> tuple[list[Timing], Timing | None]:
        """Their timings, taken in turns, and the baseline's if it is wanted and exists."""
        calls = self._calls(runnables)
        baseline_call, on_device = self._baseline() if with_baseline else (None, False)
        together = [*calls, baseline_call] if baseline_call and on_device else calls
        measured = timer.measure(self._device, together, rule)
        if baseline_call and not on_device:
            measured += timer.measure(None, [baseline_call], rule)
        timings = self._timings(runnables, measured)
        return timings[: len(calls)], timings[-1] if baseline_call else None

    def _timings(
        self, runnables: Sequence[Runnable], measured: Sequence[timer.Measurement]
    ) -> list[Timing]:
        for function in (each for each in runnables if isinstance(each, PythonFunction)):
            function.state.check_unchanged()
        return [self.rated(each.timing, on_host=each.on_host) for each in measured]

    def rated(self, timing: Timing, *, on_host: bool = False) -> Timing:
        device = None if on_host else self._device
        return roofline.rated(timing, device, self._flops, self._nbytes, self._dtype)

    def _baseline(self) -> tuple[TimedCall | None, bool]:
        """The library call that computes where the device does, and whether it is on the device."""
        fixture, baselines = self._fixture, self._fixture.criteria.baselines
        on, on_device = suited_kind(self._device, baselines), self._device.info.kind != "cpu"
        if on is None or (on_device and not (on == "torch" and torch_drives(self._device))):
            return None, False
        baseline, arrays = baselines[on], dict[str, Any]()
        for name in set(baseline.names).intersection(self._names):
            layout, memory = fixture.layouts[name], self._buffer(0, name)
            if on_device:
                arrays[name] = to_torch(fixture.view(name, memory))
            else:
                array = strided(memory.numpy(), layout.shape, layout.dtype, layout.strides)
                arrays[name] = to_torch(array) if on == "torch" else array

        def run(copies: dict[str, Any]) -> object:
            return baseline({**fixture.values, **copies})

        self._load()
        _, call, _ = timed_call_of(run, (arrays,), {}, hot=self._hot, touched=self._touched)
        return dataclasses.replace(call, may_overlap=self._overlap), on_device
