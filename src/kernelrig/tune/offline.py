"""Checking an op for architectures that need not be present."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.code_object import KernelInfo
from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.backends.protocol import Resources
from kernelrig.compilers.cxx_names import written_name
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, OpError
from kernelrig.ops.arguments import plain_config
from kernelrig.ops.building import Build, Compile
from kernelrig.ops.op import Op
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Trace
from kernelrig.ops.triton.advice import warn_of_missing_guards
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import LaunchStep
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.op_target import OpTarget
from kernelrig.tune.options import DEFAULT_TIMEOUT_S, names_of
from kernelrig.tune.plan_errors import PlanErrors
from kernelrig.tune.results import Status
from kernelrig.tune.search import Point
from kernelrig.tune.workers.compiler_pool import CompilerPool
from kernelrig.tune.workers.local import threads_calling
from kernelrig.tune.workers.messages import CompileFailure

_ROUND_SIZE = 4096  # stands in for a size that is not given


class Compiled(msgspec.Struct, frozen=True):
    arch: str
    statics: dict[str, Value]
    plan: str
    config: dict[str, Value]
    status: Status
    detail: str = ""
    kernels: tuple[Resources, ...] = ()

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self)
        return document | {"time_us": None, "cached": False}


def compile_only(
    op: Op,
    archs: str | Sequence[str],
    shapes: Mapping[str, Value] | Sequence[Mapping[str, Value]] = (),
    *,
    plan: str | Sequence[str] | None = None,
    config: Mapping[str, Value] | None = None,
) -> list[Compiled]:
    """Compile every configuration for each of `archs`, and check its launches against its kernels.

    Every choice of each static is tried, unless `shapes` pick some. An `int` static needs a shape.
    """
    if not archs:
        raise ArgumentError("name an architecture to compile for, such as sm_90 or gfx942")
    listed, fixed = [shapes] if isinstance(shapes, Mapping) else shapes, plain_config(config)
    problems: list[tuple[Values, list[tuple[Compiled, Trace | None]]]] = []
    for arch in names_of(archs):
        device = PlanDevice(targets.backend_of(arch), arch, "gpu")
        target = OpTarget(op, device, names_of(plan), fixed)
        problems += ((given, [*_trace(target, arch, given)]) for given in _statics(op, listed))
    entries = [entry for _, traced in problems for entry in traced]
    with _compiler() as compile:
        units = [unit for _, trace in entries if trace for unit in trace.units]
        # One unit of each architecture goes first, so that a mistyped one fails early.
        firsts = [compile(unit) for unit in {unit.arch: unit for unit in units}.values()]
        builds = [(entry, Build(trace, compile) if trace else None) for entry, trace in entries]
        for first in firsts:
            with contextlib.suppress(CompileFailure, ArgumentError):
                first.result()
        for given, traced in problems:
            _advise(op._interface, given, [trace for _, trace in traced if trace], compile)
        return [_judged(entry, build) if build else entry for entry, build in builds]


def _advise(interface: Interface, given: Values, traces: Sequence[Trace], compile: Compile) -> None:
    def compile_all(units: Sequence[Unit]) -> list[Binary]:
        return [future.result() for future in [*map(compile, units)]]

    if any(trace.triton_launches for trace in traces):
        numbers = {spec.name: 1 for spec in interface.scalars}
        numbers |= dict.fromkeys(interface.sizes, _ROUND_SIZE)
        warn_of_missing_guards(
            interface, traces, interface.complete({**numbers, **given}), compile_all
        )


@contextlib.contextmanager
def _compiler() -> Iterator[Compile]:
    """It compiles each distinct unit once, in worker processes."""
    pool, futures = CompilerPool(host.cores()), dict[str, Future[Binary]]()
    with threads_calling(pool.processes) as threads:

        def compile(unit: Unit) -> Future[Binary]:
            if (key := unit.key()) not in futures:
                futures[key] = threads.submit(pool.compile, unit, DEFAULT_TIMEOUT_S)
            return futures[key]

        yield compile


def _trace(target: OpTarget, arch: str, given: Values) -> Iterator[tuple[Compiled, Trace | None]]:
    """Each configuration, with its trace if there is anything to compile."""
    spaces, statics = target.spaces(given), target.op._interface.statics_in(given)
    errors = PlanErrors(spaces)
    for point in (Point.of(plan, config) for plan, space in spaces.items() for config in space):
        entry = Compiled(arch, statics, point.plan, point.config, "ok")
        if point.plan in target.functions:
            yield replace(entry, status="skipped", detail="a Python function is not compiled"), None
            continue
        try:
            trace = target.trace(point, given)
        except OpError as error:
            errors.failed(point, "tracing", error)
            yield replace(entry, status="compile_error", detail=str(error)), None
            continue
        errors.passed(point, "tracing")
        if 0 in trace.plan.guards:
            detail = trace.exceeded_limit or "a p.require is false"
            yield replace(entry, status="skipped", detail=detail), None
        else:
            yield entry, trace
    errors.conclude()


def _statics(op: Op, shapes: Sequence[Values]) -> Iterator[dict[str, Value]]:
    interface = op._interface
    for shape in shapes or [{}]:
        choices = []
        for name, listed in interface.statics.items():
            if name not in shape and listed is None:
                raise ArgumentError(
                    f"the static {name} can be any integer: give it one, as in --shape {name}=128"
                )
            choices.append([shape[name]] if name in shape else listed or ())
        for values in product(*choices):
            given = {**shape, **dict(zip(interface.statics, values, strict=True))}
            numbers = (*interface.sizes, *(spec.name for spec in interface.scalars))
            interface.complete({**dict.fromkeys(numbers, 1), **given})  # for its checks
            yield interface.checked(given)


def _judged(entry: Compiled, build: Build) -> Compiled:
    try:
        built = build.result()
        kernels = [_kernels(binary) for binary in built.binaries]
        _check_blocks(build.trace, kernels)
    except CompileFailure as failure:
        return replace(entry, status=failure.outcome.status, detail=failure.outcome.detail)
    except OpError as error:
        return replace(entry, status="compile_error", detail=str(error))
    resources = (
        Resources(name, kernel.registers, _shared_nbytes(kernel, binary), kernel.spill_nbytes)
        for named, binary in zip(kernels, built.binaries, strict=True)
        for name, kernel in named.items()
    )
    entry = replace(entry, kernels=tuple(resources))
    most = targets.max_shared_nbytes(entry.arch) or math.inf
    if (needed := max((each.shared_nbytes or 0 for each in entry.kernels), default=0)) > most:
        detail = f"{needed} bytes of shared memory exceed the {most} of {entry.arch}"
        return replace(entry, status="skipped", detail=detail)
    return entry


def _shared_nbytes(kernel: KernelInfo, binary: Binary) -> int | None:
    """All that the compiler decided on, which Triton asks for at the launch."""
    if not binary.launch:
        return kernel.shared_nbytes
    return (kernel.shared_nbytes or 0) + binary.launch.shared_nbytes


def _kernels(binary: Binary) -> dict[str, KernelInfo]:
    """By the names that the plan uses. Host functions may launch any, so then all are listed."""
    from kernelrig.abi.objects import read_objects  # slow to import, and no other run needs it

    by_symbol = {kernel.name: kernel for kernel in read_objects(binary.code)[0].kernels}
    symbols = {signature.name: signature.symbol for signature in binary.kernels}
    if binary.host:
        symbols = {written_name(s): s for s in by_symbol if s not in symbols.values()} | symbols
    return {name: by_symbol[symbol] for name, symbol in symbols.items()}


def _check_blocks(trace: Trace, kernels: Sequence[Mapping[str, KernelInfo]]) -> None:
    """Hold each block to its kernel's launch bounds. An axis that depends on a size counts as 1."""
    for step, place in zip(trace.plan.steps, trace.places, strict=True):
        if isinstance(step, LaunchStep):
            threads = math.prod(size for size in step.block if isinstance(size, int))
            most = kernels[step.binary][step.kernel].max_threads or targets.MAX_THREADS
            if threads > most:
                raise OpError(
                    f"{place}: {step.kernel}: a block of {threads} threads: "
                    f"this kernel, as compiled, allows {most}"
                )
