"""nvcc needs no GPU."""

import io
import subprocess
import sys
import time

import psutil
import pytest
import toolchains
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.abi import tools
from kernelrig.compilers import cache, nvcc, progress, registry, snapshot
from kernelrig.compilers.unit import Unit, macros

PROGRAM = """
    #include <cuda_fp16.h>
    #include <iostream>
    #include <thrust/extrema.h>
    __constant__ float weights[4];
    namespace { __global__ void hidden(int) {} }
    namespace ns { template <class X, int I> __global__ void k(const X* x, X* y) { y[N] = x[I]; } }
    extern "C" __global__ void plain(float* y, short n) { y[n] = thrust::max(weights[0], 1.f); }
    int main() { plain<<<1, 1>>>(nullptr, 1); std::cout << "done"; }
    """


@pytest.fixture(autouse=True)
def _needs_nvcc():
    toolchains.require_compiler("nvcc")


def unit(text, *kernels, arch="sm_90", backend="cuda", compiler="nvcc", **settings):
    taken = snapshot.take(kr.Source(text=text, compiler=compiler, **settings))
    return Unit(taken, macros({"N": 3}, taken), kernels, backend, arch)


def test_a_whole_program_compiles_with_exact_types():
    binary = cache.build(unit(PROGRAM, "ns::k<half, 2>", "plain", "hidden"))
    assert binary.arch == "sm_90a"
    assert [str(signature) for signature in binary.kernels] == [
        "ns::k<half, 2>(const __half* x, __half* y)",
        "plain(float* y, short n)",
        "hidden(int)",
    ]
    assert [variable.name for variable in binary.variables] == ["weights"]


def test_it_runs_what_nvrtc_runs(cuda):
    module = kr.compile(kr.Source(text=PROGRAM, compiler="nvcc"), defines={"N": 1}, device=cuda)
    module.symbol("weights").fill(7)
    y = cuda.zeros(3, "float32")
    module["plain"](y, 0, grid=1, block=1)
    module["ns::k<float, 0>"](y, y, grid=1, block=1)
    assert y.numpy().tolist() == [7, 7, 0]


def test_the_same_source_gives_the_same_binary():
    same = unit("namespace { __device__ int n; __global__ void k() { n++; } }", "k")
    assert nvcc.build(same) == nvcc.build(same)


def test_an_nvcc_with_no_option_for_a_seed_compiles(tmp_path, monkeypatch):
    (older := tmp_path / "nvcc").write_text(
        '#!/bin/sh\ncase "$*" in --help) exit 0;; *--frandom-seed*) exit 1;; esac\n'
        f'exec "{tools.require("nvcc")}" "$@"\n'
    )
    older.chmod(0o755)
    monkeypatch.setattr(tools, "find", lambda name: older)
    monkeypatch.setattr(nvcc, "_seed_options", nvcc._seed_options.__wrapped__)
    assert str(nvcc.build(unit("__global__ void k() {}", "k")).kernels[0]) == "k()"


def machine_code(cubin):
    """The instructions, and the constant bank through which they reach variables."""
    sections = ELFFile(io.BytesIO(cubin)).iter_sections()
    return {s.name: s.data() for s in sections if s.name.startswith((".text.", ".nv.constant"))}


@pytest.mark.slow
@pytest.mark.parametrize("functions", [(), ("launch",)])
def test_the_machine_code_is_that_of_plain_nvcc(tmp_path, functions):
    text = """
        #include <cstdio>
        __device__ int calls;
        template <int I> __global__ void k(float* y) { printf("%d %f", calls++, y[I]); }
        void launch(float* y) { k<2><<<1, 1>>>(y); }
        """
    (tmp_path / "k.cu").write_text(text)
    command = [tools.require("nvcc"), "--cubin", "-arch=sm_90a", "k.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    ours = cache.build(replace(unit(text, "k<2>"), functions=functions))
    assert machine_code(ours.code) == machine_code((tmp_path / "k.cubin").read_bytes())


def test_each_compiler_has_its_own_version_and_time_limit():
    ours, default = unit(""), unit("", compiler=None)
    assert nvcc.version("sm_90") in registry.version_for(ours)
    assert nvcc.version("sm_90") not in registry.version_for(default)
    assert registry.timeout_s(default) < registry.timeout_s(ours) == 30 * 60


def test_options_reach_nvcc():
    text = "__global__ void k(TYPE x) { static_assert(__cplusplus > 201703 && B == 2); }"
    options = ["-std=c++20 -Xcompiler -DB=2", "-DTYPE=unsigned char", "-Xptxas -v", "-G"]
    assert str(cache.build(unit(text, "k", options=options)).kernels[0]) == "k(unsigned char x)"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "sm_11"}, "cannot compile for sm_11; it has: .*sm_90"),
        ({"options": "-gencode arch=compute_80,code=sm_80"}, r"kr.Source\(arch="),
        ({"options": "-rdc=true"}, "-rdc=true is not supported"),
        ({"options": "--no-such-option"}, "no-such-option"),
        ({"backend": "hip", "arch": "gfx942"}, "nvcc compiles for cuda, not for hip"),
        ({"compiler": "nvc"}, "did you mean 'nvcc'"),
        ({"compiler": None, "libraries": "cublas"}, 'needs compiler="nvcc"'),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(kr.Error, match=message):
        cache.build(unit("__global__ void k() {}", "k", **settings))


def test_libraries_are_taken_from_the_options():
    taken = unit("", options="-ltorch -lineinfo -l m", libraries="cublas").snapshot
    assert (taken.libraries, taken.options) == (("cublas", "torch", "m"), ("-lineinfo",))


def test_a_host_function_is_no_kernel():
    with pytest.raises(kr.CompileError, match=r"launcher is not a __global__ function: .* p.call"):
        cache.build(unit("void launcher() {}", "launcher"))


def test_a_long_compile_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "INTERVAL_S", 0.05)
    cache.build(unit(f"__global__ void k() {{}} // {time.time()}", "k"))
    assert "nvcc has been compiling <text> for " in capsys.readouterr().err


def test_a_killed_process_leaves_no_compiler_and_no_files(tmp_path, monkeypatch):
    slow = "".join(f"__global__ void k{n}(float* x) {{ *x = tanf(*x); }}\n" for n in range(3000))
    (tmp_path / "slow.cu").write_text(slow)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    code = (
        "import kernelrig as kr; from kernelrig.compilers import cache, snapshot, unit; "
        "taken = snapshot.take(kr.Source('slow.cu', compiler='nvcc')); "
        "cache.build(unit.Unit(taken, {}, (), 'cuda', 'sm_90'))"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as child:
        started = []
        while not any(process.info["name"] == "cicc" for process in started):
            assert child.poll() is None
            time.sleep(0.05)
            started = _descendants(child.pid)
        child.kill()
    deadline = time.monotonic() + 5
    while any(map(_is_running, started)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list((tmp_path / "temporary").iterdir())


def _descendants(pid):
    pids = {child.pid for child in psutil.Process(pid).children(recursive=True)}
    return [process for process in psutil.process_iter(["name"]) if process.pid in pids]


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
