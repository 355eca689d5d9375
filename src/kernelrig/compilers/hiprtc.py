"""HIP C++, compiled by hiprtc. It needs ROCm, but no GPU."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from importlib import resources

from kernelrig.abi.signature import Binary
from kernelrig.backends import rocm
from kernelrig.compilers import cxx
from kernelrig.compilers.rtc import Rtc
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, Error

_TRIPLE = "amdgcn-amd-amdhsa--"
_OPTIONS = ("-std=c++17", "-fhip-kernel-arg-name")  # C++17 is NVRTC's default
_ARCH_OPTIONS = ("--offload-arch", "--gpu-architecture", "--cuda-gpu-arch", "-mcpu")

# hiprtc has all that these declare built in, yet cannot find them. With CUDA's names among them,
# one source serves both.
_BUILT_IN = (
    "hip/hip_runtime.h", "hip/hip_fp16.h", "hip/hip_bfloat16.h",
    "cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h",
)  # fmt: skip
_STANDARD = (
    "assert.h", "cstdint", "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h",
)  # fmt: skip
_HEADERS = {
    **dict.fromkeys(_BUILT_IN, "\n"),
    **dict.fromkeys(_STANDARD, '#include "kernelrig_libc.h"\n'),
    "kernelrig_libc.h": resources.files(__package__).joinpath("hip_libc.h").read_text(),
}


@functools.cache
def _hiprtc() -> Rtc:
    bindings = rocm.bindings("hiprtc", "hiprtc")
    return Rtc(bindings, "hiprtc", "Code", lambda program: program.createRef())


@functools.cache
def version(arch: str) -> str:
    """hiprtc's own number is that of its interface, so its files and its compiler's stand in."""
    files = map(rocm.file_of, ("hiprtc", "amd_comgr"))
    return f"hiprtc {[(file.name, file.stat().st_size) for file in files]}"


def build(unit: Unit) -> Binary:
    return cxx.build(unit, _run)


def _run(
    unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
) -> tuple[bytes, list[str]]:
    options = [f"--offload-arch={_target(unit)}", *_OPTIONS, *unit.snapshot.options]
    if "-generic" in options[0]:  # the default version cannot name these, and aborts
        options.append("-mcode-object-version=6")
    toolkit = rocm.file_of("hiprtc").parent.parent / "include"
    if (toolkit / "hip").is_dir():
        options.append(f"-I{toolkit}")
    return _hiprtc().compile(text, {**_HEADERS, **headers}, expressions, options)


def _target(unit: Unit) -> str:
    """An architecture that hiprtc does not know would crash the process."""
    for option in unit.snapshot.options:
        if option.startswith(_ARCH_OPTIONS):
            raise ArgumentError(f"give the architecture as kr.Source(arch=...), not as {option}")
    arch = unit.snapshot.arch or unit.arch
    processor, *features = arch.split(":")
    if processor not in _processors():
        raise Error(f"hiprtc cannot compile for {arch}; it has: {', '.join(_processors())}")
    known = [name for name in ("sramecc", "xnack") if _is_target(f"{processor}:{name}+")]
    names = [feature[:-1] for feature in features if feature.endswith(("+", "-"))]
    if len(set(names) & set(known)) < len(features):
        listed = ", ".join(f"{name}+ or {name}-" for name in known) or "no features"
        raise Error(f"hiprtc cannot compile for {arch}: {processor} takes {listed}")
    return ":".join([processor, *sorted(features)])


@functools.cache
def _processors() -> tuple[str, ...]:
    """Those of the code object manager, which is the compiler behind hiprtc."""
    comgr, count, name = rocm.library("amd_comgr"), ctypes.c_size_t(), ctypes.c_char_p()
    comgr.amd_comgr_get_isa_count(ctypes.byref(count))
    found = []
    for index in range(count.value):
        comgr.amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
        found.append((name.value or b"").decode().removeprefix(_TRIPLE))
    return tuple(found)


@functools.cache
def _is_target(arch: str) -> bool:
    comgr, action = rocm.library("amd_comgr"), ctypes.c_uint64()
    comgr.amd_comgr_create_action_info(ctypes.byref(action))
    status = comgr.amd_comgr_action_info_set_isa_name(action, (_TRIPLE + arch).encode())
    comgr.amd_comgr_destroy_action_info(action)
    return not status
