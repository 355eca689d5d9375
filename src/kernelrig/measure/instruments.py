"""The kernels with which a device inspects its own memory."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelrig.abi.dtypes import DType, kind_of, limits
from kernelrig.backends.protocol import Streams
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.source import Source
from kernelrig.compilers.unit import Unit, macros
from kernelrig.launch.module import Module
from kernelrig.measure.tolerance import Tolerance
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device

COLD_FACTOR = 4  # data has left a cache once this many times its size has passed through
_CHUNK = 1 << 30  # indices in a report have 32 bits
_REPORT_WORDS = 1 << 16
_OUTPUT_TALLIES = ("padding", "unwritten", "not_finite", "first_wrong", "second_wrong", "unsteady")


def build(device: Device, file: str, kernels: tuple[str, ...], **defines: object) -> Module:
    taken = snapshot.take(Source(Path(__file__).with_name("kernels") / file))
    written = macros({**defines, "ON_CPU": device.info.kind == "cpu"}, taken)
    return Module(
        device, cache.build(Unit(taken, written, kernels, device.info.backend, device.info.arch))
    )


@dataclass
class Tally:
    """How many places are wrong, and the first and last. `Instruments.read` fills it in."""

    count: int = 0
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class Comparison:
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


def expected_type(dtype: DType) -> DType:
    """The type in which the reference for a `dtype` output is kept."""
    return np.dtype(np.float32) if kind_of(dtype) == "float" and dtype.itemsize < 4 else dtype


class Instruments:
    """Checks are enqueued one by one, and their tallies all come back with one `read`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        names = ("checksum", "find_changed", "find_overwritten")
        on_streams = ("gate", "nothing") if isinstance(device._backend, Streams) else ()
        on_cpu = ("add_halves",) if device.info.kind == "cpu" else ()
        self.module = build(device, "memory.h", names + on_streams + on_cpu)
        self._report = device.zeros(_REPORT_WORDS, np.uint32)
        self._open: list[tuple[Tally, int]] = []  # with the index that its chunk starts at
        self._comparer = functools.cache(self._make_comparer)

    def _geometry(self, count: int) -> dict[str, int]:
        info = self.device.info
        if info.kind == "cpu":
            return {"grid": min(count // 4096 + 1, 4 * info.compute_units), "block": 1}
        return {"grid": min(count // 256 + 1, 8 * info.compute_units), "block": 256}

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
            kernel, slot = self.module["find_overwritten"], self._slot(0, tally)
            kernel(memory, offset, nbytes, pattern, self._report, slot, **self._geometry(nbytes))
        return tally

    def changed(self, memory: DeviceArray, offset: int, original: DeviceArray, width: int) -> Tally:
        """Elements of `width` bytes, from `offset` on, that differ from those of `original`."""
        tally = Tally()
        for start in range(0, original.nbytes, _CHUNK):
            nbytes, slot = min(_CHUNK, original.nbytes - start), self._slot(start // width, tally)
            self.module["find_changed"](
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
        self._read_all(memory, self._slot(0, tally))
        return tally

    def _read_all(self, memory: DeviceArray, slot: int) -> None:
        count = memory.nbytes // 16
        words = memory.window(0, 4 * count, np.uint32)
        self.module["checksum"](words, count, self._report, slot, **self._geometry(count))

    @functools.cached_property
    def ballast(self) -> DeviceArray:
        """Zeros, many times the size of the cache."""
        return self.device.zeros(
            COLD_FACTOR * max(self.device.info.cache_nbytes, 1 << 20), np.uint8
        )

    def evict(self) -> None:
        """Push everything out of the device's cache."""
        self._read_all(self.ballast, _REPORT_WORDS - 1)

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
        return build(self.device, "compare.h", ("compare",), KIND=f"'{kind}'", BITS=bits), table

    def compare(self, job: Comparison) -> dict[str, Tally]:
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
def instruments_of(device: Device) -> Instruments:
    return Instruments(device)
