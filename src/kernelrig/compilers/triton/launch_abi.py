"""How a compiled Triton kernel is launched: what Triton's own launcher knows, as data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kernelrig.abi.code_object import KernelInfo
from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import CompiledLaunch, CType, Parameter, Tile
from kernelrig.compilers.triton.unit import (
    CONSTEXPR,
    DTYPE_NAMES,
    GLOBAL_SCRATCH,
    PROFILE_SCRATCH,
    Argument,
)
from kernelrig.errors import CompileError

_TENSOR_MAP = CType("CUtensorMap", "struct", 128, 64)
_SWIZZLES = (0, 32, 64, 128)  # by CUtensorMapSwizzle
_MAX_TENSOR_MEMORY_COLUMNS = 512
_PTX_ACCESS = re.compile(r"\b(?:ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_PTX_ASYNC_COPY = re.compile(r"\bcp\.async\.c[ag]\.[^;]*\], 0x[48]\b")
_AMD_NARROW = re.compile(r"\b(?:global|buffer)_(?:load|store)_(?!\w*(?:dwordx4|b128))")


def parameters(
    arguments: Sequence[Argument], tiles: Sequence[Tile], flags: Sequence[str], kernel: KernelInfo
) -> tuple[Parameter, ...]:
    """Constexprs take no parameter, a descriptor takes several, and two pointers come last.

    `flags` are those of a descriptor that is passed as a pointer, where the GPU has no TMA.
    """
    listed: list[Parameter] = []
    for argument in arguments:
        if argument.box:
            listed += _descriptor(argument, bool(tiles), flags)
        elif argument.type != CONSTEXPR:
            listed.append(_parameter(argument.name, argument.type))
    listed += [_parameter(GLOBAL_SCRATCH, "*u8"), _parameter(PROFILE_SCRATCH, "*u8")]
    expected, found = [each.nbytes for each in listed], [each.size for each in kernel.params]
    if expected != found:
        raise CompileError(
            f"{kernel.name} should have parameters of {expected} bytes, and has {found}: kernelrig "
            "does not know how this version of Triton passes them"
        )
    return tuple(replace(p, offset=at.offset) for p, at in zip(listed, kernel.params, strict=True))


def _parameter(name: str, spelling: str) -> Parameter:
    dtype = dtype_of(DTYPE_NAMES[spelling.lstrip("*k")])
    ctype = CType(dtype.name, "scalar", dtype.itemsize, dtype.itemsize, (dtype.name,))
    if spelling.startswith("*"):
        return Parameter(name, "pointer", ctype, const=spelling.startswith("*k"))
    return Parameter(name, "value", ctype)


def _descriptor(argument: Argument, has_tma: bool, flags: Sequence[str]) -> Iterator[Parameter]:
    def axes(field: str, spelling: str) -> Iterator[Parameter]:
        for axis in range(len(argument.box)):
            yield _parameter(f"{argument.name}.{field}[{axis}]", spelling)

    if has_tma:
        yield Parameter(argument.name, "value", _TENSOR_MAP)
    else:
        yield _parameter(f"{argument.name}.base", f"*{argument.type}")
        yield from axes("shape", "i64")
        yield from axes("strides", "i64")
        yield from (_parameter(f"{argument.name}.{flag}", "u1") for flag in flags)
    yield from axes("shape", "i32")
    yield from axes("strides", "i64")


def compiled_launch(metadata: Mapping[str, Any], assembly: str) -> CompiledLaunch:
    if metadata.get("profile_scratch_size") or metadata.get("instrumentation_mode"):
        raise CompileError("an instrumented Triton kernel runs only under Triton's own launcher")
    if (columns := metadata.get("tmem_size") or 0) > _MAX_TENSOR_MEMORY_COLUMNS:
        raise CompileError(
            f"{metadata['name']} needs {columns} columns of tensor memory, and the GPU has "
            f"{_MAX_TENSOR_MEMORY_COLUMNS}: use smaller blocks"
        )
    # Triton 3.5 chooses a cluster's shape. Later versions lay it along x.
    cluster = tuple(metadata.get("cluster_dims") or (metadata["num_ctas"], 1, 1))
    return CompiledLaunch(
        threads=metadata["num_warps"] * metadata["warp_size"],
        shared_nbytes=metadata["shared"],
        cluster=cluster if metadata["num_ctas"] > 1 else None,
        scratch_nbytes=metadata.get("global_scratch_size") or 0,
        tiles=tuple(map(_tile, metadata.get("tensordesc_meta") or ())),
        narrow_accesses=_narrow_accesses(assembly),
    )


def _tile(described: Mapping[str, Any]) -> Tile:
    if "swizzle" not in described or described["fp4_padded"]:
        raise CompileError(
            "a host descriptor of padded fp4, or for AMD's TDM, is not supported: pass the array, "
            "and call tl.make_tensor_descriptor in the kernel"
        )
    return Tile(tuple(described["block_size"]), _SWIZZLES[described["swizzle"]])


def _narrow_accesses(assembly: str) -> int:
    """The loads and stores of global memory, in PTX or AMD's assembly, that move under 16 bytes."""
    widths = (int(lanes or 1) * int(bits) for lanes, bits in _PTX_ACCESS.findall(assembly))
    others = _PTX_ASYNC_COPY.findall(assembly) + _AMD_NARROW.findall(assembly)
    return sum(bits < 128 for bits in widths) + len(others)
