"""Taking turns on a piece of hardware, among all the runs of one user."""

import contextlib
import fcntl
import platform
import threading
from collections.abc import Iterator

from kernelrig import _files
from kernelrig.tune.workers.process import Stopped

_POLL_S = 0.005


@contextlib.contextmanager
def hardware_lock(uid: str, stopped: threading.Event, *, exclusive: bool) -> Iterator[None]:
    """Raises Stopped if `stopped` is set while it waits."""
    name = f"{platform.node()}-{uid}"  # the machines of a cluster may share a home
    with (_files.cache_directory("locks") / name).open("a+") as file:
        while True:  # a blocking flock could not be interrupted
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            if stopped.wait(_POLL_S):
                raise Stopped
        yield
