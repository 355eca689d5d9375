"""The device's own record of when each kernel ran, for work that waits for the host midway."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from kernelrig.backends.protocol import Activity

_KINDS = (1, 2, 10)  # CUPTI_ACTIVITY_KIND_MEMCPY, _MEMSET, _CONCURRENT_KERNEL
_RECORD = struct.Struct("<I12xQQ")  # kind, start, end: where all three kinds of record have them
_BUFFER_NBYTES = 1 << 20
_FLUSH_FORCED = 1

_Pointer = ctypes.POINTER(ctypes.c_void_p)
_Size = ctypes.POINTER(ctypes.c_size_t)
_buffers: dict[int, Any] = {}
_records: list[Activity] = []


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        from cuda import pathfinder

        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except (ImportError, RuntimeError, ValueError):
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
        if kind in _KINDS:
            _records.append(Activity(start, end))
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
    try:
        if any(library.cuptiActivityEnable(kind) for kind in _KINDS):
            return None
        work()
        synchronize()
    finally:
        for kind in _KINDS:
            library.cuptiActivityDisable(kind)
        library.cuptiActivityFlushAll(_FLUSH_FORCED)
    return sorted(_records, key=lambda activity: activity.start_ns)
