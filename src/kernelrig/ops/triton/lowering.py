"""The stages from a bound Triton call to a complete step."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from kernelrig.abi.signature import Binary, CompiledLaunch
from kernelrig.compilers.triton.capture import unit_of
from kernelrig.compilers.triton.driver import exceeded_limit
from kernelrig.compilers.triton.unit import GLOBAL_SCRATCH, PROFILE_SCRATCH
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError
from kernelrig.ops.facts import Facts
from kernelrig.ops.triton.call import Call
from kernelrig.ops.triton.specialisation import Specialisation
from kernelrig.ops.triton.tuples import mapped
from kernelrig.ops.views import PlanArray
from kernelrig.plan import model
from kernelrig.plan.executable import FULL_ALIGNMENT
from kernelrig.plan.symbolic import Expr, size_of, term_of
from kernelrig.plan.terms import Term, combine


@dataclass(frozen=True)
class Launch:
    call: Call
    operands: dict[str, model.Operand]
    guards: tuple[Term, ...]
    unit: Unit
    exceeded_limit: str | None  # if there is one, a guard is false


def recorded(call: Call, operand_of: Callable[[Any], model.Operand]) -> Call:
    def operand(name: str, value: object) -> object:
        if isinstance(value, bool):
            return operand_of(np.bool_(value))
        is_passed = isinstance(value, PlanArray | Expr | np.generic | numbers.Real)
        return operand_of(value) if is_passed else value

    passed = (each.name for each in call.kernel.params if not each.is_constexpr)
    operands = {name: mapped(operand, name, call.values[name]) for name in passed}
    return dataclasses.replace(call, values=call.values | operands)


def specialised(call: Call, facts: Facts, backend: str, arch: str) -> Launch:
    found = Specialisation(call, facts)
    unit = unit_of(call.kernel, found.arguments, found.options, backend, arch)
    limit = exceeded_limit(found.options, arch)
    return Launch(call, found.operands, (0,) if limit else tuple(found.guards), unit, limit)


def completed(
    plan: model.Plan, index: int, launch: Launch, binaries: Sequence[Binary]
) -> model.Plan:
    """`plan`, whose step `index` has so far only its grid and attributes, with the rest of it."""
    step = plan.steps[index]
    assert isinstance(step, model.LaunchStep)
    (signature,), compiled = binaries[step.binary].kernels, binaries[step.binary].launch
    assert isinstance(compiled, CompiledLaunch)
    grid = step.grid
    if compiled.cluster:  # a Triton grid counts clusters
        grid = tuple(map(combine, "***", (*grid, 1, 1), compiled.cluster))  # type: ignore[arg-type]
    operands = {**launch.operands, GLOBAL_SCRATCH: None, PROFILE_SCRATCH: None}
    maps = [(name, each) for name, each in operands.items() if isinstance(each, model.TensorMap)]
    for (name, tensor_map), tile in zip(maps, compiled.tiles, strict=False):  # none without TMA
        operands[name] = replace(tensor_map, box=tile.box, swizzle=tile.swizzle)
    if compiled.scratch_nbytes:
        sizes: Any = map(size_of, grid)
        nbytes = term_of(math.prod(sizes) * compiled.scratch_nbytes)
        plan, operands[GLOBAL_SCRATCH] = _with_scratch(plan, f"{GLOBAL_SCRATCH} {index}", nbytes)
    step = replace(
        step,
        args=tuple(operands[str(parameter.name)] for parameter in signature.parameters),
        grid=grid,
        block=(compiled.threads,),
        shared=compiled.shared_nbytes,
        cluster=compiled.cluster,
    )
    return replace(plan, steps=(*plan.steps[:index], step, *plan.steps[index + 1 :]))


def _with_scratch(plan: model.Plan, name: str, nbytes: Term) -> tuple[model.Plan, model.View]:
    if len(plan.scratch) == model.MAX_SCRATCH:
        raise ArgumentError(
            f"a plan may have {model.MAX_SCRATCH} scratch buffers, and each Triton kernel that "
            "makes descriptors takes one"
        )
    scratch = (*plan.scratch, model.Scratch(name, "uint8", nbytes, FULL_ALIGNMENT))
    return replace(plan, scratch=scratch), model.View("scratch", name, "uint8", 0, (nbytes,), (1,))
