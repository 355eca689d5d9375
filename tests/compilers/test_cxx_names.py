"""Finding a kernel by its C++ name, and what is said when that fails."""

import numpy as np
import nvcc_outputs
import pytest
from compiling import build

import kernelrig as kr
from kernelrig.abi.dtypes import dtype_of
from kernelrig.launch import checks

both_compilers = pytest.mark.parametrize("arch", ["sm_80", "gfx942"])

KERNELS = """
#include <cuda_fp16.h>
template <bool> struct only_if {};
template <> struct only_if<true> { using type = void; };
namespace ns {
struct Type { int code; __device__ constexpr int id() const { return code; } };
constexpr Type TYPE{3};
template <class T, int ID, int N> __global__ void k(T* out) { static_assert(N < 9, "too large"); }
template <class T, int W> __global__ typename only_if<(W > 0)>::type packed(T* x, int n) {}
template <class T, int W> __global__ typename only_if<W == 0>::type packed(T* x, int n) {}
namespace inner { __global__ void plain(int count) {} }
}
__global__ void twice(int a) {}
__global__ void twice(double b) {}
__device__ int counter;
"""


@both_compilers
def test_any_name_that_cxx_accepts(arch):
    expected = {
        "ns::k<half, ns::TYPE.id(), 4>": "(__half* out)",
        "::ns::k<int, (3 > 2 && !false ? 'a' : 0), ns::Type{1}.code << 2>": "(int* out)",
        "ns::packed<half, 8>": "(__half* x, int n)",
        "ns::packed<float, 0>": "(float* x, int n)",
    }
    kernels = build(KERNELS, *expected, arch=arch).kernels
    assert [str(kernel) for kernel in kernels] == [name + rest for name, rest in expected.items()]


@both_compilers
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("twice", r"candidates are:\n  twice\(int a\)\n  twice\(double b\)$"),
        ("plain", r"candidates are:\n  ns::inner::plain\(int count\)$"),
        ("k<int, 1, 2>", r"candidates are:\n  ns::k<class T, int ID, int N>\(T\* out\)$"),
        ("ns::k<Missing, 1, 2>", r"one kernel: .*Missing"),
        ("ns::k<int, 1, 9>", "too large"),
        ("counter", "counter"),
    ],
)
def test_a_name_that_finds_no_kernel(name, message, arch):
    with pytest.raises(kr.Error, match=message) as caught:
        build(KERNELS, "ns::inner::plain", name, arch=arch)
    assert "kernelrig::" not in str(caught.value)


LIKE_FUNCTIONS = """
namespace ns { struct Pair { int a, b; }; }
__global__ void norm(const float* __restrict__ x, ns::Pair pair, float4* y) {}
__global__ void tanh(float* y, int n) {}
__global__ void select(int* y) {}
__global__ void sincos() {}
__global__ void twice(int a) {}
__global__ void twice(double b) {}
"""


@pytest.mark.parametrize("compiler", [None, "nvcc"])
def test_a_kernel_may_have_the_name_of_a_library_function(compiler):
    if compiler:
        nvcc_outputs.require(compiler)
    arch = "sm_80"
    source = kr.Source(text=LIKE_FUNCTIONS, compiler=compiler)
    assert sorted(map(str, build(source, arch=arch).kernels)) == [
        "norm(const float* x, ns::Pair pair, float4* y)",
        "select(int* y)",
        "sincos()",
        "tanh(float* y, int n)",
    ]
    assert build(source, "::tanh", arch=arch).kernels[0].symbol == "_Z4tanhPfi"
    with pytest.raises(kr.CompileError, match=r"\Atwice does not name exactly one kernel"):
        build(source, "norm", "twice", arch=arch)


@pytest.mark.parametrize("names", [["norm"], []])
def test_hiprtc_needs_such_a_kernel_renamed(names):
    with pytest.raises(kr.CompileError, match=r"(?s)\Anorm .* function of that name, rename yours"):
        build(LIKE_FUNCTIONS, *names, arch="gfx942")


def test_an_error_in_the_source_is_not_put_down_to_the_name():
    with pytest.raises(kr.CompileError, match='"Missing" is undefined') as caught:
        build("__global__ void k(Missing* y) {}", "k", arch="sm_80")
    assert "kernelrig::" not in str(caught.value)
    assert "candidates" not in str(caught.value)


def test_a_private_constant_does_not_trouble_the_probe():
    text = (
        "class Tile { static constexpr int ROWS = 8; }; __device__ float v; __global__ void k() {}"
    )
    assert ("v", "float32") in [(v.name, v.dtype) for v in build(text, arch="sm_80").variables]


@pytest.mark.parametrize(
    "name",
    ["twice; int x", "ns::k<1>\n#error", "ns::k<1/*>", "ns::k<1)>", "ns::k<(1>", "twice()", ""],
)
def test_what_is_no_name_never_reaches_the_compiler(name):
    with pytest.raises(kr.ArgumentError, match="unknown kernel"):
        build(KERNELS, name, arch="sm_80")


@both_compilers
def test_a_macro_that_replaces_a_template_parameter(arch):
    text = "template <int BM>\n__global__ void k(int* y) { y[BM] = N; }"
    with pytest.raises(kr.CompileError, match=r"\ABM is passed as a macro.*<int BM>.*defines=\{\}"):
        build(text, "k<64>", arch=arch, BM=64, N=1)
    assert build(text, "k<64>", arch=arch, N=1).kernels


@pytest.mark.parametrize("options", [[], ["-rdc=true"]])
def test_a_launch_from_the_device_is_refused_by_name(options):
    text = "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); }"
    with pytest.raises(kr.CompileError, match=r"from the device \(dynamic parallelism\)"):
        build(kr.Source(text=text, options=options), "parent", arch="sm_80")


def test_a_function_that_is_defined_elsewhere_is_refused_by_name():
    text = '__device__ void elsewhere(int); __global__ void k() { printf("k"); elsewhere(1); }'
    with pytest.raises(kr.CompileError, match=r"does not define.*:\n  elsewhere\(int\)$"):
        build(kr.Source(text=text, options=["-rdc=true"]), "k", arch="sm_80")


@pytest.mark.parametrize(
    ("spelling", "accepted", "refused"),
    [
        ("lib::v4::complex<float>", ["complex64", "float32", "uint8"], ["float64", "int64"]),
        ("lib::v4::complex<double>", ["complex128", "float64"], ["complex64", "float32"]),
        ("c10::Half", ["float16"], ["bfloat16", "int16"]),
    ],
)
def test_a_class_that_holds_numbers_takes_only_those(spelling, accepted, refused):
    text = """
        namespace lib::v4 { template <class T> struct complex { T re, im; }; }
        namespace c10 { struct Half { unsigned short bits; }; }
        template <class T> __global__ void k(T* x) {}
        """
    (parameter,) = build(text, f"k<{spelling}>", arch="sm_80").kernels[0].parameters
    for name in accepted:
        checks.check_elements(parameter, dtype_of(name), (16, 2), readonly=False)
    for name in refused:
        with pytest.raises(kr.ArgumentError, match=f"{name} array"):
            checks.check_elements(parameter, dtype_of(name), (16, 2), readonly=False)


def test_complex_numbers_arrive(cuda):
    text = """
        #include <complex>
        __global__ void scale(std::complex<float>* x, std::complex<float> by) { *x *= by; }
        """
    scale, x = kr.compile(kr.Source(text=text), device=cuda)["scale"], cuda.array([2j], "complex64")
    scale(x, np.complex64(1 + 1j), grid=1, block=1)
    assert x.numpy()[0] == -2 + 2j
    with pytest.raises(kr.ArgumentError, match="got a float64 array"):
        scale(cuda.zeros(1, "float64"), np.complex64(1), grid=1, block=1)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (KERNELS, "twice", r"candidates are:\n  twice\(int a\)"),
        ("template <int BM> __global__ void k() {}", "k<64>", r"\ABM is passed as a macro"),
        ("__global__ void c() {} __global__ void k() { c<<<1, 1>>>(); }", "k", "dynamic parallel"),
    ],
    ids=["overload", "macro", "device launch"],
)
def test_nvcc_gets_the_same_messages(text, name, message):
    nvcc_outputs.require("nvcc")
    with pytest.raises(kr.CompileError, match=message):
        build(kr.Source(text=text, compiler="nvcc"), name, arch="sm_80", BM=64)
