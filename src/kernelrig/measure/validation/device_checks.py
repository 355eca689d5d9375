"""Checks that run on the device, so that no output has to be downloaded."""

import functools
from dataclasses import dataclass

import numpy as np

from kernelrig.abi.dtypes import DType, kind_of, limits
from kernelrig.launch.module import Module
from kernelrig.measure import support_kernels
from kernelrig.measure.validation.tolerance import Tolerance
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device

_CHUNK = 1 << 30  # indices in a report have 32 bits
_REPORT_WORDS = 1 << 16
_OUTPUT_TALLIES = ("padding", "unwritten", "not_finite", "first_wrong", "second_wrong", "unsteady")


@dataclass
class Tally:
    """How many places are wrong, and the first and last. `DeviceChecks.read` fills it in."""

    count: int = 0
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class OutputCheck:
    """What the `compare` kernel needs for one output. `memory` and `first` are bytes."""

    memory: DeviceArray
    offset: int
    first: DeviceArray
    expected: DeviceArray
    used: DeviceArray | None
    dtype: DType
    tolerance: Tolerance
    poisons: tuple[int, int]
    fresh: bool


def lane_type(dtype: DType) -> DType:
    """Outputs are compared in real numbers: a complex one is two."""
    return np.zeros((), dtype).real.dtype if kind_of(dtype) == "complex" else dtype


def lanes_of(dtype: DType) -> int:
    return dtype.itemsize // lane_type(dtype).itemsize


def expected_type(dtype: DType) -> DType:
    """The type in which the reference for a `dtype` output is kept."""
    return np.dtype(np.float32) if kind_of(dtype) == "float" and dtype.itemsize < 4 else dtype


class DeviceChecks:
    """Checks are enqueued one by one, and their tallies all come back with one `read`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._kernels = support_kernels.memory_kernels(device)
        self._geometry = functools.partial(support_kernels.geometry, device)
        self._report = device.zeros(_REPORT_WORDS, np.uint32)
        self._open: list[tuple[Tally, int]] = []  # with the index that its chunk starts at
        self._comparer = functools.cache(self._make_comparer)

    def _slot(self, start: int, *tallies: Tally) -> int:
        slot = 3 * len(self._open)
        self._open += [(tally, start) for tally in tallies]
        return slot

    def read(self) -> None:
        """Wait for the checks so far, and complete their tallies."""
        opened, self._open = self._open, []
        words = self._report[: 3 * len(opened)]
        rows = words.numpy().reshape(-1, 3).tolist()
        words.fill(0)
        for (tally, start), (count, not_first, last) in zip(opened, rows, strict=True):
            if count and not tally.count:
                tally.first = start + (not_first ^ 0xFFFF_FFFF)
            if count:
                tally.count, tally.last = tally.count + count, start + last

    def overwritten(self, memory: DeviceArray, offset: int, nbytes: int, pattern: int) -> Tally:
        tally = Tally()
        if nbytes:
            kernel, slot = self._kernels["find_overwritten"], self._slot(0, tally)
            kernel(memory, offset, nbytes, pattern, self._report, slot, **self._geometry(nbytes))
        return tally

    def changed(self, memory: DeviceArray, offset: int, original: DeviceArray, width: int) -> Tally:
        """Elements of `width` bytes, from `offset` on, that differ from those of `original`."""
        tally = Tally()
        for start in range(0, original.nbytes, _CHUNK):
            nbytes, slot = min(_CHUNK, original.nbytes - start), self._slot(start // width, tally)
            self._kernels["find_changed"](
                memory,
                offset + start,
                original,
                start,
                nbytes,
                width,
                self._report,
                slot,
                **self._geometry(nbytes // 16),
            )
        return tally

    def checksum(self, memory: DeviceArray) -> Tally:
        """A sum of the whole 16-byte words of `memory`, as the tally's count."""
        tally = Tally()
        count, slot = memory.nbytes // 16, self._slot(0, tally)
        words = memory.window(0, 4 * count, np.uint32)
        self._kernels["checksum"](words, count, self._report, slot, **self._geometry(count))
        return tally

    def _make_comparer(self, lane: DType) -> tuple[Module, DeviceArray | None]:
        table = None
        if kind_of(lane) != "float":
            kind = "i" if limits(lane)[0] < 0 else "u"
        elif lane.itemsize > 2:
            kind = "f" if lane.itemsize == 4 else "d"
        else:
            kind, every = "t", np.arange(1 << 8 * lane.itemsize, dtype=f"u{lane.itemsize}")
            with np.errstate(invalid="ignore"):
                table = self.device.array(every.view(lane).astype(np.float32))
        bits = f"u{8 * lane.itemsize}"
        defines = {"KIND": f"'{kind}'", "BITS": bits}
        return support_kernels.build(self.device, "compare.h", ("compare",), **defines), table

    def compare(self, job: OutputCheck) -> dict[str, Tally]:
        """Tallies by the names in `_OUTPUT_TALLIES`, counted in lanes."""
        lane = lane_type(job.dtype)
        module, table = self._comparer(lane)
        bits, total = np.dtype(f"u{lane.itemsize}"), job.first.nbytes // lane.itemsize
        stored = expected_type(lane) if kind_of(lane) == "float" else bits
        poisons = [int.from_bytes([byte] * lane.itemsize) for byte in job.poisons]
        tallies = {name: Tally() for name in _OUTPUT_TALLIES}
        for start in range(0, total, _CHUNK):
            count = min(_CHUNK, total - start)
            module["compare"](
                job.memory,
                job.offset,
                job.first.window(0, total, bits),
                job.expected.window(0, total, stored),
                job.used,
                table,
                start,
                count,
                job.tolerance.rtol,
                job.tolerance.atol,
                float(limits(lane)[1]),
                *poisons,
                job.fresh,
                self._report,
                self._slot(start, *tallies.values()),
                **self._geometry(count),
            )
        return tallies


@functools.cache
def device_checks_of(device: Device) -> DeviceChecks:
    return DeviceChecks(device)
