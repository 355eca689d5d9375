"""Compiling each distinct unit once, for all problems and all runs that share a results file."""

import uuid
from concurrent.futures import Future

import msgspec

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers.cache import FORMAT
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError
from kernelrig.tune.fleet import Fleet
from kernelrig.tune.jobs import Outcome
from kernelrig.tune.store import Store


class Built(msgspec.Struct, frozen=True):
    """The hash of a binary in the store, or else why there is none."""

    digest: str | None = None
    failure: Outcome | None = None
    run: str = ""  # that met the failure
    misnamed: bool = False  # the source is fine, but lacks what the plan asks of it


class Builds:
    def __init__(self, fleet: Fleet, store: Store, timeout_s: float) -> None:
        self._fleet, self._store, self._timeout_s = fleet, store, timeout_s
        self.run = uuid.uuid4().hex
        self.running: dict[str, Future[Binary | Outcome]] = {}  # by the unit's key
        self._passing: dict[str, Built] = {}  # failures that are not to be stored

    def _fact(self, key: str) -> str:
        return digest_of("build", FORMAT, key, self._fleet.site.compiler)

    def poll(self, unit: Unit) -> Built | None:
        """The result, or None while it is being compiled, which this starts."""
        if (key := unit.key()) in self.running:
            return None
        known = self._passing.get(key) or self._store.recall(self._fact(key), Built)
        if known and (known.failure is None or known.failure.holds_for(self._timeout_s)):
            return known
        self.running[key] = self._fleet.compile(unit, self._timeout_s)
        return None

    def collect(self) -> set[str]:
        """Take in the compilations that have ended, and return their units' keys."""
        ended = {key for key, future in self.running.items() if future.done()}
        for key in ended:
            built = self._built(self.running.pop(key))
            if built.failure is None or built.failure.lasting:
                self._store.remember(self._fact(key), built)
            else:
                self._passing[key] = built
        return ended

    def _built(self, future: Future[Binary | Outcome]) -> Built:
        try:
            result = future.result()
        except ArgumentError as error:
            failure = Outcome("compile_error", str(error), lasting=False)
            return Built(failure=failure, run=self.run, misnamed=True)
        if isinstance(result, Binary):
            return Built(self._store.add(result))
        return Built(failure=result, run=self.run)

    def cancel_waiting(self) -> None:
        """Drop the compilations that have not begun."""
        self.running = {key: each for key, each in self.running.items() if not each.cancel()}
