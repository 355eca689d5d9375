"""What a timer is given: something to run, on copies of its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelrig.errors import DeviceMemoryError
from kernelrig.measure.timing.cache_flush import COLD_FACTOR
from kernelrig.memory.array import DeviceArray, repeat_start
from kernelrig.memory.device import Device
from kernelrig.memory.rotation import plan_rotation

MAX_COPIES = 256


@dataclass
class Copies:
    """Sets of buffers to rotate through. Calls that share them share the cursor too."""

    count: int
    nbytes: int  # that one run touches
    restore: Callable[[], None] | None = None  # undoes what runs did to their inputs
    is_all_data: bool = True  # False if the call holds other arrays, which rotation leaves hot
    cursor: int = 0  # the copy that is next
    last_user: object = None  # the sampler that ran on them last

    def cover(self, cache_nbytes: int, runs: int | None = None) -> bool:
        """Whether a round, or that many `runs`, passes enough data through the cache."""
        nbytes = self.nbytes * min(self.count, runs or self.count)
        return self.is_all_data and nbytes >= COLD_FACTOR * cache_nbytes


@dataclass(frozen=True)
class TimedCall:
    """`run(i)` enqueues the work on copy `i`, on the current stream."""

    run: Callable[[int], object]
    copies: Copies | None  # None: its arrays cannot be rotated
    hot: bool = False
    is_user_code: bool = False  # unlike a plan, it may synchronize or use other streams
    has_private_streams: bool = False  # it ignores the current stream, and waits for its own
    may_overlap: bool = False  # a `pdl=True` launch may start during the previous run
    on_host: bool = False  # it is known to reach no device
    is_warm: bool = False  # it has just run, so it has nothing left to compile, load or allocate

    @classmethod
    def closure(cls, work: Callable[[], object], *, hot: bool = False) -> "TimedCall":
        return cls(lambda _: work(), None, hot)

    @property
    def needs_eviction_each_run(self) -> bool:
        """Whether it uses arrays that cannot be rotated, and they should be cold."""
        return not self.hot and not (self.copies and self.copies.is_all_data)

    def warm_up(self) -> None:
        """Run on the copy that will be needed last."""
        copies = self.copies
        self.run(0 if self.hot or copies is None else (copies.cursor - 1) % copies.count)
        if copies is not None and copies.restore:
            copies.cursor = 0


def copies_needed(cache_nbytes: int, touched_nbytes: int) -> int:
    return min(-(-COLD_FACTOR * cache_nbytes // max(touched_nbytes, 1)) or 1, MAX_COPIES)


@dataclass(frozen=True)
class Rotated:
    """Copies of some buffers in one allocation, at `offsets[copy][buffer]`; None if empty."""

    memory: DeviceArray
    offsets: Sequence[Sequence[int | None]]

    @classmethod
    def allocate(cls, device: Device, pool: str, sizes: Sequence[int], count: int) -> "Rotated":
        """`count` copies, or as many as fit in a quarter of the device's memory."""
        align = max(device.info.base_alignment, 256)
        most = max(min(count, device.info.memory_nbytes // 4 // max(sum(sizes), 1)), 1)
        rotation = plan_rotation([sizes], 2**62, align=align, max_copies=most)
        try:
            device.pool("timing").resize(**{pool: (max(rotation.size, 1), np.uint8)})
        except DeviceMemoryError:
            if most == 1:
                raise
            return cls.allocate(device, pool, sizes, 1)
        return cls(device.pool("timing").device[pool], rotation.offsets(0))

    def buffer(self, copy: int, index: int, nbytes: int) -> DeviceArray:
        return self.memory.window(self.offsets[copy][index] or 0, nbytes, np.uint8)

    def replicate(self) -> None:
        """Give every copy the contents of the first."""
        if len(self.offsets) == 1:
            return
        unit = min(offset for offset in self.offsets[1] if offset is not None)
        repeat_start(self.memory, unit)
