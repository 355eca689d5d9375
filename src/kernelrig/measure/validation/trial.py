"""A plan on buffers of its own, between guard bands: loading them, running it, and judging it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, limits, scalar_bytes
from kernelrig.backends.protocol import Queue, Stream
from kernelrig.errors import ArgumentError
from kernelrig.launch.program import Program, Ref
from kernelrig.measure.functions.python_function import FunctionProgram, Runnable
from kernelrig.measure.validation import late_writes, outputs
from kernelrig.measure.validation.device_checks import Tally, device_checks_of, lane_type, lanes_of
from kernelrig.measure.validation.fixture import PADDING, Fixture
from kernelrig.measure.validation.guarded import Fence, Guarded, banded, fenced
from kernelrig.measure.validation.outputs import element_at, index_at
from kernelrig.measure.validation.verdict import Verdict
from kernelrig.plan.executable import FULL_ALIGNMENT, Executable, alignment_symbol, failed_guard
from kernelrig.plan.interface import ArrayLayout
from kernelrig.plan.terms import Values

Poison: TypeAlias = Literal["the lowest values", "the highest values", "zeros"]


@dataclass(frozen=True)
class Placement:
    """Where the arrays lie. By default each has fresh, fully aligned memory."""

    unaligned: bool = False  # at the least alignment that the plan accepts
    fence: Fence | None = None  # against unmapped memory
    in_place: tuple[str, str] | None = None  # an output, and the input whose memory it takes


@dataclass(frozen=True)
class _Tallies:
    """What the device found in two runs."""

    overruns: list[tuple[str, str, int, Tally]]  # a buffer, the side, and the band's size
    changed_inputs: list[tuple[str, Tally]]
    outputs: dict[str, dict[str, Tally]]
    updates: dict[str, Tally]
    times_us: list[float | None]


class Trial:
    """Trials share their memory, so only the latest may be used.

    Each scratch buffer has its own guard bands, unless they are `packed` as in a shipped call.
    """

    def __init__(
        self,
        fixture: Fixture,
        executable: Runnable,
        placement: Placement | None = None,
        *,
        packed: bool = False,
    ) -> None:
        self._fixture, self._device, placement = fixture, fixture.device, placement or Placement()
        self._checks, fence = device_checks_of(fixture.device), placement.fence
        is_unaligned = placement.unaligned or fence == "end"
        least = _least_alignments(fixture, executable) if is_unaligned else {}
        arrays = {
            n: (a.span_nbytes, least.get(n, FULL_ALIGNMENT)) for n, a in fixture.layouts.items()
        }
        firsts = {spec.name: (arrays[spec.name][0], FULL_ALIGNMENT) for spec in fixture.written}
        self.program: Program | FunctionProgram
        if packed:
            self.program, layout = executable.packed(fixture.env)
            scratch = {"workspace": (layout.size, layout.alignment)}
        else:
            scratch = {b.name: (b.nbytes, b.align) for b in executable.lifetimes(fixture.env)}
        self._arrays, self.scratch = (
            fenced(self._device, fence, wanted) if fence else banded(self._device, pool, wanted)
            for pool, wanted in (("arguments", arrays), ("scratch", scratch))
        )
        self._firsts = {n: g.data for n, g in banded(self._device, "first", firsts).items()}
        # Each buffer, by the name that messages give it.
        self._buffers = self._arrays | {f"scratch {n!r}": g for n, g in self.scratch.items()}
        self._types = {name: layout.dtype for name, layout in fixture.layouts.items()}
        self._types |= {f"scratch {s.name!r}": dtype_of(s.dtype) for s in executable.plan.scratch}
        self._read_only = [name for name in self._arrays if name not in firsts]
        self._is_brief = bool(placement.in_place)  # overwritten inputs explain any error there
        if placement.in_place:
            output, source = placement.in_place
            self._arrays[output] = self._arrays[source]
            self._read_only.remove(source)
            del self._buffers[output]
        spans = {name: guarded.span for name, guarded in self._arrays.items()}
        self._slots = fixture.slots(spans, self.scratch["workspace"].span if packed else None)
        if not packed:
            places = {name: Ref(g.span, 0, g.nbytes) for name, g in self.scratch.items()}
            self.program = executable.program(fixture.env, places)

    def run_on(self, stream: Stream) -> None:
        """Enqueue a call, to see where its work goes. What a function returns is dropped."""
        if isinstance(self.program, FunctionProgram):
            self.program.enqueue(self._slots, stream)
        else:
            self.program.run(self._slots, stream)

    def run(self) -> None:
        self.program.run(self._slots, self._device._stream())

    def load_inputs(self, fixture: Fixture) -> None:
        """Those of any fixture of this problem. All other memory stays as the last run left it."""
        for name, original in fixture.originals.items():
            self._arrays[name].data.copy_from(original)

    def restore_updated(self) -> None:
        for name in self._firsts.keys() & self._fixture.originals.keys():
            self._arrays[name].data.copy_from(self._fixture.originals[name])

    def poison_outputs(self) -> None:
        for name in self._firsts.keys() - self._fixture.originals.keys():
            self._arrays[name].data.fill(PADDING)

    def poison_all(self, poison: Poison) -> None:
        """Load the inputs. All other memory, around and between their rows too, gets `poison`."""
        for name, guarded in self._buffers.items():
            pattern = _pattern(poison, self._types.get(name, np.dtype(np.uint8)))
            word = np.frombuffer(pattern, f"u{len(pattern)}")[0]
            guarded.memory.window(0, guarded.memory.nbytes // word.itemsize, word.dtype).fill(word)
            if name in self._fixture.originals:
                guarded.data.copy_from(self._fixture.padded_with(name, pattern))

    def judge_outputs(self, fixture: Fixture) -> Verdict:
        """Of the last run, whose inputs were those of `fixture`."""
        return outputs.judge_one_run(fixture, self._arrays, is_brief=self._is_brief)

    def warm_up(self) -> None:
        """Compile the checks and allocate their buffers, and judge nothing."""
        self._run_twice(zeroed_scratch=False, with_late_writes=False)

    def judge(self, *, zeroed_scratch: bool = False, with_late_writes: bool = False) -> Verdict:
        """Run twice, with different poison in the outputs, the scratch and the guard bands."""
        fixture = self._fixture
        found = self._run_twice(zeroed_scratch=zeroed_scratch, with_late_writes=with_late_writes)
        for verdict in self._stray_writes(found):
            return verdict
        second = {name: self._arrays[name].data for name in self._firsts}
        runs = [self._firsts, second]
        verdict = outputs.judge(fixture, runs, found.outputs, is_brief=self._is_brief)
        if not verdict.is_ok:
            return verdict
        for name, tally in found.updates.items():  # the tolerance would hide an update this small
            if not tally.count and fixture.expects_change(name):
                return Verdict("wrong", f"{name} was left as it was, but the reference changes it")
        times_us = [each for each in found.times_us if each is not None]
        return replace(verdict, rough_us=min(times_us, default=None))

    def _run_twice(self, *, zeroed_scratch: bool, with_late_writes: bool) -> _Tallies:
        fixture, found = self._fixture, _Tallies([], [], {}, {}, [])
        # The second differs between buffers, so that copying one guard band to another shows.
        poisons = {name: (PADDING, 0x41 + index % 12) for index, name in enumerate(self._buffers)}
        for run in (0, 1):
            for name, guarded in self._buffers.items():
                self._prepare(name, guarded, poisons[name][run])
            for guarded in self.scratch.values() if zeroed_scratch else ():
                guarded.data.fill(0)
            if with_late_writes and isinstance(self.program, Program):
                spans = [guarded.span for guarded in self._buffers.values()]
                late_writes.run(self._device, self.program, self._slots, spans, parity=run)
            else:
                found.times_us.append(self._run_timed())
            for name, guarded in self._buffers.items():
                for side, band in guarded.bands.items():
                    tally = self._checks.overwritten(guarded.memory, *band, poisons[name][run])
                    found.overruns.append((name, side, band[1], tally))
            found.changed_inputs.extend((name, self._changed(name)) for name in self._read_only)
            for name, first in self._firsts.items() if run == 0 else ():
                first.copy_from(self._arrays[name].data)
        for name, first in self._firsts.items():
            started_as = None if name in fixture.originals else poisons.get(name)
            found.outputs[name] = outputs.enqueue_comparison(
                fixture, name, first, self._arrays[name], started_as
            )
            if name in fixture.originals:
                found.updates[name] = self._changed(name)
        self._checks.read()
        return found

    def _run_timed(self) -> float | None:
        """The device's microseconds, where measuring them costs nothing."""
        backend = self._device._backend
        if isinstance(backend, Queue) and isinstance(self.program, Program):
            return backend.profile(self.run)
        self.run()
        return None

    def _changed(self, name: str) -> Tally:
        guarded, width = self._arrays[name], self._fixture.layouts[name].dtype.itemsize
        original = self._fixture.originals[name]
        return self._checks.changed(guarded.memory, guarded.offset, original, width)

    def _prepare(self, name: str, guarded: Guarded, poison: int) -> None:
        original = self._fixture.originals.get(name)
        if original is None:
            guarded.memory.fill(poison)
            return
        for band in guarded.bands.values():
            guarded.memory.window(*band, np.uint8).fill(poison)
        guarded.data.copy_from(original)

    def _stray_writes(self, found: _Tallies) -> Iterator[Verdict]:
        """The gravest first."""
        layouts = self._fixture.layouts
        for name, side, band_nbytes, tally in sorted(found.overruns, key=lambda e: -e[3].count):
            if tally.count:
                if side == "after":
                    where = f"{tally.first + 1} to {tally.last + 1} bytes after its end"
                else:
                    near, far = band_nbytes - tally.last, band_nbytes - tally.first
                    where = f"{near} to {far} bytes before its start"
                yield Verdict("out_of_bounds", f"{name}: {tally.count} bytes written, from {where}")
        for name, tallies in found.outputs.items():
            if (tally := tallies["padding"]).count:
                yield _in_padding(name, layouts[name], tally, lanes_of(layouts[name].dtype))
        # The last run comes first, as only its data is still there.
        for name, tally in reversed(found.changed_inputs):
            if tally.count and (index := index_at(layouts[name], tally.first)) is None:
                yield _in_padding(name, layouts[name], tally, 1)
            elif tally.count:
                sides = (self._arrays[name].data, self._fixture.originals[name])
                got, was = (element_at(side, tally.first, layouts[name].dtype) for side in sides)
                text = f"the input {name}{index} was changed: got {got}, expected {was}"
                yield Verdict("wrong", f"{text}; {tally.count} of {layouts[name].size} differ")


def _pattern(poison: Poison, dtype: DType) -> bytes:
    """At most four bytes. The high word of a wider extreme, repeated, is nearly as extreme."""
    if poison == "zeros":
        return b"\0"
    low, high = limits(lane := lane_type(dtype))
    return scalar_bytes(low if poison == "the lowest values" else high, lane)[-4:]


def _least_alignments(fixture: Fixture, executable: Runnable) -> Mapping[str, int]:
    """For each array, the least alignment that the plan's guards and its kernels' types accept."""
    if not isinstance(executable, Executable):  # a function has no way to say what it needs
        return {}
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


def _in_padding(name: str, layout: ArrayLayout, tally: Tally, lanes: int) -> Verdict:
    offset = tally.first // lanes
    distance = next(d for d in range(1, offset + 1) if index_at(layout, offset - d) is not None)
    return Verdict(
        "out_of_bounds",
        f"{name}: {tally.count} elements written in the padding between rows, the first "
        f"{distance} after {name}{index_at(layout, offset - distance)}",
    )
