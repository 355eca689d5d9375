"""One device's worker, as seen from outside its process.

Whatever a candidate does to that process, a call here returns the candidate's outcome.
"""

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping, Sequence

from kernelrig.abi.dtypes import HostArray
from kernelrig.errors import ArgumentError, DeviceError, DeviceMemoryError, Error, OpError
from kernelrig.ops.building import BuiltPlan
from kernelrig.tune.workers.device_service import DeviceService
from kernelrig.tune.workers.hardware_lock import hardware_lock
from kernelrig.tune.workers.messages import (
    FinalTimes,
    GuardPageFault,
    Outcome,
    ProblemSetup,
    WorkerInfo,
)
from kernelrig.tune.workers.process import Died, Process, RestartableProcess, TimedOut

_FINAL_TIMEOUTS = 8  # a finalist gets this many times the timeout of a candidate


class DeviceWorker:
    """Any thread may call it. Its calls take turns, also with other runs on the same device."""

    def __init__(self, spec: str | None) -> None:
        self._spec = spec
        self.process = RestartableProcess(DeviceService)
        self._lock = threading.RLock()
        self._opened: tuple[Process[DeviceService], WorkerInfo] | None = None
        self._prepared: tuple[Process[DeviceService], str] | None = None  # with the setup's key
        # The reference's results for one setup, which spare a new process computing them again.
        self._expected: tuple[str, Mapping[str, HostArray] | None] = ("", None)

    def describe(self) -> WorkerInfo:
        """Open the device, unless the current process has."""
        with self._lock:
            process = self.process.get()
            if self._opened is None or self._opened[0] is not process:
                try:
                    self._opened = process, process.call(None, DeviceService.open, self._spec)
                except Died as death:
                    self.process.discard()
                    raise DeviceError(f"a worker could not open the device: {death}") from None
            return self._opened[1]

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            uid = self.describe().device.uid
            with hardware_lock(uid, self.process.stopped, exclusive=True):
                yield

    def _prepared_for(self, setup: ProblemSetup) -> Process[DeviceService]:
        """The process, with the inputs and the reference's results of `setup` on its device."""
        was_used = self._prepared is not None and self._prepared[0] is self.process.get()
        self.describe()
        process = self.process.get()
        if self._prepared != (process, setup.key):
            self._prepared = (process, "")
            known = self._expected[1] if self._expected[0] == setup.key else None
            try:
                self._expected = setup.key, process.call(None, DeviceService.prepare, setup, known)
            except Died as death:
                self.process.discard()
                if was_used:  # a candidate may have left it damaged
                    return self._prepared_for(setup)
                if death.killed:
                    raise DeviceMemoryError(
                        "the worker was killed, most likely for memory"
                    ) from None
                raise OpError(f"the inputs or the reference ended their process: {death}") from None
            self._prepared = process, setup.key
        return process

    def prepare(self, setup: ProblemSetup) -> None:
        with self._exclusive():
            self._prepared_for(setup)

    def evaluate(self, setup: ProblemSetup, built: BuiltPlan, cutoff_us: float) -> Outcome:
        """Validate a candidate, and time it unless it is plainly slower than `cutoff_us`."""
        with self._exclusive():
            outcome = self._attempt(setup, built, cutoff_us)
            return self._confirm_crash(setup, built) if outcome.status == "crashed" else outcome

    def _confirm_crash(self, setup: ProblemSetup, built: BuiltPlan) -> Outcome:
        """Try again in a fresh process, as an earlier candidate may have damaged the last."""
        return self._attempt(setup, built, math.inf)

    def _attempt(self, setup: ProblemSetup, built: BuiltPlan, cutoff_us: float) -> Outcome:
        process, timeout_s = self._prepared_for(setup), setup.timeout_s
        try:
            return process.call(timeout_s, DeviceService.evaluate, built, cutoff_us)
        except TimedOut:
            detail = f"it did not finish in {timeout_s:g} s"
            outcome = Outcome("timeout", detail, timeout_s=timeout_s)
        except GuardPageFault as error:
            outcome = Outcome("out_of_bounds", str(error))
        except DeviceError as error:
            outcome = Outcome("crashed", str(error))
        except Died as death:
            detail = f"it ended its process: {death}"
            outcome = Outcome("crashed", detail, repeatable=not death.killed)
        self.process.discard()
        return outcome

    def probe(self, setup: ProblemSetup, built: BuiltPlan) -> Outcome | None:
        """Like `evaluate`, but None if the op's own functions cannot handle these sizes."""
        try:
            return self.evaluate(setup, built, 0.0)
        except (OpError, ArgumentError, DeviceMemoryError):
            return None

    def time_finalists(
        self, setup: ProblemSetup, finalists: Sequence[BuiltPlan]
    ) -> FinalTimes | str:
        """Their times, or the reason why none could be taken."""
        with self._exclusive():
            process = self._prepared_for(setup)
            timeout_s = _FINAL_TIMEOUTS * setup.timeout_s * (len(finalists) + 1)
            try:
                return process.call(timeout_s, DeviceService.time_finalists, finalists)
            except OpError:
                raise
            except (TimedOut, Died, Error) as error:
                self.process.discard()
                return str(error) or "it timed out"
