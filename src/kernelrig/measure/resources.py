"""Registers, spills, shared memory and occupancy, from the driver, for each kernel of a plan."""

import math
from collections.abc import Iterator, Sequence

from kernelrig.backends.protocol import Activity, Profiler, Resources
from kernelrig.compilers.cxx_names import written_name
from kernelrig.errors import ArgumentError, DeviceError
from kernelrig.launch.module import Module
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.trial import Trial
from kernelrig.plan.executable import Executable, step_geometry
from kernelrig.plan.model import CallStep, LaunchStep
from kernelrig.plan.terms import Values

FIGURES = ("registers", "spill_nbytes", "shared_nbytes", "occupancy")  # in the order of columns


def resources_of(
    fixture: Fixture, executable: Executable, *, may_run: bool
) -> tuple[Resources, ...]:
    """Those of each kernel that the plan launches. One is listed twice only if its figures differ.

    Only a profiler sees what host functions launch, so that is left out unless the plan `may_run`.
    """
    kernels = [*_launched_by_steps(executable, fixture.env)]
    if may_run:
        kernels += _launched_by_host_code(fixture, executable)
    return tuple(dict.fromkeys(kernels))


def worst_of(kernels: Sequence[Resources]) -> dict[str, float | None]:
    """For each figure, the most of any kernel; but the least occupancy."""
    worst = {}
    for figure in FIGURES:
        known = [value for each in kernels if (value := getattr(each, figure)) is not None]
        worst[figure] = (min if figure == "occupancy" else max)(known, default=None)
    return worst


def _launched_by_steps(executable: Executable, env: Values) -> Iterator[Resources]:
    for step in executable.plan.steps:
        if isinstance(step, LaunchStep):
            try:
                geometry = step_geometry(step, env)
            except ArgumentError:  # the candidate is skipped, with that reason
                continue
            if all(geometry.grid):
                kernel = executable.modules[step.binary][step.kernel]
                yield kernel._resources(math.prod(geometry.block), geometry.shared_nbytes)


def _launched_by_host_code(fixture: Fixture, executable: Executable) -> Iterator[Resources]:
    """A linked library's kernels are left out, as they are in none of the plan's modules."""
    steps, device = executable.plan.steps, fixture.device
    called = sorted({step.binary for step in steps if isinstance(step, CallStep)})
    if not called or not isinstance(device._backend, Profiler):
        return
    trial = Trial(fixture, executable)
    trial.judge()  # it fills the buffers, with kernels that the profiler should not see
    for launch in device._backend.activities(lambda: trial.run_on(device._stream())) or ():
        if launch.threads:
            yield from filter(None, (_as_launched(executable.modules[i], launch) for i in called))


def _as_launched(module: Module, launch: Activity) -> Resources | None:
    """Host code runs its own copy of the module's kernels, which has the same figures."""
    shape = launch.threads, launch.dynamic_shared_nbytes
    for signature in module._binary.kernels:
        if signature.symbol == launch.name:  # its `Kernel` alone may set its limit of shared memory
            return module[signature.name]._resources(*shape)
    try:
        function = module._code.function(launch.name)
    except DeviceError:
        return None
    function.allow_shared(launch.dynamic_shared_nbytes)
    return function.resources(written_name(launch.name), *shape)
