"""Compiling each distinct unit once, for all problems and all runs that share a results file."""

import uuid
from concurrent.futures import Future

import msgspec

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers.cache import FORMAT
from kernelrig.compilers.unit import Unit
from kernelrig.tune.fleet import Fleet
from kernelrig.tune.jobs import Outcome
from kernelrig.tune.store import Store


class Built(msgspec.Struct, frozen=True):
    """The hash of a binary in the store, or else why there is none."""

    digest: str | None = None
    failure: Outcome | None = None
    run: str = ""  # that met the failure


class Builds:
    def __init__(self, fleet: Fleet, store: Store, timeout_s: float) -> None:
        self._fleet, self._store, self._timeout_s = fleet, store, timeout_s
        self.run = uuid.uuid4().hex
        self.running: dict[str, Future[Binary | Outcome]] = {}
        self._passing: dict[str, Built] = {}  # failures that are not to be stored

    def poll(self, unit: Unit) -> Built | None:
        """The result, or None while it is being compiled, which this starts."""
        key = digest_of("build", FORMAT, unit.key(), self._fleet.site.compiler)
        if key in self.running:
            return None
        known = self._passing.get(key) or self._store.recall(key, Built)
        if known and (known.failure is None or known.failure.holds_for(self._timeout_s)):
            return known
        self.running[key] = self._fleet.compile(unit, self._timeout_s)
        return None

    def collect(self) -> bool:
        """Take in the compilations that have ended. True if there were any."""
        ended = [key for key, future in self.running.items() if future.done()]
        for key in ended:
            result = self.running.pop(key).result()
            if isinstance(result, Binary):
                self._store.remember(key, Built(self._store.add(result)))
            elif result.lasting:
                self._store.remember(key, Built(failure=result, run=self.run))
            else:
                self._passing[key] = Built(failure=result, run=self.run)
        return bool(ended)

    def cancel_waiting(self) -> None:
        """Drop the compilations that have not begun."""
        self.running = {key: each for key, each in self.running.items() if not each.cancel()}
