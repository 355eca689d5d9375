"""Running a built plan under compute-sanitizer's memcheck and racecheck.

The sanitizer gets a process of its own, which runs the plan once and nothing else. So neither the
reference nor kernelrig's own kernels are slowed by it, or can be the cause of a report.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kernelrig.abi import tools
from kernelrig.abi.dtypes import HostArray
from kernelrig.backends.protocol import DeviceInfo, Span
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError, DeviceError, Error
from kernelrig.launch.program import Ref, Slots
from kernelrig.measure.validation.fixture import PADDING, Fixture
from kernelrig.memory import device as devices
from kernelrig.ops.building import BuiltPlan
from kernelrig.plan.executable import Executable, environment
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Values
from kernelrig.tune.results import Status
from kernelrig.tune.workers.messages import Outcome
from kernelrig.tune.workers.process import Died, Process, TimedOut

_FOUND = 86  # the exit status that we ask for after a report; the sanitizer has no other use for it
_START_TIMEOUT_S = 120.0
_PREFIX = "========= "  # of each line that the sanitizer prints
_OPTIONS = (
    f"--error-exitcode={_FOUND}",
    "--print-limit=1",
    "--show-backtrace=device",
    "--strip-paths=no",
)
# Without padding, the driver puts one allocation right after another, and an overrun lands there.
_MEMCHECK_OPTIONS = ("--padding=65536", "--report-api-errors=no")


@dataclass(frozen=True)
class _Check:
    name: str
    status: Status  # of a candidate that it finds fault with
    options: tuple[str, ...] = ()


_MEMCHECK = _Check("memcheck", "out_of_bounds", _MEMCHECK_OPTIONS)
_RACECHECK = _Check("racecheck", "wrong")


def require(device: DeviceInfo) -> Path:
    """The sanitizer for `device`. Raises an error that says why there is none."""
    if (name := TRAITS[device.backend].sanitizer) is None:
        raise ArgumentError(
            f"--sanitize runs compute-sanitizer, which needs a CUDA device, got {device.id}"
        )
    return tools.require(name)


class Sanitizer:
    """Checks plans on one device. Its methods raise DeviceError if `tool` cannot."""

    def __init__(self, tool: Path, device: DeviceInfo) -> None:
        self._tool, self._device = tool, device

    def check_usable(self) -> None:
        """It must pass an empty plan: it exits alike for a faulty kernel and an unknown device."""
        nothing = BuiltPlan(Plan((), (), ()), ())
        job = _Job(Interface("nothing", (), {}), {}, {}, [], nothing)
        if failure := self._run(_MEMCHECK, job, _START_TIMEOUT_S):
            raise self._unusable(failure.detail)

    def review(
        self, validated: Outcome, fixture: Fixture, built: BuiltPlan, timeout_s: float
    ) -> Outcome:
        """`validated`, with the first report. Each check has `timeout_s`.

        A candidate that has already failed keeps its status. One that could not be checked fails.
        """
        inputs = {name: array.numpy() for name, array in fixture.originals.items()}
        scalars = fixture.slots(dict.fromkeys(fixture.layouts))
        job = _Job(fixture.interface, fixture.values, inputs, scalars, built)
        for check in (_MEMCHECK, _RACECHECK):
            if failure := self._run(check, job, timeout_s):
                if validated.status == "ok":
                    return replace(validated, status=failure.status, detail=failure.detail)
                return replace(validated, detail=f"{validated.detail}\n{failure.detail}")
        return validated

    def _run(self, check: _Check, job: "_Job", timeout_s: float) -> Outcome | None:
        """None only if the plan ran to its end, and the sanitizer's exit status is 0."""
        with self._started(check) as process:
            try:
                error = _error_of(process, job, timeout_s)
                status = process.finish(timeout_s)
            except TimedOut:
                return Outcome(
                    "timeout",
                    f"it did not finish in {timeout_s:g} s under {check.name}, which slows kernels "
                    "many times over: give it a smaller shape or a longer --timeout",
                )
            report = _first_report(process.output())
        if status == _FOUND:
            return Outcome(check.status, f"{check.name}: {report}")
        if error is None and status == 0:
            return None
        detail = f"it failed under {check.name}: {error or f'exit status {status}'}\n{report}"
        return Outcome("crashed", detail.strip())

    @contextlib.contextmanager
    def _started(self, check: _Check) -> Iterator[Process["_PlanRunner"]]:
        launcher = [str(self._tool), f"--tool={check.name}", *_OPTIONS, *check.options]
        try:
            process = Process(_PlanRunner, {}, launcher)
        except OSError as error:
            raise self._unusable(str(error)) from None
        with contextlib.closing(process):
            try:
                process.call(_START_TIMEOUT_S, _PlanRunner.open, self._device.id)
            except (TimedOut, Died, Error) as error:
                with contextlib.suppress(TimedOut):
                    process.finish(1.0)
                reason = str(error) or f"it did not start in {_START_TIMEOUT_S:g} s"
                raise self._unusable(f"{_first_report(process.output())}\n{reason}") from None
            yield process

    def _unusable(self, reason: str) -> DeviceError:
        return DeviceError(
            f"{self._tool} cannot check kernels on {self._device.id}. It must be as new as the GPU "
            "and its driver, and a sandbox or another CUDA tool may keep it from attaching. "
            f"Without it, --guard-pages finds stray reads. What went wrong:\n{reason.strip()}"
        )


@dataclass(frozen=True)
class _Job:
    interface: Interface
    values: Values
    inputs: Mapping[str, HostArray]  # as bytes
    scalars: Slots  # with None in the place of each array
    built: BuiltPlan


class _PlanRunner:
    """What runs under the sanitizer."""

    def open(self, spec: str) -> None:
        self._device = devices.device(spec)
        self._buffer(1)  # the first call that fails, if the sanitizer cannot attach

    def run(self, job: _Job) -> None:
        device, interface = self._device, job.interface
        env = environment(interface, job.values, device.info)
        executable = Executable(device, interface, job.built.plan, job.built.binaries)
        arrays = {s.name: self._buffer(s.layout(env).span_nbytes) for s in interface.present(env)}
        for name, data in job.inputs.items():
            if data.size:
                device._backend.upload(arrays[name], data)
        scratch = {
            life.name: Ref(self._buffer(life.nbytes), 0, life.nbytes)
            for life in executable.lifetimes(env)
        }
        slots = [arrays.get(name, job.scalars[slot]) for name, slot in interface.slots.items()]
        executable.program(env, scratch).run(slots, device._stream())
        device.synchronize()

    def _buffer(self, nbytes: int) -> Span:
        """An allocation of exactly this size: memcheck knows nothing of the parts of a pool."""
        backend = self._device._backend
        whole = Span(root := backend.allocate(max(nbytes, 1)), 0, root.nbytes)
        backend.fill(whole, bytes([PADDING]), self._device._stream())
        return whole.part(0, nbytes)


def _error_of(process: Process[_PlanRunner], job: _Job, timeout_s: float) -> Exception | None:
    try:
        process.call(timeout_s, _PlanRunner.run, job)
    except (Died, Error) as error:
        return error
    return None


def _first_report(output: Iterable[str]) -> str:
    """The sanitizer's lines, from its heading to the first empty one. This is only for display."""
    lines = (f"{line} ".partition(_PREFIX) for line in output)
    own = (text.rstrip() for _, prefix, text in lines if prefix)
    return "\n".join(itertools.takewhile(bool, itertools.islice(own, 1, None)))
