"""Checking an op for architectures that need not be present."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.code_object import KernelInfo
from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, OpError
from kernelrig.ops.arguments import plain_config
from kernelrig.ops.op import Op
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Trace, Tracer, suited
from kernelrig.plan.model import LaunchStep
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.entrant import chosen_algorithms, space_of
from kernelrig.tune.jobs import Outcome
from kernelrig.tune.options import DEFAULT_TIMEOUT_S, names_of
from kernelrig.tune.results import Status
from kernelrig.tune.station import Compilers

_MAX_THREADS = 1024  # of a block, on every NVIDIA and AMD GPU


class Resources(msgspec.Struct, frozen=True):
    """`spill_nbytes` is all of a thread's private memory: spills, local arrays and stack."""

    name: str
    registers: int | None
    shared_nbytes: int | None
    spill_nbytes: int | None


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
    fixed = plain_config(config)
    algorithms = chosen_algorithms(op, names_of(plan), fixed)
    listed = [shapes] if isinstance(shapes, Mapping) else shapes
    traced = list(_traces(op, algorithms, names_of(archs), listed, fixed))
    built = _build([unit for _, trace in traced if trace for unit in trace.units])
    return [
        _judged(entry, trace, [built[unit.key()] for unit in trace.units]) if trace else entry
        for entry, trace in traced
    ]


def _build(units: Sequence[Unit]) -> dict[str, Binary | Outcome]:
    """By key. One unit of each architecture goes first, so that a mistyped one fails early."""
    scouts = {unit.arch: unit for unit in units}.values()
    distinct = {unit.key(): unit for unit in (*scouts, *units)}
    compilers, threads = Compilers(host.cores()), ThreadPoolExecutor(host.cores())
    try:
        compile_one = partial(compilers.compile, timeout_s=DEFAULT_TIMEOUT_S, on_device=False)
        return dict(zip(distinct, threads.map(compile_one, distinct.values()), strict=True))
    finally:
        for seat in compilers.seats:
            seat.stop()
        threads.shutdown(cancel_futures=True)
        for seat in compilers.seats:
            seat.vacate()


def _traces(
    op: Op,
    algorithms: Sequence[Algorithm],
    archs: Sequence[str],
    shapes: Sequence[Values],
    config: Values,
) -> Iterator[tuple[Compiled, Trace | None]]:
    if not archs:
        raise ArgumentError("name an architecture to compile for, such as sm_90 or gfx942")
    for arch, given in product(archs, _statics(op, shapes)):
        tracer = Tracer(op._interface, PlanDevice(targets.backend_of(arch), arch, "gpu"))
        statics = op._interface.statics_in(given)
        for algorithm in suited(algorithms, tracer.device, op.name):
            # A constraint on a size that was not given prunes nothing.
            known = {"device", *given, *algorithm.tunables}
            askable = tuple(c for c in algorithm.constraints if known.issuperset(c.names))
            relaxed = dataclasses.replace(algorithm, constraints=askable)
            for each in space_of(relaxed, config, given, tracer.device):
                entry = Compiled(arch, statics, algorithm.name, each, "ok")
                trace = tracer.trace(algorithm, each, statics)
                if 0 in trace.plan.guards:
                    yield replace(entry, status="skipped", detail="a p.require is false"), None
                else:
                    yield entry, trace


def _statics(op: Op, shapes: Sequence[Values]) -> Iterator[dict[str, Value]]:
    interface = op._interface
    for shape in shapes or [{}]:
        choices = []
        for name, listed in interface.statics.items():
            if name not in shape and listed is None:
                raise ArgumentError(
                    f"the static {name} can be any integer: give it a value as a shape"
                )
            choices.append([shape[name]] if name in shape else listed or ())
        for values in product(*choices):
            given = {**shape, **dict(zip(interface.statics, values, strict=True))}
            numbers = (*interface.sizes, *(spec.name for spec in interface.scalars))
            interface.complete({**dict.fromkeys(numbers, 1), **given})  # for its checks
            yield given


def _judged(entry: Compiled, trace: Trace, built: Sequence[Binary | Outcome]) -> Compiled:
    for failure in built:
        if isinstance(failure, Outcome):
            return replace(entry, status=failure.status, detail=failure.detail)
    binaries = [binary for binary in built if isinstance(binary, Binary)]
    kernels = [_kernels(binary) for binary in binaries]
    try:
        trace.check(binaries)
        _check_blocks(trace, kernels)
    except OpError as fault:
        return replace(entry, status="compile_error", detail=str(fault))
    resources = (
        Resources(name, kernel.registers, kernel.shared_nbytes, kernel.spill_nbytes)
        for named in kernels
        for name, kernel in named.items()
    )
    return replace(entry, kernels=tuple(resources))


def _kernels(binary: Binary) -> dict[str, KernelInfo]:
    """By the names that the plan uses."""
    from kernelrig.abi.objects import read_objects  # slow to import, and no other run needs it

    by_symbol = {kernel.name: kernel for kernel in read_objects(binary.code)[0].kernels}
    return {signature.name: by_symbol[signature.symbol] for signature in binary.kernels}


def _check_blocks(trace: Trace, kernels: Sequence[Mapping[str, KernelInfo]]) -> None:
    """Hold each block to its kernel's launch bounds. An axis that depends on a size counts as 1."""
    for step, place in zip(trace.plan.steps, trace.places, strict=True):
        if isinstance(step, LaunchStep):
            threads = math.prod(size for size in step.block if isinstance(size, int))
            most = kernels[step.binary][step.kernel].max_threads or _MAX_THREADS
            if threads > most:
                raise OpError(
                    f"{place}: {step.kernel}: a block of {threads} threads: "
                    f"this kernel, as compiled, allows {most}"
                )
