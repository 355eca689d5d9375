"""Taking turns on a piece of hardware, among all the runs of one user."""

import contextlib
import fcntl
import os
import platform
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from kernelrig import _files
from kernelrig.errors import DeviceError
from kernelrig.tune.workers.process import Stopped

_POLL_S = 0.005


class HardwareBusy(DeviceError):
    """The budget ended while another run held the hardware."""


@dataclass(frozen=True, order=True)
class Wait:
    """How long a process has waited for the lock at `path`."""

    seconds: float
    path: str


@dataclass(eq=False)
class _Request:
    """A thread's request for a lock. `since` is when this process last had it or began to wait."""

    path: str
    is_granted: bool = False
    since: float = field(default_factory=time.monotonic)


_requests: set[_Request] = set()


def held_paths() -> set[str]:
    """Of the locks that this process has now."""
    return {request.path for request in _requests.copy() if request.is_granted}


def longest_wait() -> Wait | None:
    """Of this process's threads, for another process."""
    waiting = (request for request in _requests.copy() if not request.is_granted)
    return max((Wait(time.monotonic() - each.since, each.path) for each in waiting), default=None)


@contextlib.contextmanager
def hardware_lock(uid: str, stopped: threading.Event, *, exclusive: bool) -> Iterator[None]:
    """Raises Stopped if `stopped` is set while it waits."""
    with _lock_file(f"{platform.node()}-{uid}") as file:  # a cluster's machines may share a home
        _requests.add(request := _Request(file.name))
        try:
            while not _try_lock(file, exclusive=exclusive):  # a blocking one cannot be interrupted
                if file.name in held_paths():
                    request.since = time.monotonic()
                if stopped.wait(_POLL_S):
                    raise Stopped
            request.is_granted = True
            yield
        finally:
            _requests.discard(request)


def _try_lock(file: IO[str], *, exclusive: bool) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock_file(name: str) -> IO[str]:
    """In the cache; or on this machine's own disk, if the cache is read-only or has no locks."""
    try:
        return _lockable(_files.cache_directory("locks") / name)
    except OSError:
        folder = Path(tempfile.gettempdir(), f"kernelrig-locks-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise DeviceError(f"{folder} is another user's: set KERNELRIG_CACHE") from None
        return _lockable(folder / name)


def _lockable(path: Path) -> IO[str]:
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(path.open("a+"))  # NFS gives a shared lock only to readers
        if _try_lock(file, exclusive=False):
            fcntl.flock(file, fcntl.LOCK_UN)
        on_failure.pop_all()
        return file
