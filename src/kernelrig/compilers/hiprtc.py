"""HIP C++, compiled by hiprtc. It needs ROCm, but no GPU."""

import ctypes
import functools
from collections.abc import Mapping, Sequence

from kernelrig.abi.signature import Binary
from kernelrig.backends import rocm
from kernelrig.compilers import cxx, missing_headers, std_headers
from kernelrig.compilers.rtc import Rtc
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError, Error

_TRIPLE = "amdgcn-amd-amdhsa--"
_OPTIONS = ("-std=c++17", "-fhip-kernel-arg-name")  # C++17 is NVRTC's default
_ARCH_OPTIONS = ("--offload-arch", "--gpu-architecture", "--cuda-gpu-arch", "-mcpu")


@functools.cache
def _hiprtc() -> Rtc:
    bindings = rocm.bindings("hiprtc", "hiprtc")
    return Rtc(bindings, "hiprtc", "Code", lambda program: program.createRef())


@functools.cache
def version(arch: str) -> str:
    """hiprtc reports only its API's version, so the names and sizes of its libraries are used."""
    files = map(rocm.file_of, ("hiprtc", "amd_comgr"))
    return f"hiprtc {[(file.name, file.stat().st_size) for file in files]}"


def build(unit: Unit) -> Binary:
    return cxx.build(unit, _run)


def _run(
    unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
) -> tuple[bytes, list[str]]:
    options = [f"--offload-arch={_target(unit)}", *_OPTIONS, *unit.snapshot.options]
    if "-generic" in options[0]:  # with an older code object version, hiprtc aborts on these
        options.append("-mcode-object-version=6")
    toolkit = rocm.file_of("hiprtc").parent.parent / "include"
    if (toolkit / "hip").is_dir():
        options.append(f"-I{toolkit}")
    headers = {**std_headers.for_hiprtc(unit.snapshot), **headers}
    try:
        return _hiprtc().compile(text, headers, expressions, options)
    except CompileError as error:
        raise CompileError(f"{missing_headers.advice(str(error))}{error}") from None


def _target(unit: Unit) -> str:
    """The target, checked first: hiprtc crashes the process on one that it does not know."""
    for option in unit.snapshot.options:
        if option.startswith(_ARCH_OPTIONS):
            raise cxx.misplaced_target(option)
    arch = unit.snapshot.arch or unit.arch
    processor, *features = arch.split(":")
    if processor not in _processors():
        raise cxx.unknown_target("hiprtc", unit, _processors())
    known = [name for name in ("sramecc", "xnack") if _is_target(f"{processor}:{name}+")]
    names = [feature[:-1] for feature in features if feature.endswith(("+", "-"))]
    if len(set(names) & set(known)) < len(features):
        listed = ", ".join(f"{name}+ or {name}-" for name in known) or "no features"
        raise Error(f"hiprtc cannot compile for {arch}: {processor} takes {listed}")
    return ":".join([processor, *sorted(features)])


@functools.cache
def _processors() -> tuple[str, ...]:
    """The processors known to AMD's code object manager, the compiler behind hiprtc."""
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
