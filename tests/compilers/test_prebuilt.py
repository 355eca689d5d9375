"""Signatures for code that was compiled elsewhere. backends/hip_stand_in also launches some."""

import pytest
import toolchains

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit

SOURCE = """
struct Pair { char tag; double value; };
__constant__ float taps[4];
extern "C" __global__ void axpy(float a, const float* x, float** y, Pair p, short n) {
    **y = a * taps[n];
}
extern "C" __global__ void nothing() {}
namespace ns { template <class T, int N> __global__ void k(T*) {} }
template __global__ void ns::k<float, 2>(float*);
__global__ void twice(int) {}
__global__ void twice(double) {}
"""
AXPY = "float a, const float* __restrict__ x, float** y, Pair p, short n"


@pytest.fixture(scope="module", params=["sm_80", "gfx90a"])
def arch(request):
    toolchains.require(request.param)
    return request.param


@pytest.fixture(scope="module")
def path(arch, tmp_path_factory):
    file = tmp_path_factory.mktemp("prebuilt") / "kernels.bin"
    file.write_bytes(build(kr.Source(text=SOURCE), arch).code)
    return file


def build(source, arch, *kernels, everything=False):
    unit = Unit(snapshot.take(source), {}, kernels, targets.backend_of(arch), arch, everything)
    return cache.build(unit)


def test_declarations_give_the_types_and_the_binary_the_places(path, arch):
    binary = build(kr.Source(path, signatures={"axpy": AXPY}), arch, "axpy")
    (axpy,) = binary.kernels
    assert str(axpy) == "axpy(float a, const float* x, float** y, Pair p, short n)"
    assert [(p.offset, p.nbytes) for p in axpy.parameters] == [
        (0, 4), (8, 8), (16, 8), (24, 16), (40, 2),
    ]  # fmt: skip
    assert (binary.code, binary.arch) == (path.read_bytes(), arch)
    assert [variable.name for variable in binary.variables] == ["taps"]


def test_without_declarations_only_sizes_are_known(path, arch):
    (axpy,) = build(kr.Source(path), arch, "axpy").kernels
    assert [(p.kind, p.nbytes) for p in axpy.parameters] == [
        ("untyped", nbytes) for nbytes in (4, 8, 8, 16, 2)
    ]


def test_a_kernel_answers_to_its_cxx_name_and_its_symbol(path, arch):
    source, symbol = (
        kr.Source(path, signatures={"ns::k<float,2>": "float*"}),
        "_ZN2ns1kIfLi2EEEvPT_",
    )
    kernels = build(source, arch, "ns::k<float, 2>", symbol).kernels
    assert [(k.symbol, k.parameters[0].spelling) for k in kernels] == [(symbol, "float*")] * 2


def test_overloads_answer_only_to_their_symbols(path, arch):
    names = {kernel.name for kernel in build(kr.Source(path), arch, everything=True).kernels}
    assert {"axpy", "_Z5twicei", "_Z5twiced"} <= names
    with pytest.raises(
        kr.ArgumentError, match=r"(?s)unknown kernel 'twice'.*_Z5twicei, which is twice\(int"
    ):
        build(kr.Source(path), arch, "twice")


def test_a_name_may_be_spelled_as_in_the_source(arch, tmp_path):
    text = """
        #include <cuda_fp16.h>
        enum Mode { fast };
        template <bool> struct only_if { using type = void; };
        namespace ns {
        template <class T, unsigned N> __global__ typename only_if<(N > 0)>::type k(T*) {}
        template <Mode> __global__ void moded() {}
        }
        """
    names = ["ns::k<half, 8>", "ns::k<unsigned, 1>"]
    compiled = build(kr.Source(text=text), arch, *names, "ns::moded<fast>")
    (path := tmp_path / "kernels.bin").write_bytes(compiled.code)
    loaded = build(kr.Source(path), arch, *names, "ns::moded<(Mode)0>")
    assert [k.symbol for k in loaded.kernels] == [k.symbol for k in compiled.kernels]
    with pytest.raises(kr.ArgumentError, match=r"(?s)candidates are:.*ns::k<__half, 8u>"):
        build(kr.Source(path), arch, "k<half, 8>")


@pytest.mark.parametrize(
    ("signatures", "message"),
    [
        ({"axpy": "float a"}, "has 1 parameters, but the binary has 5"),
        ({"nothing": "int n"}, "has 1 parameters, but the binary has 0"),
        (
            {"axpy": AXPY.replace("short", "int")},
            r"'n' is declared int \(4 bytes\), but the binary has 2 bytes at offset 40",
        ),
        ({"axpy": AXPY.replace("float a", "float* a")}, r"'a' is declared float\* \(8 bytes\)"),
        ({"axpy": AXPY.replace("short n", "short n = 1")}, "cannot read the parameter"),
        ({"axpy": f"{AXPY},"}, "cannot read the parameter ''"),
        ({"apxy": AXPY}, "did you mean 'axpy'"),
    ],
)
def test_declarations_that_do_not_fit(path, arch, signatures, message):
    with pytest.raises(kr.ArgumentError, match=message):
        build(kr.Source(path, signatures=signatures), arch, "axpy")


@pytest.mark.parametrize("arch", ["gfx90a"], indirect=True)
def test_an_amd_object_tells_a_pointer_from_a_number(path, arch):
    source = kr.Source(path, signatures={"axpy": AXPY.replace("float** y", "double y")})
    with pytest.raises(kr.ArgumentError, match=r"'y' is declared double .* a pointer at offset 16"):
        build(source, arch, "axpy")


def test_only_a_device_that_can_run_it_takes_it(path, arch):
    relative = {"sm_80": "sm_86", "gfx90a": "gfx90a:sramecc+:xnack-"}[arch]
    assert build(kr.Source(path), relative, "axpy").arch == arch
    for other in ("sm_90", "gfx942"):
        with pytest.raises(kr.ArgumentError, match=f"has code for {arch}, and none for {other}"):
            build(kr.Source(path), other, "axpy")


def test_a_damaged_file(path, arch, tmp_path):
    (tmp_path / "cut.bin").write_bytes(path.read_bytes()[:200])
    with pytest.raises(kr.FormatError):
        build(kr.Source(tmp_path / "cut.bin"), arch, "axpy")


def test_a_source_takes_no_declarations():
    with pytest.raises(kr.ArgumentError, match="signatures= is for prebuilt code"):
        build(kr.Source(text=SOURCE, signatures={"axpy": AXPY}), "sm_80", "axpy")
