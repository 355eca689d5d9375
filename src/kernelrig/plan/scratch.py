"""Laying out a plan's scratch, so that buffers whose lifetimes do not overlap share memory."""

from collections.abc import Callable, Sequence

import msgspec

from kernelrig import workspace
from kernelrig.abi.dtypes import dtype_of
from kernelrig.errors import ArgumentError
from kernelrig.plan.model import Plan, View, parts
from kernelrig.plan.terms import Values, evaluate


class Lifetime(msgspec.Struct, frozen=True):
    """A scratch buffer, live from its first step to its last."""

    name: str
    nbytes: int
    align: int
    first: int
    last: int

    def overlaps(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last

    def part(self) -> workspace.Layout:
        return workspace.part(self.name, self.nbytes, self.align)


def steps_using(plan: Plan) -> dict[str, list[int]]:
    """For each scratch buffer that is used, by name."""
    uses: dict[str, list[int]] = {}
    for index, step in enumerate(plan.steps if plan.scratch else ()):
        for part in parts(step):
            if isinstance(part, View) and part.space == "scratch":
                uses.setdefault(part.name, []).append(index)
    return uses


def lifetimes(plan: Plan, values: Values, base_alignment: int) -> list[Lifetime]:
    uses, found = steps_using(plan), []
    for scratch in plan.scratch:
        if steps := uses.get(scratch.name):
            if (count := evaluate(scratch.count, values)) < 0:
                raise ArgumentError(f"{scratch.name} would have {count} elements")
            nbytes = count * dtype_of(scratch.dtype).itemsize
            align = max(scratch.align, base_alignment)
            found.append(Lifetime(scratch.name, nbytes, align, steps[0], steps[-1]))
    return found


def shared_layout(buffers: Sequence[Lifetime]) -> workspace.Layout:
    """The smaller of two packings.

    One suits lifetimes that nest. The other suits a pipeline, where each step reads one buffer and
    writes the next.
    """
    return min(
        (_pack(buffers, choose) for choose in (_longest_lived, _disjoint)),
        key=lambda each: each.size,
    )


def unshared_layout(buffers: Sequence[Lifetime]) -> workspace.Layout:
    return workspace.sequence(*(buffer.part() for buffer in buffers))


def _pack(
    buffers: Sequence[Lifetime], choose: Callable[[Sequence[Lifetime]], list[Lifetime]]
) -> workspace.Layout:
    """All phases share one region of memory.

    While the buffers form a single phase, those that `choose` picks get a region of their own.
    """
    row = []
    while len(phases := _phases(buffers)) == 1:
        taken = choose(buffers)
        row.append(workspace.union(*(buffer.part() for buffer in taken)))
        buffers = [buffer for buffer in buffers if buffer not in taken]
    return workspace.sequence(*row, workspace.union(*(_pack(phase, choose) for phase in phases)))


def _phases(buffers: Sequence[Lifetime]) -> list[list[Lifetime]]:
    """Groups of buffers, such that no lifetime in one group overlaps a lifetime in another."""
    phases: list[list[Lifetime]] = []
    end = -1
    for buffer in sorted(buffers, key=lambda each: each.first):
        if buffer.first > end:
            phases.append([])
        phases[-1].append(buffer)
        end = max(end, buffer.last)
    return phases


def _longest_lived(buffers: Sequence[Lifetime]) -> list[Lifetime]:
    return [max(buffers, key=lambda each: each.last - each.first)]


def _disjoint(buffers: Sequence[Lifetime]) -> list[Lifetime]:
    """Buffers that are never live together, picked greedily from the largest down."""
    picked: list[Lifetime] = []
    for buffer in sorted(buffers, key=lambda each: -each.nbytes):
        if not any(map(buffer.overlaps, picked)):
            picked.append(buffer)
    return picked
