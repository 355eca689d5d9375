"""Running a plan twice on poisoned memory, and judging all that it did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kernelrig.abi.dtypes import kind_of
from kernelrig.backends.protocol import Queue, Stream
from kernelrig.errors import ArgumentError
from kernelrig.launch.program import Ref
from kernelrig.measure.validation import late_writes
from kernelrig.measure.validation.device_checks import (
    OutputCheck,
    Tally,
    device_checks_of,
    expected_type,
    lane_type,
)
from kernelrig.measure.validation.fixture import PADDING, Fixture
from kernelrig.measure.validation.guarded import Fence, Guarded, banded, fenced
from kernelrig.measure.validation.host_calls import stream_check_of
from kernelrig.memory.array import DeviceArray
from kernelrig.plan.executable import FULL_ALIGNMENT, Executable, alignment_symbol, failed_guard
from kernelrig.plan.interface import ArrayLayout, ArraySpec
from kernelrig.plan.terms import Values


@dataclass(frozen=True)
class Verdict:
    status: Literal["ok", "wrong", "out_of_bounds"]
    detail: str = ""
    rough_us: float | None = None  # the faster of the two runs, where timing them is free
    warnings: tuple[str, ...] = ()


def least_alignments(fixture: Fixture, executable: Executable) -> dict[str, int]:
    """For each array, the least alignment that the plan's guards and its kernels' types accept."""
    env, found = dict(fixture.env), {}
    for name, layout in fixture.layouts.items():
        symbol = alignment_symbol(name)
        alignment = max(layout.dtype.itemsize, fixture.device.info.base_alignment)
        while alignment < FULL_ALIGNMENT and not _accepts(executable, {**env, symbol: alignment}):
            alignment *= 2
        env[symbol] = found[name] = min(alignment, FULL_ALIGNMENT)
    return found


def _accepts(executable: Executable, env: Values) -> bool:
    try:
        return failed_guard(executable.plan, env) is None and bool(executable.packed(env))
    except ArgumentError:
        return False


def validate(
    fixture: Fixture, executable: Executable, *, unaligned: bool = False, fence: Fence | None = None
) -> Verdict:
    """`unaligned` gives each array the least alignment that the plan accepts; so does `fence`."""
    trial = _Trial(fixture, executable, unaligned or fence == "end", fence)
    verdict = trial.judge(zeroed_scratch=False)
    if functions := executable.host_functions:
        escape, warnings = stream_check_of(fixture.device).review(functions, trial.run_on)
        if escape:
            return Verdict("wrong", escape)
        verdict = replace(verdict, warnings=(*verdict.warnings, *warnings))
    if (
        verdict.status == "wrong"
        and trial.scratch
        and trial.judge(zeroed_scratch=True).status == "ok"
    ):
        advice = "it is right only if scratch starts as zeros, so p.fill it"
        return Verdict("wrong", f"{advice}: {verdict.detail}")
    if verdict.status == "ok" and late_writes.is_needed(trial.program):
        late = trial.judge(zeroed_scratch=False, with_late_writes=True)
        if late.status != "ok":
            return Verdict("wrong", f"{late_writes.ADVICE}: {late.detail}")
    return verdict


class _Trial:
    def __init__(
        self, fixture: Fixture, executable: Executable, unaligned: bool, fence: Fence | None
    ) -> None:
        self._fixture, self._device = fixture, fixture.device
        self._checks = device_checks_of(fixture.device)
        least = least_alignments(fixture, executable) if unaligned else {}
        arrays = {
            n: (a.span_nbytes, least.get(n, FULL_ALIGNMENT)) for n, a in fixture.layouts.items()
        }
        lives = executable.lifetimes(fixture.env)
        scratch = {life.name: (life.nbytes, life.align) for life in lives}
        firsts = {spec.name: (arrays[spec.name][0], FULL_ALIGNMENT) for spec in fixture.written}
        self._arrays, self.scratch = (
            fenced(self._device, fence, wanted) if fence else banded(self._device, pool, wanted)
            for pool, wanted in (("arguments", arrays), ("scratch", scratch))
        )
        self._firsts = {n: g.data for n, g in banded(self._device, "first", firsts).items()}
        places = {name: Ref(g.span, 0, g.nbytes) for name, g in self.scratch.items()}
        self.program = executable.program(fixture.env, places)
        self._slots = fixture.slots({name: g.span for name, g in self._arrays.items()})

    def _buffers(self) -> Iterator[tuple[str, Guarded, tuple[int, int]]]:
        """Each buffer, with its poison for either run.

        The second differs between buffers, so that copying one guard band to another shows.
        """
        scratch = ((f"scratch {name!r}", g) for name, g in self.scratch.items())
        for index, (name, guarded) in enumerate([*self._arrays.items(), *scratch]):
            yield name, guarded, (PADDING, 0x41 + index % 12)

    def run_on(self, stream: Stream) -> None:
        self.program.run(self._slots, stream)

    def _run(self) -> float | None:
        backend, stream = self._device._backend, self._device._stream()
        if isinstance(backend, Queue):
            return backend.profile(lambda: self.program.run(self._slots, stream))
        self.program.run(self._slots, stream)
        return None

    def judge(self, *, zeroed_scratch: bool, with_late_writes: bool = False) -> Verdict:
        fixture, checks = self._fixture, self._checks
        poisons = {name: both for name, _, both in self._buffers()}
        overruns, changes, times = [], [], []
        for run in (0, 1):
            for name, guarded, both in self._buffers():
                self._prepare(name, guarded, both[run])
            for guarded in self.scratch.values() if zeroed_scratch else ():
                guarded.data.fill(0)
            if with_late_writes:
                spans = [guarded.span for _, guarded, _ in self._buffers()]
                late_writes.run(self._device, self.program, self._slots, spans, parity=run)
            times.append(None if with_late_writes else self._run())
            for name, guarded, both in self._buffers():
                for side, band in guarded.bands.items():
                    tally = checks.overwritten(guarded.memory, *band, both[run])
                    overruns.append((name, side, band[1], tally))
            for name, guarded in self._arrays.items():
                if name not in self._firsts:
                    changes.append((name, self._changed(name, guarded)))
                elif run == 0:
                    self._firsts[name].copy_from(guarded.data)
        outputs = {spec: self._compare(spec, poisons[spec.name]) for spec in fixture.written}
        updated = (spec.name for spec in fixture.written if spec.role == "inout")
        updates = {name: self._changed(name, self._arrays[name]) for name in updated}
        checks.read()
        for verdict in self._faults(overruns, changes, outputs):
            return verdict
        for name, tally in updates.items():  # the tolerance would hide an update this small
            if not tally.count and fixture.expects_change(name):
                return Verdict("wrong", f"{name} was left as it was, but the reference changes it")
        return Verdict("ok", rough_us=None if None in times else min(t or 0 for t in times))

    def _changed(self, name: str, guarded: Guarded) -> Tally:
        original, width = self._fixture.originals[name], self._fixture.layouts[name].dtype.itemsize
        return self._checks.changed(guarded.memory, guarded.offset, original, width)

    def _prepare(self, name: str, guarded: Guarded, poison: int) -> None:
        original = self._fixture.originals.get(name)
        if original is None:
            guarded.memory.fill(poison)
            return
        for band in guarded.bands.values():
            guarded.memory.window(*band, np.uint8).fill(poison)
        guarded.data.copy_from(original)

    def _compare(self, spec: ArraySpec, poisons: tuple[int, int]) -> dict[str, Tally]:
        fixture, name, fresh = self._fixture, spec.name, spec.role == "out"
        guarded = self._arrays[name]
        return self._checks.compare(
            OutputCheck(
                guarded.memory,
                guarded.offset,
                self._firsts[name],
                fixture.expected[name],
                fixture.used.get(name),
                fixture.layouts[name].dtype,
                fixture.tolerances[name],
                poisons if fresh else (PADDING, PADDING),
                fresh,
            )
        )

    def _faults(
        self,
        overruns: list[tuple[str, str, int, Tally]],
        changes: list[tuple[str, Tally]],
        outputs: Mapping[ArraySpec, Mapping[str, Tally]],
    ) -> Iterator[Verdict]:
        """The gravest first."""
        layouts = self._fixture.layouts
        for name, side, band_nbytes, tally in sorted(overruns, key=lambda each: -each[3].count):
            if tally.count:
                if side == "after":
                    where = f"{tally.first + 1} to {tally.last + 1} bytes after its end"
                else:
                    near, far = band_nbytes - tally.last, band_nbytes - tally.first
                    where = f"{near} to {far} bytes before its start"
                yield Verdict("out_of_bounds", f"{name}: {tally.count} bytes written, from {where}")
        for spec, tallies in outputs.items():
            if (tally := tallies["padding"]).count:
                yield _in_padding(spec.name, layouts[spec.name], tally, self._lanes(spec))
        for name, tally in reversed(changes):  # the last run is the one whose data is still there
            if tally.count and (index := _index(layouts[name], tally.first)) is None:
                yield _in_padding(name, layouts[name], tally, 1)
            elif tally.count:
                sides = (self._arrays[name].data, self._fixture.originals[name])
                got, was = (_element(side, tally.first, layouts[name].dtype) for side in sides)
                text = f"the input {name}{index} was changed: got {got}, expected {was}"
                yield Verdict("wrong", f"{text}; {tally.count} of {layouts[name].size} differ")
        for spec, tallies in outputs.items():
            yield from self._wrong_values(spec, tallies)

    def _lanes(self, spec: ArraySpec) -> int:
        dtype = self._fixture.layouts[spec.name].dtype
        return dtype.itemsize // lane_type(dtype).itemsize

    def _wrong_values(self, spec: ArraySpec, tallies: Mapping[str, Tally]) -> Iterator[Verdict]:
        name, layout = spec.name, self._fixture.layouts[spec.name]
        tolerance, lanes = self._fixture.tolerances[name], self._lanes(spec)
        runs = (self._firsts[name], self._arrays[name].data)
        limits = (
            f" (rtol {tolerance.rtol:.2g}, atol {tolerance.atol:.2g})" if tolerance.rtol else ""
        )
        # With a different poison in each run, an output that builds on it is never the same twice.
        is_built_on = spec.role == "out" and 2 * tallies["unsteady"].count > layout.size * lanes
        is_built_on &= tallies["unsteady"].count > tallies["unwritten"].count
        hint = "; if it is read before it is written, p.fill it" if is_built_on else ""
        for kind, allowed, what in (
            ("unwritten", 0, "were never written"),
            ("not_finite", 0, "are NaN or infinite"),
            ("first_wrong", tolerance.mismatches, f"differ{limits}"),
            ("second_wrong", tolerance.mismatches, f"differ{limits}"),
            ("unsteady", tolerance.mismatches, f"differ between two runs{limits}"),
        ):
            if (tally := tallies[kind]).count > allowed:
                at = tally.first // lanes
                first, second = (_element(run, at, layout.dtype) for run in runs)
                got = first if first == second else f"{first} in one run and {second} in another"
                expected = _element(self._fixture.expected[name], at, expected_type(layout.dtype))
                yield Verdict(
                    "wrong",
                    f"{name}{_index(layout, at)}: got {'nothing' if kind == 'unwritten' else got}, "
                    f"expected {expected}; {tally.count} of {layout.size * lanes} {what}{hint}",
                )


def _element(memory: DeviceArray, offset: int, dtype: np.dtype[np.generic]) -> str:
    value = memory.window(offset * dtype.itemsize, 1, dtype).numpy().item()
    return (
        str(value)
        if kind_of(dtype) in ("int", "bool")
        else f"{value:.{max(dtype.itemsize * 2, 5)}g}"
    )


def _index(layout: ArrayLayout, offset: int) -> list[int] | None:
    """The index of the element at `offset`, or None if that is padding."""
    index = [0] * len(layout.shape)
    for axis in np.argsort(layout.strides)[::-1]:
        if layout.strides[axis]:
            index[axis] = min(offset // layout.strides[axis], layout.shape[axis] - 1)
            offset -= index[axis] * layout.strides[axis]
    return None if offset else index


def _in_padding(name: str, layout: ArrayLayout, tally: Tally, lanes: int) -> Verdict:
    offset = tally.first // lanes
    distance = next(d for d in range(1, offset + 1) if _index(layout, offset - d) is not None)
    return Verdict(
        "out_of_bounds",
        f"{name}: {tally.count} elements written in the padding between rows, the first "
        f"{distance} after {name}{_index(layout, offset - distance)}",
    )
