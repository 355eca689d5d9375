"""Device code as people write it for nvcc, compiled by NVRTC and hiprtc."""

import numpy as np
import pytest
from compiling import build

import kernelrig as kr

NVIDIA, AMD = "sm_90", "gfx942"


def source(headers, declarations="", body=""):
    includes = "".join(f"#include <{name}>\n" for name in headers.split())
    return f'{includes}{declarations}\nextern "C" __global__ void k(float* y) {{ {body} }}\n'


C_HEADERS = """
    assert.h float.h inttypes.h limits.h math.h stdbool.h stddef.h stdint.h stdio.h stdlib.h
    string.h sys/types.h cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib
    cstring
    """
PORTABLE = {
    "every C header": source(C_HEADERS, body="std::memcpy(y, y + 1, std::size_t(std::abs(-4)));"),
    "POSIX's types": source(
        "sys/types.h stdalign.h",
        "static_assert(ssize_t(-1) < 0 && sizeof(ssize_t) == 8 && alignof(off_t) == 8);",
    ),
    "its own ssize_t": source("sys/types.h", "typedef long long ssize_t;"),
    "bfloat16": source(
        "cuda_bf16.h cuda_bf16.h",
        body="const __nv_bfloat16 a = __float2bfloat16(y[0]);"
        "nv_bfloat16 b = __float2bfloat16_rn(y[1]);"
        "y[0] = __bfloat162float(a * b) + float(__nv_bfloat16(1.f));",
    ),
    "its own bfloat16 for HIP": source(
        "cuda_bf16.h",
        """
        #ifdef __HIP__
        struct __nv_bfloat16 { short bits; };
        __device__ __nv_bfloat16 __float2bfloat16(float) { return {}; }
        #endif
        """,
        "__nv_bfloat16 a = __float2bfloat16(*y);",
    ),
    "constants": source(
        "cmath cfloat cstddef",
        """
        constexpr float lowest = -INFINITY, missing = NAN;
        struct Pair { char tag; double value; };
        static_assert(lowest < -FLT_MAX && missing != missing && HUGE_VAL > DBL_MAX);
        static_assert(M_PI == 3.14159265358979323846 && M_LOG2E == 1.4426950408889634074);
        static_assert(M_2_SQRTPI == 1.12837916709551257390 && M_LOG10E == 0.43429448190325182765);
        static_assert(FLT_MANT_DIG == 24 && offsetof(Pair, value) == 8);
        """,
    ),
    "functions in std": source(
        "cmath",
        "static_assert(sizeof(std::exp(1.f)) == 4 && sizeof(std::sqrt(64)) == 8);",
        "using namespace std; y[0] = isnan(y[1]) ? sqrtf(y[2]) : std::pow(2, 3) + exp(y[3]);",
    ),
    "what cuda_runtime.h brings": source(
        "cuda_runtime.h", body="const uint i = uint8_t(INT_MAX); y[i] = M_PI * INFINITY;"
    ),
    "a constexpr helper": source(
        "", "constexpr int up(int a, int b) { return (a + b - 1) / b; }", "y[0] = up(y[1], 4);"
    ),
    "type traits": source(
        "type_traits",
        """
        using Wide = std::conditional_t<std::is_integral_v<int>, std::decay_t<const double&>, char>;
        static_assert(std::is_same_v<Wide, double>);
        static_assert(std::is_unsigned_v<std::make_unsigned_t<int>>);
        """,
    ),
    "its own names, with no header": source(
        "",
        "typedef unsigned char uint8_t; constexpr float INFINITY = 1, M_PI = 3;",
    ),
    "its own names, beside headers": source(
        "cuda_runtime.h",
        """
        using uint8_t = char;
        constexpr float INFINITY = 1e30f;
        enum { INT_MIN = 1 };
        __device__ void cudaGridDependencySynchronize() {}
        """,
        "cudaGridDependencySynchronize(); y[uint8_t(INT_MIN)] = INFINITY;",
    ),
    "its own constants": source(
        "math.h stddef.h",
        "constexpr float M_PI = 3;\n#ifndef M_E\n#define M_E 2\n#endif\n"
        "static_assert(M_PI + M_E == 5 && M_SQRT2 > 1);",
    ),
}
ONLY_NVRTC = {
    "the C++ library": source(
        "algorithm array bit cmath complex functional initializer_list iterator limits new numeric "
        "optional tuple type_traits utility",
        "static_assert(std::gcd(12, 8) == 4 && std::numeric_limits<short>::max() == 32767);",
        """
        auto [a, b] = std::make_tuple(std::array<float, 2>{y[0], y[1]}, std::move(y[2]));
        std::swap(a[0], b);
        y[0] = std::max(a[0], std::exp(b)) + std::abs(std::complex<float>(b, b));
        """,
    ),
    "the clock": source(
        "time.h ctime", body="const std::clock_t start = clock(); *y = std::clock() - start;"
    ),
    "tensor maps": source(
        "cuda.h cudaTypedefs.h", "__global__ void load(const __grid_constant__ CUtensorMap map) {}"
    ),
    "dependent launch": source(
        "cuda_runtime.h",
        body="cudaGridDependencySynchronize(); cudaTriggerProgrammaticLaunchCompletion();",
    ),
    "dependent launch, after a directive": source(
        "cuda_runtime.h",
        body="\n#ifndef NO_PDL\ncudaGridDependencySynchronize();\n"
        "#endif\ncudaTriggerProgrammaticLaunchCompletion();",
    ),
    "dependent launch, declared twice": source(
        "cuda_runtime.h cuda_device_runtime_api.h", body="cudaGridDependencySynchronize();"
    ),
    "128-bit integers": source("", body="y[0] = int(__int128_t(y[1]) << 64 >> 63);"),
    "a plain helper": source(
        "", "inline float twice(float x) { return 2 * x; }", "*y = twice(*y);"
    ),
    "its own types": source(
        "cuda_runtime.h",
        "typedef unsigned long uint64_t; typedef unsigned long long ulong;"
        "typedef struct { short bits; } ushort;",
        "y[uint64_t(1) + ulong(1) + uint(1)] = 0;",
    ),
}


@pytest.mark.parametrize("arch", [NVIDIA, AMD])
@pytest.mark.parametrize("case", PORTABLE)
def test_both_compilers_take(case, arch):
    assert str(build(PORTABLE[case], "k", arch=arch).kernels[0]) == "k(float* y)"


@pytest.mark.parametrize("case", ONLY_NVRTC)
def test_nvrtc_takes(case):
    assert str(build(ONLY_NVRTC[case], "k", arch=NVIDIA).kernels[0]) == "k(float* y)"


def test_tunables_do_not_reach_the_headers():
    text = source("cmath cuda_runtime.h", body="y[I] = std::sqrt(x) + J;")
    assert build(text, "k", arch=NVIDIA, I=1, J=2, x=3).kernels


@pytest.mark.parametrize(
    "text",
    [
        source("", "void launch();") + "void launch() { k<<<1, 32>>>(nullptr); }",
        source("cuda_runtime.h", "int main() { void* p; return cudaMalloc(&p, 4); }"),
        source("stdio.h", 'void complain() { fprintf(stderr, "no"); }'),
        source("", "__host__ int count() { return 1; }"),
        source("vector"),
        source("torch/extension.h"),
        source("thrust/device_vector.h"),
    ],
    ids=["launcher", "main", "stderr", "__host__", "vector", "torch", "thrust"],
)
def test_host_code_is_sent_to_nvcc(text):
    with pytest.raises(kr.CompileError, match=r'\A.*kr\.Source\(\.\.\., compiler="nvcc"\)'):
        build(text, "k", arch=NVIDIA)


@pytest.mark.parametrize(
    ("header", "call"), [("algorithm", "abs(int(*y))"), ("complex", "isnan(*y)")]
)
def test_a_function_that_using_namespace_std_makes_ambiguous_is_told_the_cure(header, call):
    def text(prefix):
        return source(f"cmath {header}", "using namespace std;", f"*y = {prefix}{call};")

    name = call.partition("(")[0]
    with pytest.raises(kr.CompileError, match=rf'\A.*Write std::{name};.*compiler="nvcc"'):
        build(text(""), "k", arch=NVIDIA)
    assert build(text("std::"), "k", arch=NVIDIA).kernels


def test_an_ordinary_error_is_not():
    with pytest.raises(kr.CompileError, match=r'\A<text>\(2\): error: identifier "oops"'):
        build(source("", body="oops;"), "k", arch=NVIDIA)


@pytest.mark.parametrize(("name", "header"), [("INFINITY", "math.h"), ("FLT_MAX", "float.h")])
def test_a_name_without_its_header_is_told_the_header(name, header):
    with pytest.raises(kr.CompileError, match=f"{name} needs #include <{header}>"):
        build(source("", body=f"y[0] = {name};"), "k", arch=NVIDIA)


def test_the_constants_and_functions_have_their_values(gpu):
    body = "y[0] = lowest; y[1] = NAN; y[2] = M_PI; y[3] = std::sqrt(up(y[3], 4));"
    helpers = "constexpr float lowest = -INFINITY; constexpr int up(int a, int b) { return a + b; }"
    y = gpu.array([0, 0, 0, 5], "float32")
    kr.compile(kr.Source(text=source("cmath", helpers, body)), device=gpu)["k"](y, grid=1, block=1)
    np.testing.assert_array_equal(y.numpy(), np.float32([-np.inf, np.nan, np.pi, 3]))
