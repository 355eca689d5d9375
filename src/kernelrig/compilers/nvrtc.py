"""CUDA C++, compiled by NVRTC. It needs neither a GPU nor a driver."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelrig import _extras
from kernelrig.abi.signature import Binary
from kernelrig.backends import cuda_toolkit
from kernelrig.compilers import cxx, std_headers
from kernelrig.compilers.rtc import Rtc
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError, Error

# Without the first, a helper that lacks `__device__` is an error, even if it is constexpr.
_OPTIONS = ("-default-device", "-device-int128")
_USE_NVCC = 'use kr.Source(..., compiler="nvcc")'
_LAUNCH_ERROR = "device-side kernel launch"
_MISSING_HEADER = re.compile(r'cannot open source file "([^"]+)"')
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
# `using namespace std` shows both NVRTC's built-in function and the one in `cuda::std`.
_AMBIGUOUS = re.compile(
    r'more than one instance of overloaded function "(\w+)" matches.*'
    r'(?=(?:\n +function.*)*\n +function[^"]*"\1\()(?:\n +function.*)*\n +function[^"]*"cuda::std::'
)
_HOST_CODE = re.compile(
    r'not allowed in JIT mode|/thrust/|namespace "std" has no member|exception handling|'
    r'identifier "(?:cu[A-Z]\w+|cuda[A-Z]\w+|FILE|abort|exit|[fs]n?printf|rand|std(?:err|out))"'
)


@functools.cache
def _nvrtc() -> Rtc:
    nvrtc = _extras.require("cuda.bindings.nvrtc", "cuda")
    _library()
    return Rtc(nvrtc, "nvrtc", "CUBIN")


@functools.cache
def _library() -> Path:
    try:
        return cuda_toolkit.load_library("nvrtc")
    except RuntimeError:
        extra = cuda_toolkit.extra_for(cuda_toolkit.bindings_major())
        raise Error(f"NVRTC is not installed: pip install 'kernelrig[{extra}]'") from None


@functools.cache
def _toolkit_headers() -> tuple[Path, ...]:
    return tuple(cuda_toolkit.header_folders())


@functools.cache
def version(arch: str) -> str:
    """NVRTC gives no patch level, so the sizes of its library and headers are added."""
    major, minor = _nvrtc().call("Version")
    stamps = [_library().stat().st_size, *(_size_of(folder) for folder in _toolkit_headers())]
    return f"NVRTC {major}.{minor} {stamps}"


def _size_of(folder: Path) -> int:
    return sum(
        path.stat().st_size for path in (*folder.glob("cuda*.h*"), *folder.glob("*/version.*"))
    )


def build(unit: Unit) -> Binary:
    return cxx.build(unit, _run)


def _target(unit: Unit) -> str:
    known = _nvrtc().call("GetSupportedArchs")
    match = re.fullmatch(r"sm_(\d+)[af]?", arch := cxx.cuda_target(unit))
    if match is None or int(match[1]) not in known:
        raise cxx.unknown_target("NVRTC", unit, (f"sm_{number}" for number in known))
    return arch


def _run(
    unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
) -> tuple[bytes, list[str]]:
    folders = _toolkit_headers()
    options = [f"-arch={_target(unit)}", *_OPTIONS, *(f"-I{folder}" for folder in folders)]
    runtime = next((path for each in folders if (path := each / "cuda_runtime.h").exists()), None)
    headers = {**std_headers.for_nvrtc(unit.snapshot, runtime), **headers}
    try:
        return _nvrtc().compile(text, headers, expressions, [*options, *cxx.cuda_options(unit)])
    except CompileError as error:
        raise CompileError(f"{_advice(str(error))}{error}") from None


def _advice(log: str) -> str:
    """A line to put before NVRTC's errors, if they come from what it lacks and nvcc has."""
    if _LAUNCH_ERROR in log:
        return (
            f"NVRTC cannot compile <<< >>>. For a launcher on the host, {_USE_NVCC}. "
            "A launch from the device (dynamic parallelism) is not supported.\n"
        )
    if missing := _MISSING_HEADER.search(log):
        return (
            f"NVRTC finds no {missing[1]}. If it is for host code, as most of the C++ library, "
            f"Thrust and torch's headers are, {_USE_NVCC}. Otherwise add its folder to include=.\n"
        )
    if ambiguous := _AMBIGUOUS.search(log):
        return (
            f"Under NVRTC, `using namespace std` makes {ambiguous[1]} ambiguous. Write "
            f"std::{ambiguous[1]}; or name what you use, as in `using std::min`; or {_USE_NVCC}.\n"
        )
    if _HOST_CODE.search(log):
        return f"NVRTC compiles only device code. If the source has host code, {_USE_NVCC}.\n"
    for name in _UNDEFINED.findall(log):
        if header := std_headers.header_of(name):
            return (
                f"{name} needs #include <{header}>: unlike nvcc, NVRTC includes nothing unasked.\n"
            )
    return ""
