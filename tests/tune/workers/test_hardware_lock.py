import errno
import fcntl
import platform
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tune.runs import OPS, command, wait_until

from kernelrig.tune.rounds import context
from kernelrig.tune.workers import hardware_lock as locks
from kernelrig.tune.workers.process import Stopped

NEVER = threading.Event()


def is_held(path):
    with path.open("a+") as file:
        return not locks._try_lock(file, exclusive=True)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def test_a_run_that_waits_says_so_and_obeys_its_budget(best, cache, monkeypatch):
    for name in ("_ALIVE_CHECK_S", "_LOCK_NOTICE_S", "_LOCK_PATIENCE_S"):
        monkeypatch.setattr(context, name, 0.1)
    (cache / "locks").mkdir(parents=True)
    with (path := cache / "locks" / f"{platform.node()}-{best.info.uid}").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        done = command("tune", OPS / "triple.py", "--shape=n=64", "--shape=n=65", "--budget=1")
    assert done.status == 1
    assert done.stderr.count(f"waiting for {best.id}: another run holds {path}") == 1
    assert "not finished within the budget: another run holds" in done.stdout
    assert "not reached within the budget" in done.stdout


def test_waiting_for_a_thread_of_this_process_does_not_count(cache):
    stopped = threading.Event()

    def wait():
        with locks.hardware_lock("card", stopped, exclusive=True):
            pass

    with ThreadPoolExecutor(1) as thread, locks.hardware_lock("card", NEVER, exclusive=False):
        waiting = thread.submit(wait)
        try:
            wait_until(locks.longest_wait)
            start = time.monotonic()  # an uninterrupted wait would be longer than the time since
            wait_until(lambda: locks.longest_wait().seconds < (time.monotonic() - start) / 2, 10)
        finally:
            stopped.set()
        assert isinstance(waiting.exception(), Stopped)
    assert locks.longest_wait() is None


@pytest.mark.parametrize("fault", ["read-only", "no locks"])
def test_a_cache_that_cannot_hold_the_lock(cache, tmp_path, monkeypatch, fault):
    def flock(file, how, real=fcntl.flock):
        if file.name.startswith(str(cache)):
            raise OSError(errno.ENOLCK, "No locks available")
        real(file, how)

    if fault == "read-only":
        cache.touch()  # unlike a mode, a file in the way stops root too
    else:
        monkeypatch.setattr(fcntl, "flock", flock)
    with locks.hardware_lock("card", NEVER, exclusive=True):
        (path,) = tmp_path.glob("kernelrig-locks-*/*-card")
        assert is_held(path)
    assert not is_held(path)


def test_a_shared_lock_is_taken_on_a_readable_file_as_nfs_demands(cache, monkeypatch):
    readable = []
    monkeypatch.setattr(fcntl, "flock", lambda file, how: readable.append(file.readable()))
    with locks.hardware_lock("card", NEVER, exclusive=False):
        assert set(readable) == {True}
