"""CUPTI's records, from a stand-in for the library, whose clock the test chooses."""

import ctypes
import itertools
import struct

import pytest

from kernelrig.backends import cupti


class Library:
    """Reports a kernel from 1 to 4 µs, and a copy from 0 to 1 µs."""

    def __init__(self, now_ns, ticks_per_ns):
        self._now_ns, self._rate = now_ns, ticks_per_ns
        self._symbol = ctypes.create_string_buffer(b"saxpy")
        self._records = [self._record(10, 1000, 4000), self._record(1, 0, 1000)]
        self._unread = iter(self._records)

    def _record(self, kind, *span_ns):
        start, end = (int((10**9 + ns) * self._rate) for ns in span_ns)
        data = struct.pack("<I12xQQ72xQ", kind, start, end, ctypes.addressof(self._symbol))
        return ctypes.create_string_buffer(data)

    def cuptiActivityRegisterCallbacks(self, requested, completed):
        self._completed = completed

    def cuptiActivityEnable(self, kind):
        return 0

    cuptiActivityDisable = cuptiActivityEnable

    def cuptiActivityFlushAll(self, flags):
        self._completed(None, 0, 8, 0, 0)

    def cuptiActivityGetNextRecord(self, buffer, nbytes, record):
        if (found := next(self._unread, None)) is not None:
            record._obj.value = ctypes.addressof(found)
        return found is None

    def cuptiGetTimestamp(self, ticks):
        ticks._obj.value = int(self._now_ns() * self._rate)


@pytest.mark.parametrize("ticks_per_ns", [1, 2.125])
def test_durations_are_nanoseconds_whatever_clock_another_profiler_left(monkeypatch, ticks_per_ns):
    now_ns = itertools.count(step=800).__next__
    library = Library(now_ns, ticks_per_ns)
    monkeypatch.setattr(cupti, "_library", lambda: library)
    monkeypatch.setattr(cupti, "monotonic_ns", now_ns)
    found = cupti.activities(lambda: None, lambda: None)
    assert [(a.name, a.end_ns - a.start_ns) for a in found] == [("memcpy", 1000), ("saxpy", 3000)]
