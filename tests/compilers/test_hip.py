"""Compiling with the real hiprtc."""

import shutil
import subprocess

import numpy as np
import pytest
import toolchains

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.abi.objects import read_objects
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit, macros, type_macros
from kernelrig.measure import support_kernels

TYPES = """
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
#include <stdint.h>
struct Pair { char tag; double value; };
struct alignas(32) Wide { float value; };
enum class Mode : short { plain };
namespace ns {
__constant__ int table[5];
template <class T, int N> __global__ void k(T* y) { *y = table[N]; }
}
extern "C" __global__ void mixed(bool on, __half h, const float* x, int8_t c, Pair p, float4 v,
                                 Mode mode, Wide w, hip_bfloat16* out, __half2 h2, uint64_t n) {}
"""

PORTABLE = """
#include <assert.h>
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <limits.h>
#include <math.h>
static_assert(INT_MIN == -2147483647 - 1 && UINT64_MAX + 1 == 0, "");
static_assert(FLT_MAX == 3.40282347e38f && DBL_EPSILON == 2.2204460492503131e-16, "");
extern "C" __global__ void clamp(const T* x, U* y, std::uint16_t n) {
    assert(n > 0);
    if (threadIdx.x < n) y[threadIdx.x] = U(fminf(float(x[threadIdx.x]) * N, INFINITY));
}
"""
EMPTY = "__global__ void k() {}"


@pytest.fixture(autouse=True)
def hiprtc():
    toolchains.require("gfx942")


def build(source, *kernels, arch="gfx942", everything=False, **defines):
    taken = snapshot.take(kr.Source(text=source) if isinstance(source, str) else source)
    backend = "cuda" if arch.startswith("sm_") else "hip"
    written = macros(type_macros(defines, backend), taken)
    return cache.build(Unit(taken, written, kernels, backend, arch, everything))


@pytest.fixture
def typed():
    return build(TYPES, "ns::k<unsigned char, 2>", everything=True)


def test_exact_types_of_templates_c_kernels_and_variables(typed):
    template, mixed = typed.kernels
    assert str(template) == "ns::k<unsigned char, 2>(unsigned char* y)"
    assert [(p.name, p.kind, p.type.kind, *p.type.dtypes[:1]) for p in mixed.parameters] == [
        ("on", "value", "scalar", "bool"),
        ("h", "value", "scalar", "float16"),
        ("x", "pointer", "scalar", "float32"),
        ("c", "value", "scalar", "int8"),
        ("p", "value", "struct"),
        ("v", "value", "vector", "float32"),
        ("mode", "value", "scalar", "int16"),
        ("w", "value", "struct"),
        ("out", "pointer", "scalar", "bfloat16"),
        ("h2", "value", "vector", "float16"),
        ("n", "value", "scalar", "uint64"),
    ]
    assert [p.name for p in mixed.parameters if p.const] == ["x"]
    assert [(v.name, v.dtype) for v in typed.variables] == [("ns::table", "int32")]


def test_kernel_arguments_lie_where_the_metadata_says(typed):
    def struct(nbytes, align):
        return {"dtype": np.dtype([("bytes", "u1", nbytes)]), "align": align}

    slots = {
        "on": {"dtype": "bool"}, "h": {"dtype": "float16"}, "x": {"dtype": "pointer"},
        "c": {"dtype": "int8"}, "p": struct(16, 8), "v": struct(16, 16), "mode": {"dtype": "int16"},
        "w": struct(32, 32), "out": {"dtype": "pointer"}, "h2": struct(4, 4), "n": {"dtype": "u8"},
    }  # fmt: skip
    arguments = kr.KernelArguments()
    for name, slot in slots.items():
        arguments.append(name, np.zeros((), slot["dtype"])[()] if "align" in slot else 0, **slot)
    (mixed,) = (k for k in read_objects(typed.code)[0].kernels if k.name == "mixed")
    assert [(a.name, a.offset, len(a.data)) for a in arguments] == [
        (param.name, param.offset, param.size) for param in mixed.params
    ]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100", "sm_80"])
def test_one_source_serves_both_vendors(arch):
    toolchains.require(arch)
    binary = build(PORTABLE, "clamp", arch=arch, T="float16", U="bfloat16", N=3)
    assert binary.arch == arch
    assert [(p.type.dtypes[0], p.offset) for p in binary.kernels[0].parameters] == [
        ("float16", 0),
        ("bfloat16", 8),
        ("uint16", 16),
    ]


def test_features_are_kept_unless_the_source_names_a_plainer_target():
    exact = build(EMPTY, "k", arch="gfx942:xnack-:sramecc+")
    plain = build(kr.Source(text=EMPTY, arch="gfx942"), "k", arch="gfx942:sramecc+:xnack-")
    assert (exact.arch, plain.arch) == ("gfx942:sramecc+:xnack-", "gfx942")
    assert [targets.runs_on(b.arch, "gfx942:sramecc+:xnack+") for b in (exact, plain)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        ("gfx999", "gfx999; it has: .*gfx90a.*gfx1100"),
        ("MI300", "MI300; it has"),
        ("gfx1100:xnack+", "gfx1100 takes no features"),
        ("gfx942:xnack", r"gfx942 takes sramecc\+ or sramecc-, xnack\+ or xnack-"),
        ("gfx942:xnack+:xnack-", "gfx942 takes"),
        ("gfx942:", "gfx942 takes"),
    ],
)
def test_an_unknown_target_is_an_error(arch, message):
    with pytest.raises(kr.Error, match=f"hiprtc cannot compile for .*{message}"):
        build(EMPTY, "k", arch=arch)


def test_an_option_cannot_bring_in_an_unchecked_target():
    with pytest.raises(kr.ArgumentError, match=r"kr\.Source\(arch=\.\.\.\)"):
        build(kr.Source(text=EMPTY, options=["--offload-arch=gfx999"]), "k")


def test_an_error_points_into_the_users_header(tmp_path):
    (tmp_path / "step.h").write_text("#include <stdint.h>\n__device__ int step() { return oops; }")
    (tmp_path / "k.cu").write_text(f'#include "step.h"\n{EMPTY}')
    with pytest.raises(kr.CompileError, match=r"step\.h:2:\d+: error: .*'oops'"):
        build(kr.Source(tmp_path / "k.cu"), "k")


def test_a_device_function_is_no_kernel():
    with pytest.raises(kr.CompileError, match="k is not a __global__ function"):
        build("__device__ void k() {}", "k")


@pytest.mark.parametrize(
    ("file", "kernels", "defines"),
    [
        ("memory.h", ["checksum", "find_changed", "find_overwritten", "gate", "nothing"], {}),
        ("compare.h", ["compare"], {"KIND": "'f'", "BITS": "u32"}),
        ("compare.h", ["compare"], {"KIND": "'t'", "BITS": "u16"}),
        ("peak.h", ["peak"], {"MODE": 0, "REAL": "float"}),
    ],
)
def test_the_measuring_kernels_compile(file, kernels, defines):
    source = kr.Source(support_kernels.FOLDER / file)
    binary = build(source, *kernels, ON_CPU=False, **defines)
    assert [signature.name for signature in binary.kernels] == kernels


def test_a_binary_tells_which_kernels_may_sync_their_grid():
    text = """
        extern "C" __device__ void __ockl_grid_sync();
        extern "C" __global__ void syncs() { __ockl_grid_sync(); }
        extern "C" __global__ void counts(int* y) { *y = gridDim.x; }
        """
    (found,) = read_objects(build(text, "syncs").code)
    assert {k.name for k in found.kernels if k.may_sync_grid} == {"syncs"}


def test_the_gate_reads_a_clock_that_does_not_wrap_on_gfx11(tmp_path):
    if not shutil.which("llvm-objdump-19"):
        pytest.skip("needs Debian's llvm-19")
    source = kr.Source(support_kernels.FOLDER / "memory.h")
    (tmp_path / "gate").write_bytes(build(source, "gate", arch="gfx1100", ON_CPU=False).code)
    listing = subprocess.check_output(["llvm-objdump-19", "-d", tmp_path / "gate"], text=True)
    assert "MSG_RTN_GET_REALTIME" in listing
    assert "SHADER_CYCLES" not in listing


def test_a_source_may_declare_its_own_8_bit_float():
    text = "struct __hip_fp8_e4m3 { unsigned char bits; }; __global__ void k(const T* x) {}"
    (signature,) = build(text, "k", T="float8_e4m3fn").kernels
    assert signature.parameters[0].type.dtypes == ("float8_e4m3fn",)
