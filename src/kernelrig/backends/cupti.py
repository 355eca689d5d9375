"""CUPTI: the device's own record of when each kernel, copy and fill ran, on any stream."""

import ctypes
import functools
import struct
from collections.abc import Callable
from fractions import Fraction
from time import monotonic_ns
from typing import Any

from msgspec.structs import replace

from kernelrig.backends import cuda_toolkit
from kernelrig.backends.protocol import Activity
from kernelrig.errors import Error

_KINDS = _MEMCPY, _MEMSET, _KERNEL = 1, 2, 10  # CUpti_ActivityKind; 10 is CONCURRENT_KERNEL
_RECORD = struct.Struct("<I12xQQ")  # kind, start, end: where all three kinds of record have them
_NAME_OFFSET = 104  # in a kernel's record
_LAUNCH = struct.Struct("<64x3i4xi")  # in a kernel's record: block, dynamic shared bytes
_STREAM_OFFSETS = {_MEMCPY: 40, _MEMSET: 40, _KERNEL: 48}
_BUFFER_NBYTES = 1 << 20
_FLUSH_FORCED = 1

_Pointer = ctypes.POINTER(ctypes.c_void_p)
_Size = ctypes.POINTER(ctypes.c_size_t)
_buffers: dict[int, Any] = {}
_records: list[Activity] = []  # with times in ticks of CUPTI's clock


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(cuda_toolkit.load_library("cupti")))
    except (Error, RuntimeError, ValueError):
        return None


def _buffer_requested(buffer: Any, nbytes: Any, max_records: Any) -> None:
    memory = (ctypes.c_uint64 * (_BUFFER_NBYTES // 8))()
    _buffers[ctypes.addressof(memory)] = memory
    buffer[0], nbytes[0], max_records[0] = ctypes.addressof(memory), _BUFFER_NBYTES, 0


def _buffer_completed(
    _context: int, _stream: int, buffer: int, _nbytes: int, valid_nbytes: int
) -> None:
    library, record = _library(), ctypes.c_void_p()
    assert library is not None
    where = ctypes.c_void_p(buffer), ctypes.c_size_t(valid_nbytes), ctypes.byref(record)
    while library.cuptiActivityGetNextRecord(*where) == 0:
        kind, start, end = _RECORD.unpack(ctypes.string_at(record, _RECORD.size))
        if kind not in _KINDS:
            continue
        address, name = record.value or 0, b"memcpy" if kind == _MEMCPY else b"memset"
        x = y = z = shared_nbytes = 0
        if kind == _KERNEL:
            x, y, z, shared_nbytes = _LAUNCH.unpack(ctypes.string_at(record, _LAUNCH.size))
            name = ctypes.c_char_p.from_address(address + _NAME_OFFSET).value or b""
        stream = ctypes.c_uint32.from_address(address + _STREAM_OFFSETS[kind]).value
        _records.append(
            Activity(name.decode(errors="replace"), start, end, stream, x * y * z, shared_nbytes)
        )
    _buffers.pop(buffer, None)


_CALLBACKS = (
    ctypes.CFUNCTYPE(None, _Pointer, _Size, _Size)(_buffer_requested),
    ctypes.CFUNCTYPE(
        None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t
    )(_buffer_completed),
)


def activities(
    work: Callable[[], object], synchronize: Callable[[], None]
) -> list[Activity] | None:
    library = _library()
    if library is None or library.cuptiActivityRegisterCallbacks(*_CALLBACKS):
        return None
    synchronize()
    _records.clear()
    clocks_before = _read_clocks(library)
    try:
        if any(library.cuptiActivityEnable(kind) for kind in _KINDS):
            return None
        work()
        synchronize()
    finally:
        for kind in _KINDS:
            library.cuptiActivityDisable(kind)
        library.cuptiActivityFlushAll(_FLUSH_FORCED)
    tick_ns = _tick_ns(clocks_before, _read_clocks(library))
    found = [
        replace(r, start_ns=_ns(r.start_ns, tick_ns), end_ns=_ns(r.end_ns, tick_ns))
        for r in _records
    ]
    return sorted(found, key=lambda activity: activity.start_ns)


def _read_clocks(library: ctypes.CDLL) -> tuple[int, int]:
    """CUPTI's clock and the host's nanoseconds at one moment: the least interrupted of 5 tries."""
    ticks, tries = ctypes.c_uint64(), []
    for _ in range(5):
        before_ns = monotonic_ns()
        library.cuptiGetTimestamp(ctypes.byref(ticks))
        tries.append((monotonic_ns() - before_ns, ticks.value, before_ns))
    return min(tries)[1:]


def _tick_ns(before: tuple[int, int], after: tuple[int, int]) -> Fraction:
    """A nanosecond, unless torch.profiler has run: it leaves CUPTI counting the CPU's cycles."""
    measured = Fraction(after[1] - before[1], max(after[0] - before[0], 1))
    return Fraction(1) if abs(measured - 1) < 0.02 else measured


def _ns(ticks: int, tick_ns: Fraction) -> int:
    return ticks * tick_ns.numerator // tick_ns.denominator
