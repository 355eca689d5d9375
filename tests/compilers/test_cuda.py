"""NVRTC needs no GPU."""

import pytest

import kernelrig as kr
from kernelrig.abi.objects import read_objects
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit, macros
from kernelrig.measure import support_kernels

pytest.importorskip("cuda.bindings.nvrtc")


def build(source, *kernels, arch="sm_80", **defines):
    taken = snapshot.take(source if isinstance(source, kr.Source) else kr.Source(text=source))
    return cache.build(Unit(taken, macros(defines, taken), kernels, "cuda", arch, not kernels))


def test_parameter_types_are_exact():
    (signature,) = build("""
        #include <cuda_bf16.h>
        #include <stdint.h>
        typedef __nv_bfloat16 element;
        enum class Mode : short { plain };
        struct Pair { char tag; float4 values; };
        struct Opaque;
        extern "C" __global__ void __launch_bounds__(64) k(
            const element* __restrict__ x, uint64_t n, Mode mode, Pair pair, // a comment, too
            __nv_bfloat162* y, Opaque* handle, float** rows, const float (*table)[4], bool flag) {}
        """).kernels
    assert [
        (p.name, p.kind, p.type.dtypes[:1], p.type.nbytes, p.const, p.offset)
        for p in signature.parameters
    ] == [
        ("x", "pointer", ("bfloat16",), 2, True, 0),
        ("n", "value", ("uint64",), 8, False, 8),
        ("mode", "value", ("int16",), 2, False, 16),
        ("pair", "value", (), 32, False, 32),
        ("y", "pointer", ("bfloat16",), 4, False, 64),
        ("handle", "pointer", (), 0, False, 72),
        ("rows", "pointer", ("uint64",), 8, False, 80),
        (None, "pointer", ("float32",), 4, True, 88),
        ("flag", "value", ("bool",), 1, False, 96),
    ]


def test_templates_and_namespaces_are_named_as_in_cxx():
    text = """
        #include <cuda_fp16.h>
        namespace ns { template <class X, int I> __global__ void k(X* x, X y) { x[I+N] = y * T; } }
        """
    (signature,) = build(text, "ns::k<half,2>", T="__half(2)", N=1).kernels  # T breaks no header
    assert str(signature) == "ns::k<half,2>(__half* x, __half y)"


def test_everything_is_found_with_the_types_of_its_variables():
    binary = build("""
        __constant__ float filter[3][3];
        namespace ns { __device__ int calls; __global__ void a() { calls = filter[1][1]; } }
        namespace { __global__ void b(int) {} }
        """)
    assert {kernel.name for kernel in binary.kernels} == {"ns::a", "b"}
    assert {(v.name, v.dtype) for v in binary.variables} == {
        ("filter", "float32"),
        ("ns::calls", "int32"),
    }


def test_an_error_names_the_users_file_and_line(tmp_path):
    (tmp_path / "inner.h").write_text("#include <stdint.h>\n\nint broken = missing;\n")
    (tmp_path / "k.cu").write_text('#include "inner.h"\n__global__ void k() { oops; }\n')
    with pytest.raises(kr.CompileError) as caught:
        build(kr.Source(tmp_path / "k.cu"), "k")
    assert f"{tmp_path}/inner.h(3)" in str(caught.value)
    assert f"{tmp_path}/k.cu(2)" in str(caught.value)


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(kr.Error, match="sm_11"):
        build("__global__ void k() {}", "k", arch="sm_11")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_a_binary_tells_which_kernels_may_sync_their_grid(arch):
    text = """
        #include <cooperative_groups.h>
        using namespace cooperative_groups;
        __device__ __noinline__ void wait() { this_grid().sync(); }
        extern "C" __global__ void direct() { this_grid().sync(); }
        extern "C" __global__ void indirect() { wait(); }
        extern "C" __global__ void ranks(int* y) { y[this_grid().thread_rank()] = 0x44; }
        extern "C" __global__ void block() { this_thread_block().sync(); }
        """
    (found,) = read_objects(build(text, "direct", arch=arch).code)
    assert {k.name for k in found.kernels if k.may_sync_grid} == {"direct", "indirect"}


def test_blackwell_may_use_the_instructions_of_its_a_target():
    text = '__global__ void k() { asm volatile("tcgen05.fence::before_thread_sync;"); }'
    assert build(text, "k", arch="sm_100").arch == "sm_100a"


@pytest.mark.parametrize(
    ("file", "kernels", "defines"),
    [
        ("memory.h", ["checksum", "find_changed", "find_overwritten", "gate", "nothing"], {}),
        ("compare.h", ["compare"], {"KIND": "'t'", "BITS": "u16"}),
        ("late_writes.h", ["redo_writes_late", "undo_writes"], {}),
        ("peak.h", ["peak"], {"MODE": 2, "REAL": "float", "LANES": 1}),
    ],
)
def test_the_measuring_kernels_compile_for_hopper(file, kernels, defines):
    source = kr.Source(support_kernels.FOLDER / file)
    binary = build(source, *kernels, arch="sm_90", ON_CPU=False, **defines)
    assert [signature.name for signature in binary.kernels] == kernels
