"""One device's worker, as seen from outside its process.

Whatever a candidate does to that process, a call here returns the candidate's outcome.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Concatenate, TypeVar

from msgspec.structs import replace

from kernelrig.errors import ArgumentError, DeviceError, DeviceMemoryError, OpError
from kernelrig.measure.functions.errors import ChangedProcess, Raised, Unavailable
from kernelrig.measure.validation.datasets import Kind
from kernelrig.measure.validation.trial import Placement
from kernelrig.ops.building import BuiltPlan
from kernelrig.tune.workers.device_service import DeviceService
from kernelrig.tune.workers.hardware_lock import hardware_lock
from kernelrig.tune.workers.messages import (
    FinalTimes,
    GuardPageFault,
    Outcome,
    Prepared,
    ProbeResult,
    ProblemSetup,
    WorkerInfo,
)
from kernelrig.tune.workers.packed_function import Built
from kernelrig.tune.workers.process import Args, Died, Process, RestartableProcess, TimedOut

_Result = TypeVar("_Result")

_LONG_TIMEOUTS = 8  # an audit, and each finalist, gets this many times the timeout of a candidate
_STRESSES: dict[Kind, str] = {
    "large": "on large values it fails, which is harmless only if its inputs stay small",
    "ties": "on small whole numbers, which have ties and zeros, it fails. That is a fault unless "
    "its inputs have neither, or several answers are right (use an @op.validator() for those)",
}


@dataclass
class _Problem:
    """What is known of the current problem, even if its process is lost."""

    key: str
    prepared: Prepared | None = None
    missing_datasets: set[Kind] = field(default_factory=set)


class DeviceWorker:
    """Any thread may call it. Its calls take turns, also with other runs on the same device."""

    def __init__(self, spec: str | None) -> None:
        self._spec = spec
        self.process = RestartableProcess(DeviceService)
        self._lock = threading.RLock()
        self._opened: tuple[Process[DeviceService], WorkerInfo] | None = None
        self._loaded: tuple[Process[DeviceService], str] | None = None  # with the setup's key
        self._problem = _Problem("")
        self._has_checked_sanitizer = False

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
        """The process, with the inputs and the reference's results of `setup` on its device.

        The reference has no deadline at a problem that the user chose. At a probe, TimedOut.
        """
        was_used = self._loaded is not None and self._loaded[0] is self.process.get()
        self.describe()
        process = self.process.get()
        if self._loaded == (process, setup.key):
            return process
        self._loaded = (process, "")
        if self._problem.key != setup.key:
            self._problem = _Problem(setup.key)
        known = self._problem.prepared
        try:
            process.call(None, DeviceService.load, setup)
            timeout_s = setup.timeout_s if setup.is_probe else None
            answers = known.answers if known else None
            prepared = process.call(timeout_s, DeviceService.prepare, answers)
        except TimedOut:
            self.process.discard()
            raise
        except Died as death:
            self.process.discard()
            if was_used:  # a candidate may have left it damaged
                return self._prepared_for(setup)
            if death.killed:
                raise DeviceMemoryError("the worker was killed, most likely for memory") from None
            raise OpError(f"the inputs or the reference ended their process: {death}") from None
        self._problem.prepared, self._loaded = known or prepared, (process, setup.key)
        return process

    def _reference_s(self) -> float:
        return self._problem.prepared.reference_s if self._problem.prepared else 0.0

    def prepare(self, setup: ProblemSetup) -> float:
        """Returns the seconds that the op's inputs and reference took."""
        with self._exclusive():
            self._prepared_for(setup)
            return self._reference_s()

    def prepare_dataset(self, setup: ProblemSetup, kind: Kind) -> None:
        """Do now what the first audit would."""
        with self._exclusive():
            self._has_dataset(setup, kind)

    def _has_dataset(self, setup: ProblemSetup, kind: Kind) -> bool:
        """Make it ready. On data that it was not written for, a reference may crash or not end."""
        process, missing = self._prepared_for(setup), self._problem.missing_datasets
        timeout_s = setup.timeout_s + _LONG_TIMEOUTS * self._reference_s()
        try:
            if kind not in missing and process.call(timeout_s, DeviceService.prepare_dataset, kind):
                return True
        except (TimedOut, Died, DeviceError):
            self.process.discard()
        missing.add(kind)
        return False

    def evaluate(self, setup: ProblemSetup, built: Built, cutoff_us: float) -> Outcome:
        """Validate a candidate. Time it; or in an untimed run, audit and sanitize it."""
        with self._exclusive():
            outcome = self._confirming_crash(
                lambda: self._attempt(setup, 1, DeviceService.evaluate, built, cutoff_us)
            )
            kernels = outcome.kernels
            are_lost = not kernels and outcome.status not in ("ok", "skipped")  # with the process
            if are_lost and isinstance(built, BuiltPlan):
                kernels = self._attempt(setup, 1, DeviceService.list_kernels, built).kernels
            if not setup.timed and outcome.status == "ok":
                audited = self._audit(setup, built)
                outcome = replace(audited, warnings=outcome.warnings + audited.warnings)
            if setup.sanitizer and outcome.status not in ("skipped", "timeout"):
                outcome = self._sanitize(setup, setup.sanitizer, built, outcome)
            return replace(outcome, kernels=kernels)

    def _sanitize(
        self, setup: ProblemSetup, tool: Path, built: Built, validated: Outcome
    ) -> Outcome:
        """The sanitizer's processes have deadlines of their own, and end with the worker's."""
        if not isinstance(built, BuiltPlan):
            warning = f"only plans are sanitized: run this function under {tool.name} yourself"
            return replace(validated, warnings=(*validated.warnings, warning))
        process = self._prepared_for(setup)
        try:
            if not self._has_checked_sanitizer:
                process.call(None, DeviceService.check_sanitizer, tool)
                self._has_checked_sanitizer = True
            return process.call(None, DeviceService.sanitize, tool, built, validated)
        except Died as death:
            self.process.discard()
            raise DeviceError(f"the worker ended while it ran {tool}: {death}") from None

    def audit(self, setup: ProblemSetup, built: Built) -> Outcome:
        with self._exclusive():
            return self._audit(setup, built)

    def _audit(self, setup: ProblemSetup, built: Built) -> Outcome:
        def attempt() -> Outcome:
            has_other = self._has_dataset(setup, "other")
            # The audit of a function calls the reference again, on new inputs.
            extra = 0 if isinstance(built, BuiltPlan) else self._reference_s() / setup.timeout_s
            timeouts = _LONG_TIMEOUTS * (1 + extra)
            return self._attempt(setup, timeouts, DeviceService.audit, built, has_other)

        outcome = self._confirming_crash(attempt)
        if outcome.status != "ok":
            return outcome
        warnings = (self._stress(setup, built, kind) for kind in _STRESSES)
        return replace(outcome, warnings=tuple(filter(None, warnings)), audited=True)

    def _stress(self, setup: ProblemSetup, built: Built, kind: Kind) -> str | None:
        """The user may know the range of the inputs, so even a crash here is only a warning."""

        def attempt() -> Outcome:
            if not self._has_dataset(setup, kind):
                return Outcome("ok")
            extra = self._reference_s() / setup.timeout_s  # it may call the reference once more
            return self._attempt(
                setup, 1 + _LONG_TIMEOUTS * extra, DeviceService.stress, built, kind
            )

        outcome = self._confirming_crash(attempt)
        is_fine = outcome.status in ("ok", "skipped")
        return None if is_fine else f"{_STRESSES[kind]}: {outcome.detail}"

    def _confirming_crash(self, attempt: Callable[[], _Result]) -> _Result:
        """A crash must happen again in a fresh process: an earlier candidate may have caused it."""
        result = attempt()
        return attempt() if isinstance(result, Outcome) and result.status == "crashed" else result

    def _attempt(
        self,
        setup: ProblemSetup,
        timeouts: float,
        method: Callable[Concatenate[DeviceService, Args], _Result],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> _Result | Outcome:
        """Call `method`, with a deadline of so many `timeouts`. If it fails, an Outcome."""
        process, timeout_s = self._prepared_for(setup), timeouts * setup.timeout_s
        try:
            return process.call(timeout_s, method, *args, **named)
        except TimedOut:
            detail = f"it did not finish in {timeout_s:.3g} s"
            outcome = Outcome("timeout", detail, timeout_s=setup.timeout_s)
        except GuardPageFault as error:
            outcome = Outcome("out_of_bounds", str(error))
        except (DeviceError, Raised) as error:
            outcome = Outcome("crashed", str(error))
        except ChangedProcess as error:
            outcome = Outcome("wrong", str(error))
        except Unavailable as error:
            outcome = Outcome("compile_error", str(error), repeatable=False)
        except Died as death:
            detail = f"it ended its process: {death}"
            outcome = Outcome("crashed", detail, repeatable=not death.killed)
        self.process.discard()
        return outcome

    def probe(self, setup: ProblemSetup, built: BuiltPlan, placement: Placement) -> ProbeResult:
        with self._exclusive():
            try:
                outcome = self._confirming_crash(
                    lambda: self._attempt(setup, 1, DeviceService.probe, built, placement)
                )
            except TimedOut:
                return ProbeResult(None, reference_timeout_s=setup.timeout_s)
            except DeviceMemoryError as error:
                return ProbeResult(Outcome("skipped", str(error), repeatable=False))
            except (OpError, ArgumentError):
                return ProbeResult(None)
            if placement.in_place and outcome.status == "out_of_bounds":
                self.process.discard()  # indices from overwritten data may have reached anywhere
            runs_s = ProbeResult.RUNS * (outcome.run_us or 0) / 1e6
            return ProbeResult(outcome, self._reference_s() + runs_s)

    def time_finalists(
        self, setup: ProblemSetup, finalists: Sequence[Built], with_baseline: bool
    ) -> FinalTimes | Outcome:
        """An Outcome says why they could not be timed."""
        timeouts, method = _LONG_TIMEOUTS * (len(finalists) + 1), DeviceService.time_finalists
        with self._exclusive():
            return self._confirming_crash(
                lambda: self._attempt(setup, timeouts, method, finalists, with_baseline)
            )
