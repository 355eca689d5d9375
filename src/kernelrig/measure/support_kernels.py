"""Compiling and sizing the kernels in `kernels/`, which validation and timing launch."""

import functools
from pathlib import Path
from typing import TypedDict

from kernelrig.backends.protocol import Streams
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.source import Source
from kernelrig.compilers.unit import Unit, macros
from kernelrig.launch.module import Module
from kernelrig.memory.device import Device

FOLDER = Path(__file__).with_name("kernels")


def build(device: Device, file: str, kernels: tuple[str, ...], **defines: object) -> Module:
    taken = snapshot.take(Source(FOLDER / file))
    written = macros({**defines, "ON_CPU": device.info.kind == "cpu"}, taken)
    return Module(
        device, cache.build(Unit(taken, written, kernels, device.info.backend, device.info.arch))
    )


@functools.cache
def memory_kernels(device: Device) -> Module:
    """Those of `kernels/memory.h`. They share a module, so that a worker compiles only once."""
    names = ("checksum", "find_changed", "find_overwritten")
    on_streams = ("gate", "nothing") if isinstance(device._backend, Streams) else ()
    on_cpu = ("add_halves",) if device.info.kind == "cpu" else ()
    return build(device, "memory.h", names + on_streams + on_cpu)


class GridAndBlock(TypedDict):
    grid: int
    block: int


def geometry(device: Device, count: int) -> GridAndBlock:
    """The grid and block for a kernel whose `FOR_EACH` loop has `count` elements."""
    info = device.info
    if info.kind == "cpu":
        return {"grid": min(count // 4096 + 1, 4 * info.compute_units), "block": 1}
    return {"grid": min(count // 256 + 1, 8 * info.compute_units), "block": 256}
