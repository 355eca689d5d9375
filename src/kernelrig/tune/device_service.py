"""What the worker that holds a device does."""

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
from kernelrig.plan.executable import Executable
from kernelrig.plan.model import Plan
from kernelrig.tune.jobs import Final, Outcome, Setting, Site, StrayAccess, Variant

# The first round has only to pick the finalists.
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
    _setting: Setting
    _fixture: Fixture
    _plan_timer: PlanTimer

    def __init__(self) -> None:
        self._loaded = functools.lru_cache(maxsize=128)(Module)

    def describe(self, spec: str | None) -> Site:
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
        return Site(info, compiler, environment)

    def prepare(
        self, setting: Setting, answers: Mapping[str, HostArray] | None
    ) -> Mapping[str, HostArray] | None:
        """Do all that no candidate should be charged for. Returns the reference's answers."""
        if setting.guard_pages and not isinstance(self._device._backend, GuardPages):
            raise ArgumentError(
                f"guard pages need CUDA's virtual memory, which {self._device.id} lacks"
            )
        try:
            self._setting, self._truth = setting, pickle.loads(setting.truth)
        except (ImportError, AttributeError) as error:
            raise OpError(f"a worker cannot load the op's functions: {error}") from None
        self._set_up(answers)
        # With a plan that does nothing, this compiles our own kernels and allocates their buffers.
        validate(self._fixture, self._executable(Variant(Plan((), (), ()), ())))
        return self._fixture.answers

    def _set_up(self, answers: Mapping[str, HostArray] | None) -> None:
        setting = self._setting
        trusted = self._executable(setting.reference_plan) if setting.reference_plan else None
        self._fixture = Fixture(
            self._device, self._truth, setting.values, setting.data, trusted, answers
        )
        if setting.timed:
            self._plan_timer = PlanTimer(self._fixture, hot=setting.hot)

    def _load(self, device: Device, binary: Binary) -> Module:
        # Variables keep their contents, so a module that has any starts afresh for each candidate.
        return Module(device, binary) if binary.variables else self._loaded(device, binary)

    def _executable(self, variant: Variant) -> Executable:
        return Executable(
            self._device, self._truth.interface, variant.plan, variant.binaries, self._load
        )

    def evaluate(self, variant: Variant, cutoff_us: float) -> Outcome:
        """A DeviceError gets through: the context may be poisoned, and this process must go."""
        try:
            executable = self._executable(variant)
            verdict = self._validate(executable)
            if verdict.status != "ok" or not self._setting.timed:
                return Outcome(verdict.status, verdict.detail)
            if verdict.rough_us is not None and verdict.rough_us > cutoff_us:
                return Outcome(
                    "ok", timing=self._plan_timer.rated(timer.abandoned(verdict.rough_us))
                )
            rule = _FIRST_RULES[self._device.info.kind]
            (timing,), _ = self._plan_timer.time([executable], rule, cutoff_us)
            return Outcome("ok", timing=timing)
        except DeviceMemoryError as error:
            return Outcome("skipped", str(error), lasting=False)
        except ArgumentError as error:
            return Outcome("skipped", str(error))

    def _validate(self, executable: Executable) -> Verdict:
        verdict = validate(self._fixture, executable, unaligned=self._setting.unaligned)
        if verdict.status != "ok" and not self._fixture.is_intact():
            # This candidate or an earlier one wrote where it had no business: find out which.
            self._set_up(self._fixture.answers)
            verdict = validate(self._fixture, executable, unaligned=self._setting.unaligned)
            if not self._fixture.is_intact():
                self._set_up(self._fixture.answers)
                return Verdict("out_of_bounds", "it wrote far outside its buffers")
        for side in ("start", "end") if self._setting.guard_pages else ():
            if verdict.status == "ok":
                try:
                    verdict = validate(self._fixture, executable, fence=side)
                except DeviceMemoryError:
                    raise
                except DeviceError as error:
                    raise StrayAccess(
                        f"it touched the guard page at the {side} of a buffer"
                    ) from error
        return verdict

    def final(self, variants: Sequence[Variant]) -> Final:
        executables = [self._executable(variant) for variant in variants]
        rule = _FINAL_RULES[self._device.info.kind]
        timings, baseline = self._plan_timer.time(executables, rule, math.inf, with_baseline=True)
        return Final(tuple(timings), baseline)
