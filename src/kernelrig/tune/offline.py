"""Checking an op for architectures that need not be present."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from typing import Any

import msgspec

from kernelrig.abi import targets
from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.errors import ArgumentError, OpError
from kernelrig.ops.op import Op
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Trace, Tracer, suited
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.entrant import chosen_algorithms, space_of
from kernelrig.tune.jobs import Outcome
from kernelrig.tune.options import DEFAULT_TIMEOUT_S
from kernelrig.tune.results import Status
from kernelrig.tune.station import Compilers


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
    archs: Sequence[str],
    shapes: Sequence[Mapping[str, Value]] = (),
    *,
    plan: Sequence[str] = (),
    config: Mapping[str, Value] | None = None,
) -> list[Compiled]:
    """Compile every configuration for each of `archs`, and check its launches against its kernels.

    Every choice of each static is tried, unless `shapes` pick some. An `int` static needs a shape.
    """
    algorithms = chosen_algorithms(op, plan, config or {})
    compilers, results = Compilers(host.cores()), list[Compiled]()
    threads = ThreadPoolExecutor(host.cores())
    builds: dict[str, Future[Binary | Outcome]] = {}
    queued = []
    try:
        for entry, trace in _traces(op, algorithms, archs, shapes, config or {}):
            for unit in trace.units if trace else ():
                if unit.key() not in builds:
                    builds[unit.key()] = threads.submit(
                        compilers.compile, unit, DEFAULT_TIMEOUT_S, False
                    )
            queued.append((entry, trace))
        for entry, trace in queued:
            built = [builds[unit.key()].result() for unit in trace.units] if trace else []
            results.append(_judged(entry, trace, built) if trace else entry)
    finally:
        for seat in compilers.seats:
            seat.stop()
        threads.shutdown(cancel_futures=True)
        for seat in compilers.seats:
            seat.vacate()
    return results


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
            known = {
                "device",
                *given,
                *algorithm.tunables,
            }  # a constraint on an unknown size prunes nothing
            askable = tuple(c for c in algorithm.constraints if known.issuperset(c.names))
            space = space_of(
                dataclasses.replace(algorithm, constraints=askable), config, given, tracer.device
            )
            for each in space:
                trace = tracer.trace(algorithm, each, statics)
                if 0 in trace.plan.guards:
                    yield (
                        Compiled(
                            arch, statics, algorithm.name, each, "skipped", "a p.require is false"
                        ),
                        None,
                    )
                else:
                    yield Compiled(arch, statics, algorithm.name, each, "ok"), trace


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
            return msgspec.structs.replace(entry, status=failure.status, detail=failure.detail)
    binaries = [binary for binary in built if isinstance(binary, Binary)]
    try:
        trace.check(binaries)
    except OpError as fault:
        return msgspec.structs.replace(entry, status="compile_error", detail=str(fault))
    from kernelrig.abi.objects import read_objects  # slow to import, and no other run needs it

    kernels = []
    for binary in binaries:
        names = {signature.symbol: signature.name for signature in binary.kernels}
        kernels += [
            Resources(names[k.name], k.registers, k.shared_nbytes, k.spill_nbytes)
            for k in read_objects(binary.code)[0].kernels
            if k.name in names
        ]
    return msgspec.structs.replace(entry, kernels=tuple(kernels))
