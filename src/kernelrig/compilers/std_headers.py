"""The standard headers of C and C++, as far as device code uses them. NVRTC and hiprtc have none.

Functions are the compiler's own, and the C++ library is NVIDIA's `cuda::std`. Code that was written
for these compilers often declares the missing names itself. So a name comes only with its header,
and one that the header need not have is left out where the source has its own.
"""

import functools
import math
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from kernelrig.compilers import cxx_text
from kernelrig.compilers.snapshot import Snapshot

_MATH_CONSTANTS = {
    "M_E": math.e, "M_LOG2E": math.log2(math.e), "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2), "M_LN10": math.log(10), "M_PI": math.pi, "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4, "M_1_PI": 1 / math.pi, "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi), "M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5),
    "HUGE_VALF": "INFINITY", "HUGE_VAL": "((double)INFINITY)",
}  # fmt: skip
_FLOAT_LIMITS = {
    "FLT_RADIX": 2, "FLT_MANT_DIG": 24, "DBL_MANT_DIG": 53, "FLT_DIG": 6, "DBL_DIG": 15,
    "FLT_MIN_EXP": "(-125)", "DBL_MIN_EXP": "(-1021)", "FLT_MAX_EXP": 128, "DBL_MAX_EXP": 1024,
    "FLT_TRUE_MIN": "0x1p-149f", "DBL_TRUE_MIN": "0x1p-1074",
}  # fmt: skip
_SHORT_TYPES = {
    name: f"typedef unsigned {name[1:]} {name};" for name in ("ushort", "uint", "ulong")
}
_POSIX_TYPES = {name: f"typedef long {name};" for name in ("off_t", "ssize_t")}
# As templates, they give way to those in cuda_device_runtime_api.h, if that is included too.
_DEPENDENT_LAUNCH = {
    name: f"template <class = void> __device__ void {name}() "
    f'{{ asm volatile("{ptx};" ::: "memory"); }}'
    for name, ptx in (
        ("cudaGridDependencySynchronize", "griddepcontrol.wait"),
        ("cudaTriggerProgrammaticLaunchCompletion", "griddepcontrol.launch_dependents"),
    )
}

# The names for which kernels need each header.
_NAMES = {
    "math.h": re.compile("|".join(["INFINITY", "NAN", *_MATH_CONSTANTS])),
    "stdint.h": re.compile(r"u?int(?:8|16|32|64|ptr)_t|U?INT(?:8|16|32|64)_M(?:AX|IN)"),
    "limits.h": re.compile(r"CHAR_BIT|U?(?:CHAR|SHRT|INT|LONG|LLONG)_M(?:AX|IN)"),
    "stddef.h": re.compile("offsetof"),
    "stdlib.h": re.compile("|".join(_SHORT_TYPES)),
    "float.h": re.compile(r"(?:FLT|DBL)_(?:M(?:AX|IN)|EPSILON)"),
}
_FROM_CUDA_STD = (
    "array", "atomic", "bit", "concepts", "functional", "iterator", "limits", "numbers", "numeric",
    "optional", "ratio", "span", "tuple", "type_traits", "utility", "variant",
)  # fmt: skip
_USING_CUDA_STD = "namespace std { using namespace ::cuda::std; }\n"
# hiprtc has all that these declare built in, yet cannot find them. With CUDA's names among them,
# one source serves both.
_BUILT_INTO_HIPRTC = ("hip/hip_fp16.h", "hip/hip_bfloat16.h", "cuda_fp16.h")
# CUDA's names for HIP's type. As templates, the functions give way to those in hip/hip_bf16.h.
_CUDA_BFLOAT16 = {
    **{name: f"typedef hip_bfloat16 {name};" for name in ("__nv_bfloat16", "nv_bfloat16")},
    **{
        name: f"template <class = void> __device__ {result} {name}({given} value) "
        f"{{ return {result}(value); }}"
        for result, name, given in (
            ("hip_bfloat16", "__float2bfloat16", "float"),
            ("hip_bfloat16", "__float2bfloat16_rn", "float"),
            ("float", "__bfloat162float", "hip_bfloat16"),
        )
    },
}


def header_of(name: str) -> str | None:
    """The C header that a kernel includes to get `name`."""
    return next((header for header, names in _NAMES.items() if names.fullmatch(name)), None)


def for_nvrtc(snapshot: Snapshot, runtime_header: Path | None) -> dict[str, str]:
    """Their texts, by name. `runtime_header` is the path of the real cuda_runtime.h."""
    code = snapshot.code
    special_values = _macros(
        {
            "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
            "NAN": "__builtin_bit_cast(float, 0x7fffffff)",
        }
    )
    # It replaces the one in <cuda/std/cstddef>, which is no constant expression.
    offsetof = "#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))"
    runtime = f'#include "{runtime_header}"\n' if runtime_header else ""
    runtime += "#include <stddef.h>\n#include <stdlib.h>\n" + _implied_includes(snapshot)
    runtime += _unless_provided(_DEPENDENT_LAUNCH, code)
    headers = {
        **_common(code),
        **{name: f"#include <cuda/std/{name}>\n{_USING_CUDA_STD}" for name in _FROM_CUDA_STD},
        # It became a public header only after CUDA 13.0.
        "algorithm": "#if __has_include(<cuda/std/algorithm>)\n#include <cuda/std/algorithm>\n"
        f"#else\n#include <cuda/std/__algorithm_>\n#endif\n{_USING_CUDA_STD}",
        "assert.h": "",
        "complex": _file("complex.h"),
        "cstddef": f"#include <cuda/std/cstddef>\n{_USING_CUDA_STD}#include <stddef.h>\n",
        "cstdint": f"#include <stdint.h>\n{_USING_CUDA_STD}",
        "ctime": _in_std("clock", "clock_t", "size_t"),
        "cuda_runtime.h": runtime,
        "float.h": "#define FLT_EPSILON 0x1p-23f\n#define DBL_EPSILON 0x1p-52\n"
        "#define FLT_MIN 0x1p-126f\n#define DBL_MIN 0x1p-1022\n"
        "#define FLT_MAX 0x1.fffffep127f\n#define DBL_MAX 0x1.fffffffffffffp1023\n"
        + _unless_provided(_macros(_FLOAT_LIMITS), code),
        "initializer_list": "",
        "limits.h": "#include <cuda/std/climits>\n",
        "math.h": _unless_provided(special_values, "")
        + _unless_provided(_macros(_MATH_CONSTANTS), code),
        "new": "",
        "stddef.h": "" if cxx_text.provides(code, "offsetof") else f"#undef offsetof\n{offsetof}\n",
        "stdint.h": "#include <cuda/std/cstdint>\n",
        "stdio.h": "",
        "stdlib.h": _unless_provided(_SHORT_TYPES, code),
        "string.h": "",
        "time.h": "",
    }
    return {name: f"#pragma once\n{text}" for name, text in headers.items()}


def for_hiprtc(snapshot: Snapshot) -> dict[str, str]:
    """Their texts, by name. The host's own <limits> and <new> work too, if it has them."""
    code = snapshot.code
    libc = '#include "kernelrig_libc.h"\n'
    plain = ("assert.h", "cstdint", "limits.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h")
    return {
        **_common(code),
        **dict.fromkeys(_BUILT_INTO_HIPRTC, "\n"),
        **dict.fromkeys(
            ("hip/hip_runtime.h", "cuda_runtime.h"), _implied_includes(snapshot) + "\n"
        ),
        **dict.fromkeys(plain, libc),
        "cstddef": libc + _in_std("ptrdiff_t", "size_t"),
        "cuda_bf16.h": "#pragma once\n" + _unless_provided(_CUDA_BFLOAT16, code),
        "float.h": libc + _unless_provided(_macros(_FLOAT_LIMITS), code),
        "kernelrig_libc.h": _file("hip_libc.h"),
        "math.h": libc + _unless_provided(_macros(_MATH_CONSTANTS), code),
        "string.h": "\n",
        "type_traits": _file("hip_type_traits.h"),
    }


def _common(code: str) -> dict[str, str]:
    """The headers that only pass on others, and what both compilers have built in."""
    return {
        **{f"c{name}": f"#include <{name}.h>\n" for name in ("assert", "float", "limits")},
        "cinttypes": "#include <cstdint>\n",
        "cmath": _file("cmath.h"),
        "cstdio": "#include <stdio.h>\n" + _in_std("printf", "size_t"),
        "cstdlib": "#include <stdlib.h>\n" + _in_std("abs", "labs", "llabs", "size_t"),
        "cstring": "#include <string.h>\n" + _in_std("memcpy", "memset", "size_t"),
        "inttypes.h": "#include <stdint.h>\n",
        "stdalign.h": "\n",
        "stdbool.h": "\n",
        "sys/types.h": "#include <stdint.h>\n#include <stdlib.h>\n"
        + _unless_provided(_POSIX_TYPES, code),
    }


def _implied_includes(snapshot: Snapshot) -> str:
    """The headers that nvcc's cuda_runtime.h brings, if the source uses and lacks their names."""
    code, has_system_headers = snapshot.code, snapshot.system is not None
    if "_runtime.h" not in code and not has_system_headers:
        return ""
    words = set(re.findall(r"\w+", code))
    includes = ""
    for header in ("limits.h", "math.h", "stdint.h"):
        used = list(filter(_NAMES[header].fullmatch, words))
        is_needed = used or has_system_headers
        if is_needed and not any(cxx_text.provides(code, n) for n in used):
            includes += f"#include <{header}>\n"
    return includes


def _unless_provided(definitions: Mapping[str, str], code: str) -> str:
    return "".join(
        f"#ifndef {name}\n{definition}\n#endif\n"
        for name, definition in definitions.items()
        if not cxx_text.provides(code, name)
    )


def _macros(values: Mapping[str, object]) -> dict[str, str]:
    return {name: f"#define {name} {value}" for name, value in values.items()}


def _in_std(*names: str) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names)} }}\n"


@functools.cache
def _file(name: str) -> str:
    return resources.files(__package__).joinpath("include", name).read_text()
