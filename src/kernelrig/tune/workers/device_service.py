"""What runs inside the worker that holds a device."""

import contextlib
import functools
import importlib
import pickle
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from kernelrig import _version
from kernelrig.abi.dtypes import HostArray
from kernelrig.abi.signature import Binary, digest_of
from kernelrig.backends.protocol import GuardPages
from kernelrig.compilers import registry
from kernelrig.errors import ArgumentError, DeviceError, DeviceMemoryError, OpError
from kernelrig.launch.module import Module
from kernelrig.measure.functions.errors import BadResult
from kernelrig.measure.functions.python_function import Runnable
from kernelrig.measure.resources import resources_of
from kernelrig.measure.timing import timer
from kernelrig.measure.timing.plan_timer import PlanTimer
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.validation import audit, dump
from kernelrig.measure.validation.datasets import Datasets, Kind
from kernelrig.measure.validation.device_checks import device_checks_of
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.torch_interop import torch_drives
from kernelrig.measure.validation.trial import Placement, Trial
from kernelrig.measure.validation.validator import validate
from kernelrig.measure.validation.verdict import Verdict
from kernelrig.memory import device as devices
from kernelrig.memory.device import Device
from kernelrig.ops.building import BuiltPlan
from kernelrig.plan.executable import Executable
from kernelrig.plan.model import Plan
from kernelrig.tune.workers.messages import (
    FinalTimes,
    GuardPageFault,
    Outcome,
    Prepared,
    ProblemSetup,
    WorkerInfo,
)
from kernelrig.tune.workers.packed_function import Built, PackedFunction
from kernelrig.tune.workers.sanitizer import Sanitizer

# Screening only has to choose the finalists.
_SCREENING_RULES = {
    "gpu": StoppingRule(max_time_s=0.004, precision=0.005),
    "cpu": StoppingRule(max_time_s=0.03, precision=0.02),
}
# Without rests, large products reach a card's power limit partway, and then lose a tenth by chance.
_FINAL_RULES = {
    "gpu": StoppingRule(
        max_time_s=0.08, precision=0.002, min_samples=6, enough_samples=16, most_rest_s=0.02
    ),
    "cpu": StoppingRule(max_time_s=0.8, precision=0.01, min_samples=4, enough_samples=16),
}
_MAX_KEPT, _MAX_KEPT_NBYTES = 256, 256 << 20  # the arguments of probes that stay on the device


class DeviceService:
    """After a DeviceError the context may be unusable, so the process must be replaced."""

    _device: Device
    _setup: ProblemSetup
    _fixture: Fixture
    _datasets: Datasets
    _plan_timer: PlanTimer

    def __init__(self) -> None:
        self._loaded = functools.lru_cache(maxsize=128)(Module)
        self._kept: dict[str, Fixture] = {}  # of probes, by key: most are the same for each winner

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

    def load(self, setup: ProblemSetup) -> None:
        """Import and compile what `prepare` needs, so that only the op's own work is left to it."""
        if setup.guard_pages and not isinstance(self._device._backend, GuardPages):
            raise ArgumentError(
                f"guard pages need CUDA's virtual memory, which {self._device.id} lacks"
            )
        try:
            self._setup, self._criteria = setup, pickle.loads(setup.pickled_criteria)
        except (ImportError, AttributeError) as error:
            raise OpError(f"a worker cannot load the op's functions: {error}") from None
        if setup.has_torch_functions:
            with contextlib.suppress(ImportError):  # each of them will say so
                importlib.import_module("torch")
        if self._criteria.uses_torch() or setup.has_torch_functions:
            torch_drives(self._device)
        device_checks_of(self._device)

    def prepare(self, answers: Mapping[str, HostArray] | None) -> Prepared:
        """Put the inputs and the reference's results on the device. `answers` are the latter."""
        if (kept := self._kept.get(self._setup.key)) is not None:
            self._fixture, self._datasets = kept, Datasets(kept)
        else:
            self._set_up(answers)
        if not self._setup.is_probe:
            Trial(self._fixture, self._executable(BuiltPlan(Plan((), (), ()), ()))).warm_up()
        return Prepared(self._fixture.answers, self._fixture.reference_s)

    def prepare_dataset(self, kind: Kind) -> bool:
        """Whether the op has one of that kind."""
        return self._datasets.get(kind) is not None

    def _set_up(self, answers: Mapping[str, HostArray] | None) -> None:
        setup = self._setup
        trusted = self._executable(setup.reference_plan) if setup.reference_plan else None
        self._kept.pop(setup.key, None)
        is_kept = setup.is_probe and self._has_room_to_keep()
        pool = "kept probe" if is_kept else "fixture"
        self._device.pool("kept probe").reset()  # the last one's views keep its memory
        self._fixture = Fixture(
            self._device, self._criteria, setup.values, setup.data, trusted, answers, pool
        )
        if is_kept:
            self._kept[setup.key] = self._fixture
        self._datasets = Datasets(self._fixture)
        if setup.timed:
            self._plan_timer = PlanTimer(self._fixture, hot=setup.hot, overlap=setup.overlap)

    def _has_room_to_keep(self) -> bool:
        values, interface = self._setup.values, self._criteria.interface
        nbytes = sum(spec.layout(values).span_nbytes for spec in interface.present(values))
        kept_nbytes = sum(each.nbytes for each in self._kept.values())
        return len(self._kept) < _MAX_KEPT and kept_nbytes + nbytes <= _MAX_KEPT_NBYTES

    def _load_module(self, device: Device, binary: Binary) -> Module:
        # Variables keep their contents, so a module that has any starts afresh for each candidate.
        return Module(device, binary) if binary.variables else self._loaded(device, binary)

    def _executable(self, built: BuiltPlan, *, fresh: bool = False) -> Executable:
        load = Module if fresh else self._load_module
        return Executable(self._device, self._criteria.interface, built.plan, built.binaries, load)

    def _runnable(self, built: Built, *, fresh: bool = False) -> Runnable:
        if isinstance(built, PackedFunction):
            return built.load(self._device, self._criteria.interface)
        return self._executable(built, fresh=fresh)

    def evaluate(self, built: Built, cutoff_us: float) -> Outcome:
        """Validate it; and time it, unless it is plainly slower than `cutoff_us`."""
        if isinstance(built, PackedFunction):
            return self._evaluate(self._runnable(built), built, cutoff_us)
        try:
            executable = self._executable(built)
            outcome = self._evaluate(executable, built, cutoff_us)
            kernels = resources_of(self._fixture, executable, may_run=outcome.status == "ok")
        except (ArgumentError, DeviceMemoryError) as error:
            return _skipped(error)
        return msgspec.structs.replace(outcome, kernels=kernels)

    def list_kernels(self, built: BuiltPlan) -> Outcome:
        """Only the `kernels` of `evaluate`, for a candidate that is not safe to run."""
        kernels = resources_of(self._fixture, self._executable(built), may_run=False)
        return Outcome("ok", kernels=kernels)

    def _evaluate(self, executable: Runnable, built: Built, cutoff_us: float) -> Outcome:
        try:
            verdict = self._judged(lambda: self._validate(executable))
            if not verdict.is_ok or not self._setup.timed:
                return self._outcome(verdict, built)
            if verdict.rough_us is not None and verdict.rough_us > cutoff_us:
                timing = self._plan_timer.rated(timer.abandoned(verdict.rough_us))
            else:
                rule = _SCREENING_RULES[self._device.info.kind]
                timing = self._plan_timer.screen(executable, rule, cutoff_us)
            return Outcome("ok", timing=timing, warnings=verdict.warnings)
        except (ArgumentError, DeviceMemoryError) as error:
            return _skipped(error)

    def _validate(self, executable: Runnable) -> Verdict:
        verdict = validate(self._fixture, executable)
        for side in ("start", "end") if self._setup.guard_pages else ():
            if verdict.is_ok:
                try:
                    verdict = validate(self._fixture, executable, Placement(fence=side))
                except DeviceMemoryError:
                    raise
                except DeviceError as error:
                    raise GuardPageFault(
                        f"it touched the guard page at the {side} of a buffer"
                    ) from error
        return verdict

    def audit(self, built: Built, has_other_data: bool) -> Outcome:
        def judge() -> Verdict:
            other = self._datasets.get("other") if has_other_data else None
            return audit.audit(self._fixture, other, lambda: self._runnable(built, fresh=True))

        return self._check(built, judge)

    def stress(self, built: Built, kind: Kind) -> Outcome:
        load = functools.partial(self._runnable, built, fresh=True)
        return self._check(built, lambda: audit.stress(self._datasets, kind, load()))

    def probe(self, built: BuiltPlan, placement: Placement) -> Outcome:
        """Validate it, and try the audit's poisons: only ragged sizes make some reads stray."""

        def judge() -> Verdict:
            executable = self._executable(built)
            verdict = validate(self._fixture, executable, placement)
            check = audit.check_races if placement.in_place else audit.check_poisons
            return check(self._fixture, executable, placement) if verdict.is_ok else verdict

        return self._check(built, judge)

    def _check(self, built: Built, judge: Callable[[], Verdict]) -> Outcome:
        try:
            return self._outcome(self._judged(judge), built)
        except (ArgumentError, DeviceMemoryError) as error:
            return _skipped(error)

    def _judged(self, judge: Callable[[], Verdict]) -> Verdict:
        """A failure counts only if the data that it was judged against is undamaged."""
        verdict = _verdict_of(judge)
        if not verdict.is_ok and not self._datasets.are_intact():
            # This candidate or an earlier one wrote outside all guard bands: find out which.
            self._set_up(self._fixture.answers)
            verdict = _verdict_of(judge)
            if not self._datasets.are_intact():
                self._set_up(self._fixture.answers)
                return Verdict("out_of_bounds", "it wrote far outside its buffers")
        return verdict

    def _outcome(self, verdict: Verdict, built: Built) -> Outcome:
        detail, mismatch, folder = verdict.detail, verdict.mismatch, self._setup.dump_folder
        if mismatch is not None and folder is not None:
            name = digest_of(self._setup.key, mismatch.fixture.data, built)[:12]
            dump.save(mismatch, path := folder / f"{self._criteria.interface.name}-{name}.npz")
            detail += f"; saved in {path}"
        return Outcome(verdict.status, detail, warnings=verdict.warnings, run_us=verdict.rough_us)

    def check_sanitizer(self, tool: Path) -> None:
        Sanitizer(tool, self._device.info).check_usable()

    def sanitize(self, tool: Path, built: BuiltPlan, validated: Outcome) -> Outcome:
        sanitizer = Sanitizer(tool, self._device.info)
        return sanitizer.review(validated, self._fixture, built, self._setup.timeout_s)

    def time_finalists(
        self, finalists: Sequence[Built], with_baseline: bool
    ) -> FinalTimes | Outcome:
        """An Outcome says why they could not be timed."""
        plan_timer, rule = self._plan_timer, _FINAL_RULES[self._device.info.kind]
        try:
            executables = [self._runnable(built) for built in finalists]
            timings, baseline = plan_timer.time(executables, rule, with_baseline=with_baseline)
            verdicts = [plan_timer.check_timed_runs(each) for each in executables]
        except (ArgumentError, DeviceMemoryError) as error:
            return _skipped(error)
        except BadResult as error:
            return Outcome("wrong", str(error))
        return FinalTimes(tuple(timings), baseline, tuple(map(self._outcome, verdicts, finalists)))


def _verdict_of(judge: Callable[[], Verdict]) -> Verdict:
    try:
        return judge()
    except BadResult as error:
        return Verdict("wrong", str(error))


def _skipped(error: ArgumentError | DeviceMemoryError) -> Outcome:
    """A launch is past a limit of the device, or memory is short just now."""
    return Outcome("skipped", str(error), repeatable=not isinstance(error, DeviceMemoryError))
