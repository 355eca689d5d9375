"""Checked launches, host calls, fills and copies, ready to run on any buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast

import msgspec

from kernelrig.abi.signature import POINTER_NBYTES, Signature
from kernelrig.backends.protocol import Function, Geometry, Queue, Span, Stream
from kernelrig.launch import _fast, native
from kernelrig.launch.host_function import HostFunction
from kernelrig.memory.device import Device

Slots: TypeAlias = Sequence[Span | bytes | None]  # a buffer, a scalar's bytes, or nothing
_PATCH_KINDS = {"tensor_map": _fast.PatchKind.TENSOR_MAP, "stream": _fast.PatchKind.STREAM}


class Ref(msgspec.Struct, frozen=True):
    """A range of a buffer, or a scalar. `base` is the index of a slot, or a fixed buffer."""

    base: int | Span
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> Ref:
        return Ref(self.base, self.offset + offset, nbytes)

    def span(self, slots: Slots) -> Span:
        base = cast(Span, slots[self.base]) if isinstance(self.base, int) else self.base
        return base.part(self.offset, self.nbytes)

    def source(self) -> tuple[int, int]:
        if isinstance(self.base, int):
            return self.base, self.offset
        return -1, self.base.address + self.offset


class Patch(msgspec.Struct, frozen=True):
    """A place in the packed arguments that each run fills in."""

    kind: Literal["pointer", "scalar", "tensor_map", "stream"]
    offset: int
    ref: Ref


class Computed(msgspec.Struct, frozen=True):
    """A float or double in the packed arguments, which each run computes from its scalars."""

    offset: int
    nbytes: int
    formula: _fast.Formula


Patches: TypeAlias = Sequence[Patch | Computed]


class LoadedKernel(_fast.Launcher):
    """What a program needs of a kernel. `_function` is replaced when its module is rebuilt."""

    signature: Signature
    _function: Function


class Launch(msgspec.Struct, frozen=True):
    kernel: LoadedKernel
    packed: bytes
    patches: Patches
    geometry: Geometry


class Call(msgspec.Struct, frozen=True):
    function: HostFunction
    packed: bytes
    patches: Patches


class Fill(msgspec.Struct, frozen=True):
    target: Ref
    pattern: bytes  # 1, 2 or 4 bytes


class Copy(msgspec.Struct, frozen=True):
    target: Ref
    source: Ref


Command: TypeAlias = Launch | Call | Fill | Copy


class Program:
    def __init__(self, device: Device, commands: Sequence[Command]) -> None:
        self._backend = device._backend
        self.commands = [command for command in commands if _does_something(command)]
        driver = native.driver_of(device)
        self.steps = None if driver is None else _compiled(driver, self.commands)

    def run(self, slots: Slots, stream: Stream) -> None:
        if self.steps is not None:
            self.steps.run([_word(slot) for slot in slots], stream)
            return
        for command in self.commands:
            match command:
                case Launch(kernel, geometry=geometry):
                    queue = cast(Queue, self._backend)
                    queue.enqueue(kernel._function, _unpacked_arguments(command, slots), geometry)
                case Fill(target, pattern):
                    self._backend.fill(target.span(slots), pattern, stream)
                case Copy(target, source):
                    self._backend.copy(target.span(slots), source.span(slots), stream)


def _does_something(command: Command) -> bool:
    if isinstance(command, Call):
        return True
    return all(command.geometry.grid) if isinstance(command, Launch) else command.target.nbytes > 0


def _word(slot: Span | bytes | None) -> int:
    return slot.address if isinstance(slot, Span) else int.from_bytes(slot or b"", "little")


def _compiled(driver: _fast.Driver, commands: Sequence[Command]) -> _fast.Steps:
    steps = _fast.Steps(driver, len(commands))
    for command in commands:
        match command:
            case Launch(kernel, packed, patches, geometry):
                steps.add_launch(kernel, packed, [_compiled_patch(p) for p in patches], geometry)
            case Call(function, packed, patches):
                steps.add_call(function.address, packed, [_compiled_patch(p) for p in patches])
            case Fill(target, pattern):
                steps.add_fill(target.source(), target.nbytes, pattern)
            case Copy(target, source):
                steps.add_copy(target.source(), source.source(), target.nbytes)
    return steps


def _compiled_patch(
    patch: Patch | Computed,
) -> tuple[_fast.PatchKind, int, int, tuple[int, int] | _fast.Formula]:
    if isinstance(patch, Computed):
        return _fast.PatchKind.COMPUTED, patch.offset, patch.nbytes, patch.formula
    kind = _PATCH_KINDS.get(patch.kind, _fast.PatchKind.VALUE)
    nbytes = patch.ref.nbytes if patch.kind == "scalar" else POINTER_NBYTES
    return kind, patch.offset, nbytes, patch.ref.source()


def _unpacked_arguments(launch: Launch, slots: Slots) -> list[bytes | Span | int | None]:
    packed, buffers = bytearray(launch.packed), {}
    for patch in launch.patches:
        if isinstance(patch, Computed):
            result = patch.formula.pack([*map(_word, slots)], patch.nbytes)
            packed[patch.offset : patch.offset + patch.nbytes] = result
        elif patch.kind == "pointer":
            buffers[patch.offset] = patch.ref.span(slots)
        else:
            scalar = cast(bytes, slots[cast(int, patch.ref.base)])
            packed[patch.offset : patch.offset + len(scalar)] = scalar
    values: list[bytes | Span | int | None] = []
    for parameter in launch.kernel.signature.parameters:
        if parameter.kind == "local":
            values.append(launch.geometry.shared_nbytes)
        elif parameter.kind == "pointer":
            values.append(buffers.get(parameter.offset))
        else:
            values.append(bytes(packed[parameter.offset : parameter.offset + parameter.nbytes]))
    return values
