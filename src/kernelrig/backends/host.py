"""Facts about the processor that this process runs on."""

import contextlib
import functools
import os
from pathlib import Path

_ASSUMED_CACHE_NBYTES = 32 << 20  # where the system does not say


def cores() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def cache_nbytes() -> int:
    """All last-level caches together. (Intel's OpenCL reports one core's second level instead.)"""
    caches = {}
    for cache in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            level, cpus, size = (
                (cache / name).read_text().strip() for name in ("level", "shared_cpu_list", "size")
            )
            caches[level, cpus] = int(size.removesuffix("K")) << 10
    last = max((level for level, _ in caches), default=None)
    return sum(n for (level, _), n in caches.items() if level == last) or _ASSUMED_CACHE_NBYTES
