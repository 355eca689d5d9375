"""CUDA C++, compiled by NVRTC. It needs neither a GPU nor a driver."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelrig import _extras
from kernelrig.abi.signature import Binary
from kernelrig.compilers import cxx
from kernelrig.compilers.rtc import Rtc
from kernelrig.compilers.unit import Unit
from kernelrig.errors import Error

# The C headers that kernels commonly include, and that NVRTC lacks.
_STANDARD_HEADERS = {
    "stdint.h": "#include <cuda/std/cstdint>\n",
    "cstdint": "#include <cuda/std/cstdint>\nnamespace std { using namespace ::cuda::std; }\n",
    "float.h": "#define FLT_EPSILON 0x1p-23f\n#define DBL_EPSILON 0x1p-52\n"
    "#define FLT_MIN 0x1p-126f\n#define DBL_MIN 0x1p-1022\n"
    "#define FLT_MAX 0x1.fffffep127f\n#define DBL_MAX 0x1.fffffffffffffp1023\n",
    "limits.h": "#include <cuda/std/climits>\n",
    "math.h": "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n"
    "#ifndef NAN\n#define NAN __int_as_float(0x7fffffff)\n#endif\n",
    "stddef.h": "",
    "stdio.h": "",
    "assert.h": "",
}


@functools.cache
def _nvrtc() -> Rtc:
    nvrtc = _extras.require("cuda.bindings.nvrtc", "cuda")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        raise Error("NVRTC is not installed: pip install 'kernelrig[cuda]'") from None
    return Rtc(nvrtc, "nvrtc", "CUBIN")


@functools.cache
def _toolkit_headers() -> tuple[Path, ...]:
    pathfinder = _extras.require("cuda.pathfinder", "cuda")
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return tuple(dict.fromkeys(Path(folder) for folder in found if folder))


@functools.cache
def version(arch: str) -> str:
    """NVRTC gives no patch level, so its own size and that of the toolkit's headers stand in."""
    major, minor = _nvrtc().call("Version")
    library = _extras.require("cuda.pathfinder", "cuda").load_nvidia_dynamic_lib("nvrtc").abs_path
    stamps = [Path(library).stat().st_size, *(_size_of(folder) for folder in _toolkit_headers())]
    return f"NVRTC {major}.{minor} {stamps}"


def _size_of(folder: Path) -> int:
    return sum(
        path.stat().st_size for path in (*folder.glob("cuda*.h*"), *folder.glob("*/version.*"))
    )


def build(unit: Unit) -> Binary:
    return cxx.build(unit, _run)


def _target(unit: Unit) -> str:
    known = _nvrtc().call("GetSupportedArchs")
    match = re.fullmatch(r"sm_(\d+)[af]?", unit.snapshot.arch or unit.arch)
    if match is None or int(match[1]) not in known:
        listed = ", ".join(f"sm_{number}" for number in known)
        raise Error(f"NVRTC cannot compile for {unit.snapshot.arch or unit.arch}; it has: {listed}")
    # No other chip runs sm_90 code, so Hopper's own instructions come free.
    return unit.snapshot.arch or {"sm_90": "sm_90a"}.get(unit.arch, unit.arch)


def _run(
    unit: Unit, text: str, headers: Mapping[str, str], expressions: Sequence[str]
) -> tuple[bytes, list[str]]:
    options = [f"-arch={_target(unit)}", *(f"-I{folder}" for folder in _toolkit_headers())]
    options += unit.snapshot.options
    return _nvrtc().compile(text, {**_STANDARD_HEADERS, **headers}, expressions, options)
