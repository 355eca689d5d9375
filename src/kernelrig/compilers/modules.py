"""`kr.compile`."""

from collections.abc import Mapping, Sequence

import msgspec

from kernelrig.abi.signature import Binary
from kernelrig.compilers import cache
from kernelrig.compilers.source import PathLike, Source, source_of
from kernelrig.compilers.unit import SourceReader, Unit
from kernelrig.errors import ArgumentError
from kernelrig.launch.module import Module
from kernelrig.memory import device as devices
from kernelrig.memory.device import Device


def compile(
    source: Source | PathLike,
    *,
    defines: Mapping[str, object] | None = None,
    device: Device | str | None = None,
    kernels: Sequence[str] = (),
) -> Module:
    """Compile a file, or load prebuilt code, for `device` (by default the best one present).

    `defines` are macros for your own files; the toolkit's headers do not see them. `kernels` may
    name templates to instantiate at once, which saves a rebuild for each.
    """
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines= is a dict, as in {{'UNROLL': 4}}, got {defines!r:.60}")
    target = devices.device(device)
    snapshot, macros = SourceReader().read(source_of(source), None, defines or {})
    info = target.info
    names = (kernels,) if isinstance(kernels, str) else tuple(kernels)
    unit = Unit(snapshot, macros, names, info.backend, info.arch, True)

    def extend(name: str) -> Binary:
        nonlocal unit
        extended = msgspec.structs.replace(unit, kernels=(*unit.kernels, name))
        binary, unit = cache.build(extended), extended
        return binary

    return Module(target, cache.build(unit), extend)
