"""Host functions that launch nothing can be built and called without a GPU."""

import ctypes
import struct
import subprocess

import msgspec
import pytest
import toolchains

import kernelrig as kr
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit, macros
from kernelrig.launch.host_function import HostFunction

pytestmark = pytest.mark.slow

FUNCTIONS = r"""
    #include <cassert>
    #include <cstdio>
    #include <cstdlib>
    #include <iostream>
    #include <stdexcept>
    namespace cutlass {
    enum class Status { kSuccess, kErrorMisalignedOperand };
    const char* cutlassGetStatusString(Status) { return "Error Misaligned Operand"; }
    }
    struct alignas(16) Pair { char tag; double value; };
    namespace ns {
    template <class T, int I>
    int add(T* sum, char c, const Pair& pair, short s, cudaStream_t stream) noexcept {
        *sum = I + N + c + pair.value + s + (long)stream;
        return 0;
    }
    }
    int count() { static int calls; return ++calls; }
    cudaError_t cuda_status(int status) { return cudaError_t(status); }
    cutlass::Status cutlass_status(int status) { return cutlass::Status(status); }
    bool succeeds(int fails) { return !fails; }
    float measures(int) { return 1.5f; }
    void fails(int how) {
        if (how == 1) throw std::invalid_argument("n is odd");
        if (how == 2) throw 2;
        if (how == 3) { printf("no kernel %d\n", 7); exit(4); }
        if (how == 4) { fprintf(stderr, "bad %s\n", "size"); exit(0); }
        if (how == 5) { std::cerr << "line " << 12 << std::endl; std::abort(); }
        assert(how != 6);
    }
    void waits(int) { cudaDeviceSynchronize(); }
    void allocates(int) { void* memory; cudaMalloc(&memory, 4); cudaFree(memory); }
    void never_defined();
    int main() { never_defined(); }
    """
NAMES = (
    "ns::add<double, 100>", "count", "cuda_status", "cutlass_status", "succeeds", "measures",
    "fails", "waits", "allocates",
)  # fmt: skip


def build(text, *functions, n=0, **settings):
    toolchains.require_compiler("nvcc")
    taken = snapshot.take(kr.Source(text=text, compiler="nvcc", **settings))
    return cache.build(Unit(taken, macros({"N": n}, taken), (), "cuda", "sm_90", False, functions))


def loaded(binary):
    return {each.name: HostFunction(binary.host, each) for each in binary.host.functions}


def failure(function, packed=b""):
    entry = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)(function.address)
    return (entry(packed, None) or b"").decode()


@pytest.fixture(scope="module")
def functions():
    return loaded(build(FUNCTIONS, *NAMES, n=1000))


def test_arguments_arrive_with_their_real_types(functions):
    add, total = functions["ns::add<double, 100>"], ctypes.c_double()
    assert [(p.name, p.spelling, p.offset) for p in add.signature.parameters] == [
        ("sum", "double*", 0),
        ("c", "char", 8),
        ("pair", "Pair", 16),
        ("s", "short", 32),
        ("stream", "CUstream_st*", 40),
    ]
    assert not failure(add, struct.pack("Pb15xdhP", ctypes.addressof(total), 1, 0.5, 20, 30000))
    assert total.value == 31121.5


@pytest.mark.parametrize(
    ("name", "argument", "text"),
    [
        ("cuda_status", 1, "cuda_status returned invalid argument"),
        ("cutlass_status", 1, "cutlass_status returned Error Misaligned Operand"),
        ("succeeds", 1, "succeeds returned false"),
        ("fails", 1, "fails threw an exception: n is odd"),
        ("fails", 2, "fails threw an exception"),
        ("fails", 3, "fails called exit(4). It printed: no kernel 7"),
        ("fails", 4, "fails called exit(0). It printed: bad size"),
        ("fails", 5, "fails called abort(). It printed: line 12"),
        ("fails", 6, "fails failed assert(how != 6) at <text>:30"),
    ],
)
def test_a_failure_comes_with_its_text_and_ends_only_the_call(functions, name, argument, text):
    assert failure(functions[name], struct.pack("i", argument)) == text
    assert not failure(functions[name], struct.pack("i", 0))


def test_a_result_that_is_no_status_is_ignored(functions):
    assert not failure(functions["measures"], bytes(4))


def test_what_it_prints_still_appears(functions, capfd):
    for how in (3, 5):
        failure(functions["fails"], struct.pack("i", how))
    assert tuple(capfd.readouterr()) == ("no kernel 7\n", "line 12\n")


def test_waiting_and_allocating_are_noted(functions):
    for name in ("waits", "allocates", "measures"):
        failure(functions[name], bytes(4))
    habits = {
        n: (f.waits_in, f.allocates_in)
        for n, f in functions.items()
        if f.waits_in or f.allocates_in
    }
    assert habits == {"waits": ("cudaDeviceSynchronize", ""), "allocates": ("", "cudaFree")}


def test_two_builds_share_nothing():
    text = "template <class> int count() { static int calls = N; return ++calls; }"
    first, second = (loaded(build(text, "count<int>", n=n))["count<int>"] for n in (10, 20))
    assert [failure(f)[-2:] for f in (first, second, first)] == ["11", "21", "12"]


def test_a_library_is_linked_by_name_and_its_rebuild_is_noticed(tmp_path):
    text = 'extern "C" int answer();\nint ask() { return answer(); }'
    with pytest.raises(kr.CompileError, match=r"(?s)libraries=.*undefined reference to .answer"):
        build(text, "ask")
    for answer in (41, 42):
        (tmp_path / "a.c").write_text(f"int answer(void) {{ return {answer}; }}")
        subprocess.run("cc -c -fPIC a.c && ar rc liba.a a.o", shell=True, cwd=tmp_path, check=True)
        binary = build(text, "ask", libraries="a", options=f"-L{tmp_path}")
        assert failure(loaded(binary)["ask"]) == f"ask returned the status {answer}"


@pytest.mark.parametrize(("name", "linkage"), [("util.c", "C"), ("util.cpp", "C++")])
def test_a_source_is_linked_by_its_path(tmp_path, monkeypatch, name, linkage):
    monkeypatch.chdir(tmp_path)
    text = f'extern "{linkage}" int answer();\nint ask() {{ return answer(); }}'
    with pytest.raises(kr.CompileError, match=r"paths of C and C\+\+ sources and of object files"):
        build(text, "ask")
    (tmp_path / name).write_text("int value = 42; int answer(void) { return value; }")
    binary = build(text, "ask", libraries=name)
    assert failure(loaded(binary)["ask"]) == "ask returned the status 42"


def test_the_driver_need_not_be_installed_to_link_with_it():
    binary = build("#include <cuda.h>\nCUresult f() { return cuInit(0); }", "f", libraries="cuda")
    assert b"libcuda.so.1" in binary.host.code


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "unknown host function 'absent'"),
        ("twice", r"(?s)exactly one host function.*twice\(int\).*twice\(float\)"),
        ("kernel", r"\Akernel is a __global__ function: use p\.launch, with grid= and block=$"),
        ("takes_string", "p.call passes pointers, numbers and plain structs"),
    ],
)
def test_what_cannot_be_called_is_named(name, message):
    text = """
        struct String { String(const String&); };
        void twice(int) {}
        void twice(float) {}
        __global__ void kernel() {}
        void takes_string(const String&) {}
        """
    with pytest.raises(kr.Error, match=message):
        build(text, name)


def test_code_that_this_machine_cannot_run_is_refused():
    host = build(FUNCTIONS, *NAMES, n=1000).host
    for change, message in [
        ({"machine": "s390x"}, "built for s390x"),
        ({"code": b"?"}, "cannot load"),
    ]:
        with pytest.raises(kr.DeviceError, match=message):
            HostFunction(msgspec.structs.replace(host, **change), host.functions[0])
