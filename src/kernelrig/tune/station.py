"""One device and one machine's compilers, as seen from outside their processes.

Whatever a candidate does to a worker, a call here returns its outcome.
"""

import contextlib
import fcntl
import platform
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from kernelrig import _files
from kernelrig.abi.signature import Binary
from kernelrig.compilers.unit import Unit
from kernelrig.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    DeviceMemoryError,
    Error,
    OpError,
)
from kernelrig.tune.jobs import Final, Outcome, Setting, Site, StrayAccess, Variant
from kernelrig.tune.process import Died, Process, TimedOut

_MIN_COMPILE_TIMEOUT_S = 120
_LOCK_POLL_S = 0.005
_FINAL_RUNS = 8  # a finalist gets this many times its deadline


class Stopped(Exception):
    """The run is over; nobody wants this result."""


class _Seat:
    """A place for one worker, which is replaced whenever it is lost."""

    def __init__(self, service: str, environment: dict[str, str] | None = None) -> None:
        self._service, self._environment = service, environment
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._process: Process | None = None

    def occupant(self) -> Process:
        with self._lock:
            if self._stopped.is_set():
                raise Stopped
            self._process = self._process or Process(self._service, self._environment)
            return self._process

    @contextlib.contextmanager
    def holding(self, uid: str, *, alone: bool) -> Iterator[None]:
        """A lock on a piece of hardware, among all of this user's runs."""
        name = f"{platform.node()}-{uid}"  # the machines of a cluster may share a home
        with (_files.cache_directory("locks") / name).open("a") as file:
            while True:  # a blocked flock could not be told to stop
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                    break
                if self._stopped.wait(_LOCK_POLL_S):
                    raise Stopped
            yield

    def vacate(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.close()

    def stop(self) -> None:
        """End a call in flight, from any thread, and allow no more."""
        with self._lock:
            self._stopped.set()
            if self._process is not None:
                self._process.kill()


class Compilers:
    """Worker processes that compile. `ready` of them start now, while a device opens."""

    def __init__(self, count: int, ready: int = 0) -> None:
        quiet = {"OPENBLAS_NUM_THREADS": "1"}  # NumPy's threads would only slow the start
        self.seats = [
            _Seat("kernelrig.tune.compile_service:CompileService", quiet) for _ in range(count)
        ]
        self._idle: queue.LifoQueue[_Seat] = queue.LifoQueue()
        for seat in reversed(self.seats):
            self._idle.put(seat)
        for seat in self.seats[:ready]:
            seat.occupant()

    def compile(self, unit: Unit, timeout_s: float, on_device: bool) -> Binary | Outcome:
        """`on_device` says that the processor is also the device, so timing must be left alone."""
        seat = self._idle.get()
        try:
            with seat.holding("cpu", alone=False) if on_device else contextlib.nullcontext():
                return self._compile(seat, unit, max(timeout_s, _MIN_COMPILE_TIMEOUT_S))
        finally:
            self._idle.put(seat)

    def _compile(self, seat: _Seat, unit: Unit, timeout_s: float) -> Binary | Outcome:
        for _ in range(2):  # a crash must happen again in a fresh worker
            try:
                binary: Binary = seat.occupant().call("build", unit, timeout_s=timeout_s)
                return binary
            except CompileError as error:
                return Outcome("compile_error", str(error))
            except TimedOut:
                seat.vacate()
                detail = f"the compiler did not finish in {timeout_s:g} s"
                return Outcome("timeout", detail, timeout_s=timeout_s)
            except Died as death:
                seat.vacate()
                crash = Outcome(
                    "compile_error", f"the compiler crashed: {death}", lasting=not death.killed
                )
        return crash


class Station:
    """A device in a worker process. Its calls take turns."""

    def __init__(self, spec: str | None) -> None:
        self._spec = spec
        self.seat = _Seat("kernelrig.tune.device_service:DeviceService")
        self._turn = threading.RLock()
        self._site: tuple[Process, Site] | None = None
        self._prepared: tuple[Process, str] | None = None
        self._answers: tuple[str, Any] = ("", None)

    def describe(self) -> Site:
        with self._turn:
            process = self.seat.occupant()
            if self._site is None or self._site[0] is not process:
                try:
                    self._site = process, process.call("describe", self._spec)
                except Died as death:
                    self.seat.vacate()
                    raise DeviceError(f"a worker could not open the device: {death}") from None
            return self._site[1]

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._turn, self.seat.holding(self.describe().info.uid, alone=True):
            yield

    def _ready_for(self, setting: Setting) -> Process:
        """The worker, holding `setting`. No deadline applies: the reference is not on trial."""
        used = self._prepared is not None and self._prepared[0] is self.seat.occupant()
        self.describe()
        process = self.seat.occupant()
        if self._prepared != (process, setting.key):
            self._prepared = (process, "")
            known = self._answers[1] if self._answers[0] == setting.key else None
            try:
                self._answers = setting.key, process.call("prepare", setting, known)
            except Died as death:
                self.seat.vacate()
                if used:  # a candidate may have left it damaged
                    return self._ready_for(setting)
                if death.killed:
                    raise DeviceMemoryError(
                        "the worker was killed, most likely for memory"
                    ) from None
                raise OpError(f"the inputs or the reference ended their process: {death}") from None
            self._prepared = process, setting.key
        return process

    def prepare(self, setting: Setting) -> None:
        with self._alone():
            self._ready_for(setting)

    def evaluate(self, setting: Setting, variant: Variant, cutoff_us: float) -> Outcome:
        with self._alone():
            outcome = self._attempt(setting, variant, cutoff_us)
            if outcome.status == "crashed":  # perhaps of what an earlier candidate did
                outcome = self._attempt(setting, variant, cutoff_us)
            return outcome

    def _attempt(self, setting: Setting, variant: Variant, cutoff_us: float) -> Outcome:
        process, timeout_s = self._ready_for(setting), setting.timeout_s
        try:
            outcome: Outcome = process.call("evaluate", variant, cutoff_us, timeout_s=timeout_s)
            return outcome
        except TimedOut:
            outcome = Outcome(
                "timeout", f"it did not finish in {timeout_s:g} s", timeout_s=timeout_s
            )
        except StrayAccess as error:
            outcome = Outcome("out_of_bounds", str(error))
        except DeviceError as error:
            outcome = Outcome("crashed", str(error))
        except Died as death:
            outcome = Outcome("crashed", f"it ended its process: {death}", lasting=not death.killed)
        self.seat.vacate()
        return outcome

    def probe(self, setting: Setting, variant: Variant) -> Outcome | None:
        """Like `evaluate`, but None if the op's own functions cannot handle these sizes."""
        try:
            return self.evaluate(setting, variant, 0.0)
        except (OpError, ArgumentError, DeviceMemoryError):
            return None

    def final(self, setting: Setting, variants: Sequence[Variant]) -> Final | str:
        """The finalists' times, or what kept them from being taken."""
        with self._alone():
            process = self._ready_for(setting)
            timeout_s = _FINAL_RUNS * setting.timeout_s * (len(variants) + 1)
            try:
                final: Final = process.call("final", variants, timeout_s=timeout_s)
                return final
            except OpError:
                raise
            except (TimedOut, Died, Error) as error:
                self.seat.vacate()
                return str(error) or "it timed out"
