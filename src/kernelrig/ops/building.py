"""The one path from a traced configuration to a built plan: compile its units, check its steps.

Tuning, `--compile-only`, reference plans and `op.build()` differ only in where they compile.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeAlias

import msgspec

from kernelrig.abi.signature import Binary
from kernelrig.compilers import cache
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, Error, OpError, UnknownNameError
from kernelrig.launch import grid_sync
from kernelrig.ops import triton
from kernelrig.ops.tracing import Trace
from kernelrig.plan import operands
from kernelrig.plan.model import CallStep, LaunchStep, Plan

Compile: TypeAlias = Callable[[Unit], Future[Binary]]


class BuiltPlan(msgspec.Struct, frozen=True):
    plan: Plan
    binaries: tuple[Binary, ...]


class _RefusedUnit(OpError, ArgumentError):
    """The plan asks a source for what it does not have, such as a kernel of some name."""


def _compile_here(unit: Unit) -> Future[Binary]:
    """Compile in this process, before returning."""
    future: Future[Binary] = Future()
    try:
        future.set_result(cache.build(unit))
    except Error as error:
        future.set_exception(error)
    return future


class Build:
    """A traced plan whose units are being compiled."""

    def __init__(self, trace: Trace, compile: Compile = _compile_here) -> None:
        self.trace = trace
        self.futures = [compile(unit) for unit in trace.units]

    def done(self) -> bool:
        return all(future.done() for future in self.futures)

    def result(self) -> BuiltPlan:
        """Wait for the binaries, complete each Triton launch, and check each step against them.

        Raises CompileError for a fault in a source, and OpError, with its line, for one in a step.
        """
        binaries = tuple(map(self._binary, range(len(self.futures))))
        plan = self.trace.plan
        for index, place in enumerate(self.trace.places):
            try:
                if launch := self.trace.triton_launches.get(index):
                    plan = triton.completed(plan, index, launch, binaries)
                operands.check_step(plan.steps[index], binaries)
            except ArgumentError as error:
                raise OpError(f"{place}: {error}") from None
            if isinstance(step := plan.steps[index], LaunchStep) and not step.cooperative:
                kernel = operands.signature_of(step, binaries)
                if grid_sync.is_possible(binaries[step.binary], kernel):
                    text = f"{place}: {grid_sync.warning(kernel)}"
                    warnings.warn(text, RuntimeWarning, stacklevel=1)
        return BuiltPlan(plan, binaries)

    def _binary(self, unit: int) -> Binary:
        try:
            return self.futures[unit].result()
        except ArgumentError as error:
            kernel = error.name if isinstance(error, UnknownNameError) else None
            raise _RefusedUnit(f"{self._place_of(unit, kernel)}: {error}") from None

    def _place_of(self, unit: int, kernel: object) -> str:
        """The line that names `kernel`; failing that, the first that uses `unit` or any."""
        launches = [
            (step.kernel if isinstance(step, LaunchStep) else step.function, place)
            for step, place in zip(self.trace.plan.steps, self.trace.places, strict=True)
            if isinstance(step, LaunchStep | CallStep) and step.binary == unit
        ]
        named = [place for name, place in launches if name == kernel]
        return [*named, *(place for _, place in launches), *self.trace.places, "the plan"][0]
