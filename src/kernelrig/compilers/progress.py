"""Saying on stderr that a long compile is still running. Quick ones print nothing."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from kernelrig.compilers import registry
from kernelrig.compilers.unit import Unit

INTERVAL_S = 15.0


class _Compiles:
    """The compiles of this process and its workers. Together they print one line per interval."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: list[threading.Event] = []
        self._finished = 0
        self._printed_s = 0.0

    @contextlib.contextmanager
    def shown(self, unit: Unit) -> Iterator[None]:
        """Report on `unit` while the body of the `with` compiles it, or waits for that."""
        ended = threading.Event()
        title = f"{registry.name_for(unit)} has been compiling {Path(unit.snapshot.name).name}"
        with self._lock:
            self._running.append(ended)
        threading.Thread(target=self._report, args=(title, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with self._lock:
                self._running.remove(ended)
                self._finished += 1

    def _report(self, title: str, ended: threading.Event) -> None:
        started_s = time.monotonic()
        while not ended.wait(INTERVAL_S):
            with self._lock:
                if (now_s := time.monotonic()) - self._printed_s >= 0.9 * INTERVAL_S:
                    self._printed_s = now_s
                    counts = f"{len(self._running)} running, {self._finished} finished"
                    print(f"{title} for {now_s - started_s:.0f} s ({counts})", file=sys.stderr)


shown = _Compiles().shown
