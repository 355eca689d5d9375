"""What runs inside the worker that holds a device."""

import functools
import math
import pickle
import platform
import time
from collections.abc import Mapping, Sequence

import numpy as np

from kernelrig import _version
from kernelrig.abi.dtypes import HostArray
from kernelrig.abi.signature import Binary
from kernelrig.backends.protocol import GuardPages
from kernelrig.compilers import registry
from kernelrig.errors import ArgumentError, DeviceError, DeviceMemoryError, OpError
from kernelrig.launch.module import Module
from kernelrig.measure.timing import timer
from kernelrig.measure.timing.plan_timer import PlanTimer
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.validator import Verdict, validate
from kernelrig.memory import device as devices
from kernelrig.memory.device import Device
from kernelrig.ops.building import BuiltPlan
from kernelrig.plan.executable import Executable
from kernelrig.plan.model import Plan
from kernelrig.tune.workers.messages import (
    FinalTimes,
    GuardPageFault,
    Outcome,
    ProblemSetup,
    WorkerInfo,
)

# The first round only has to choose the finalists.
_FIRST_RULES = {
    "gpu": StoppingRule(max_time_s=0.004, precision=0.005),
    "cpu": StoppingRule(max_time_s=0.03, precision=0.02),
}
_FINAL_RULES = {
    "gpu": StoppingRule(max_time_s=0.08, precision=0.002, min_samples=6, enough_samples=16),
    "cpu": StoppingRule(max_time_s=0.8, precision=0.01, min_samples=4, enough_samples=16),
}


class DeviceService:
    _device: Device
    _setup: ProblemSetup
    _fixture: Fixture
    _plan_timer: PlanTimer

    def __init__(self) -> None:
        self._loaded = functools.lru_cache(maxsize=128)(Module)

    def open(self, spec: str | None) -> WorkerInfo:
        self._device = devices.device(spec)
        info = self._device.info
        compiler = registry.named(registry.default_name(info.backend)).version(info.arch)
        environment = {
            "kernelrig": _version.VERSION,
            "compiler": compiler.partition(" [")[0],
            "python": platform.python_version(),
            "numpy": np.__version__,
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
            "date": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
        }
        return WorkerInfo(info, compiler, environment)

    def prepare(
        self, setup: ProblemSetup, answers: Mapping[str, HostArray] | None
    ) -> Mapping[str, HostArray] | None:
        """Do all that must not count against a timeout. Returns the reference's results."""
        if setup.guard_pages and not isinstance(self._device._backend, GuardPages):
            raise ArgumentError(
                f"guard pages need CUDA's virtual memory, which {self._device.id} lacks"
            )
        try:
            self._setup, self._criteria = setup, pickle.loads(setup.pickled_criteria)
        except (ImportError, AttributeError) as error:
            raise OpError(f"a worker cannot load the op's functions: {error}") from None
        self._set_up(answers)
        # With a plan that does nothing, this compiles our own kernels and allocates their buffers.
        validate(self._fixture, self._executable(BuiltPlan(Plan((), (), ()), ())))
        return self._fixture.answers

    def _set_up(self, answers: Mapping[str, HostArray] | None) -> None:
        setup = self._setup
        trusted = self._executable(setup.reference_plan) if setup.reference_plan else None
        self._fixture = Fixture(
            self._device, self._criteria, setup.values, setup.data, trusted, answers
        )
        if setup.timed:
            self._plan_timer = PlanTimer(self._fixture, hot=setup.hot, overlap=setup.overlap)

    def _load(self, device: Device, binary: Binary) -> Module:
        # Variables keep their contents, so a module that has any starts afresh for each candidate.
        return Module(device, binary) if binary.variables else self._loaded(device, binary)

    def _executable(self, built: BuiltPlan) -> Executable:
        return Executable(
            self._device, self._criteria.interface, built.plan, built.binaries, self._load
        )

    def evaluate(self, built: BuiltPlan, cutoff_us: float) -> Outcome:
        """After a DeviceError the context may be unusable, so this process must be replaced."""
        try:
            executable = self._executable(built)
            verdict = self._validate(executable)
            if verdict.status != "ok" or not self._setup.timed:
                return Outcome(verdict.status, verdict.detail)
            if verdict.rough_us is not None and verdict.rough_us > cutoff_us:
                return Outcome(
                    "ok", timing=self._plan_timer.rated(timer.abandoned(verdict.rough_us))
                )
            rule = _FIRST_RULES[self._device.info.kind]
            (timing,), _ = self._plan_timer.time([executable], rule, cutoff_us)
            return Outcome("ok", timing=timing)
        except DeviceMemoryError as error:
            return Outcome("skipped", str(error), repeatable=False)
        except ArgumentError as error:
            return Outcome("skipped", str(error))

    def _validate(self, executable: Executable) -> Verdict:
        verdict = validate(self._fixture, executable, unaligned=self._setup.unaligned)
        if verdict.status != "ok" and not self._fixture.is_intact():
            # This candidate or an earlier one wrote outside all guard bands: find out which.
            self._set_up(self._fixture.answers)
            verdict = validate(self._fixture, executable, unaligned=self._setup.unaligned)
            if not self._fixture.is_intact():
                self._set_up(self._fixture.answers)
                return Verdict("out_of_bounds", "it wrote far outside its buffers")
        for side in ("start", "end") if self._setup.guard_pages else ():
            if verdict.status == "ok":
                try:
                    verdict = validate(self._fixture, executable, fence=side)
                except DeviceMemoryError:
                    raise
                except DeviceError as error:
                    raise GuardPageFault(
                        f"it touched the guard page at the {side} of a buffer"
                    ) from error
        return verdict

    def time_finalists(self, finalists: Sequence[BuiltPlan]) -> FinalTimes:
        executables = [self._executable(built) for built in finalists]
        rule = _FINAL_RULES[self._device.info.kind]
        timings, baseline = self._plan_timer.time(executables, rule, math.inf, with_baseline=True)
        return FinalTimes(tuple(timings), baseline)
