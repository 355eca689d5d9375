"""Catching a `pdl=True` kernel that touches memory before it waits for the previous kernel.

Such a kernel usually gets away with it, as the previous one has nearly ended by the time it starts.
So here the previous kernel's writes are undone, and made again by one that lets its dependents
start at once and writes only after a delay. Whatever is read too early is stale, and whatever is
written too early is damaged. A plan's first step may follow any kernel, so before it every buffer
counts as just written.
"""

import functools
from collections.abc import Sequence

import numpy as np

from kernelrig.backends.protocol import Geometry, Span
from kernelrig.launch.module import Module
from kernelrig.launch.program import Call, Command, Copy, Fill, Launch, Program, Ref, Slots
from kernelrig.measure import support_kernels
from kernelrig.memory.device import Device

ADVICE = (
    "a kernel launched with pdl=True touches memory before the previous kernel has ended, so have "
    "it run griddepcontrol.wait, or cudaGridDependencySynchronize(), first"
)
_DELAY_CYCLES = 2_000_000  # about a millisecond: ample for the host to launch the next kernel


@functools.cache
def _kernels(device: Device) -> Module:
    return support_kernels.build(device, "late_writes.h", ("redo_writes_late", "undo_writes"))


def _uses_pdl(command: Command) -> bool:
    return isinstance(command, Launch) and command.geometry.pdl


def is_needed(program: Program) -> bool:
    return any(map(_uses_pdl, program.commands))


def run(
    device: Device, program: Program, slots: Slots, buffers: Sequence[Span], parity: int
) -> None:
    """Run `program` with late writes before the `pdl=True` launches at even, or odd, positions.

    One run cannot test two in a row: saving `buffers` before a launch keeps it from starting early.
    """
    pool, buffers = device.pool("validation"), [span for span in buffers if span.nbytes]
    pool.resize(saved=(sum(span.nbytes for span in buffers), np.uint8))
    whole, offset, copies = pool.device["saved"]._span, 0, list[Copy]()
    for span in buffers:
        copies.append(Copy(Ref(whole, offset, span.nbytes), Ref(span, 0, span.nbytes)))
        offset += span.nbytes
    rows = [(c.source.span(()).address, c.target.span(()).address, c.source.nbytes) for c in copies]
    table = device.array(np.array(rows, np.uint64))

    def launch(name: str, blocks: int, *more: int) -> Launch:
        geometry = Geometry((blocks, 1, 1), (1024, 1, 1))
        return _kernels(device)[name]._checked((table, len(rows), *more), geometry)[0]

    # The second leaves most of the device free, for the kernel that must start beside it.
    units = device.info.compute_units
    late = launch("undo_writes", units), launch("redo_writes_late", units // 4 + 1, _DELAY_CYCLES)
    commands: list[Command] = []
    for index, command in enumerate(program.commands):
        if index % 2 == parity and _uses_pdl(command):
            if index == 0:
                commands += Fill(Ref(whole, 0, whole.nbytes), b"\0"), *late
            elif isinstance(commands[-1], Launch | Call):  # a fill or copy is always waited for
                commands[-1:] = *copies, commands[-1], *late
        commands.append(command)
    Program(device, commands).run(slots, device._stream())
    device.synchronize()  # before `table` is freed
