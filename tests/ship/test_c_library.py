"""`ship -o libops.so` and `-o ops.c --dispatch`. Their calls are tested on the stand-in drivers."""

import concurrent.futures
import shutil
import subprocess
from pathlib import Path

import c_calls
import made_up
import numpy as np
import pytest
import shipped
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.library import bundle
from kernelrig.plan.interface import ScalarSpec
from kernelrig.ship.c_library.rendering import render_library
from kernelrig.ship.c_library.signatures import parameters_of

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler, as cc")

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror")
PROGRAM = """
#include <stdio.h>
#include "ops.h"
#include "more.h"
int main(void) {
    DLDevice host = {(DLDeviceType)1, 0};
    int status = ops_weigh(NULL, NULL, NULL, 1.0f, NULL, 0, NULL);
    int are_refused = status == OPS_BAD_ARGUMENT && more_load(host) == MORE_BAD_ARGUMENT;
    printf("%d %s\\n", are_refused, ops_last_error());
    return 0;
}
"""


def ship(output, **options):
    return kr.ship.ship(SAMPLES / "format1_cuda.db", output, **options).files


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_library_and_a_source_serve_one_program_in_c_and_cxx(tmp_path):
    assert ship(tmp_path / "libops.so") == (tmp_path / "libops.so", tmp_path / "ops.h")
    assert ship(tmp_path / "more.c", dispatch=True) == (tmp_path / "more.c", tmp_path / "more.h")
    (tmp_path / "main.c").write_text(PROGRAM)
    run(tmp_path, "cc", "-std=c11", *STRICT, "-c", "more.c")
    linked = "-xnone", "more.o", "-L.", "-lops", "-Wl,-rpath,$ORIGIN", "-ldl", "-lm", "-pthread"
    languages = [("cc", "-std=c99")] + [("c++", "-xc++")] * bool(shutil.which("c++"))
    for compiler in languages:
        run(tmp_path, *compiler, *STRICT, "main.c", *linked, "-o", "main")
        assert run(tmp_path, "./main").startswith("1 weigh: 'x' must be an array of float32")
    assert b"libpython" not in (tmp_path / "libops.so").read_bytes()


def test_the_same_results_give_the_same_source_and_either_kind_replaces_the_other(tmp_path):
    source = tmp_path / "ops.c"
    first = ship(source, dispatch=True)[0].read_text()
    assert "kernelrig_embedded_get" in ship(source)[0].read_text()
    assert ship(source, dispatch=True)[0].read_text() == first
    (tmp_path / "ops.h").write_text("/* mine */\n")
    with pytest.raises(kr.ArgumentError, match=r"ops\.h was not written by kernelrig"):
        ship(tmp_path / "libops.so")
    assert not (tmp_path / "libops.so").exists()


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("libmy-ops.so", {}, "'my-ops' cannot begin the names of C functions.*--key"),
        ("kr.c", {"dispatch": True}, "'kr' cannot begin"),
        ("ops.krig", {"dispatch": True}, "--dispatch is for a .c file"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, output, options, message):
    with pytest.raises(kr.ArgumentError, match=message):
        ship(tmp_path / output, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_key_begins_the_names(tmp_path):
    assert "int mine_weigh(" in ship(tmp_path / "a-b.c", dispatch=True, key="mine")[1].read_text()


def test_opencl_alone_is_refused(tmp_path):
    with pytest.raises(kr.ArgumentError, match="weigh was tuned only on opencl"):
        kr.ship.ship(SAMPLES / "format1_opencl.db", tmp_path / "libops.so")


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "nothing"))
    with pytest.raises(kr.Error, match=r"cannot run the C compiler .*--dispatch"):
        ship(tmp_path / "libops.so")


def interface(static=None, **args):
    return kr.Op("op", args={**args, "y": kr.Out("float32", "n")}, static=static)._interface


def test_arrays_come_first_then_scalars_then_what_no_array_shows():
    k, half = kr.symbols("k half")
    found = parameters_of(
        interface(
            {"T": ["float16"], "ACT": ["relu", "gelu"], "WIDTH": [2, 4]},
            new=kr.Scalar("int64"),
            new_=kr.In("T", k + 1, half // 2, optional=True),
        )
    )
    assert [parameter.type + parameter.name for parameter in found] == [
        *("const DLTensor *new_", "const DLTensor *y", "int64_t new__"),
        *("int64_t half", "const char *ACT", "int64_t WIDTH"),
    ]
    with pytest.raises(kr.ArgumentError, match="C has no type for the float16 scalar 'a'"):
        parameters_of(interface(a=kr.Scalar("float16")))


def test_names_and_texts_cannot_break_the_source(tmp_path):
    contents = bundle.decode((SAMPLES / "format1_cuda.krig").read_bytes(), "")
    (entry,), awkward = contents.ops, '*/ /* ??/ " \\ \n é %s'
    extended = replace(
        entry.interface,
        args=(*entry.interface.args, ScalarSpec("int", "uint64")),
        statics={**entry.interface.statics, "MODE": (awkward,)},
    )
    rows = tuple(replace(r, values=r.values | {"int": 1, "MODE": awkward}) for r in entry.rows)
    entry = replace(entry, interface=extended, rows=rows)
    source, _ = render_library("ops", replace(contents, ops=(entry,)))
    (tmp_path / "ops.c").write_bytes(source.encode("ascii"))
    run(tmp_path, "cc", "-std=c11", *STRICT, "-fsyntax-only", "ops.c")
    load = replace(entry, interface=replace(extended, name="load"))
    with pytest.raises(kr.ArgumentError, match="two C functions would be named ops_load"):
        render_library("ops", replace(contents, ops=(load,)))


def test_it_computes_on_a_gpu_and_under_a_capture(gpu, tmp_path):
    scale = c_calls.Op(kr.ship.ship(shipped.results(gpu), tmp_path / "libops.so").files[0], "scale")
    stream = gpu._backend.create_stream()
    for shape in [(3, 7), (1024, 16), (99, 97)]:  # the first, which loads the code, needs scratch
        host = np.random.default_rng(0).random(shape, np.float32)
        x, y = gpu.array(host), gpu.zeros(shape)
        room = gpu.empty(4 * host.size, "uint8")
        statuses = []

        def call(x=x, y=y, room=room, statuses=statuses):
            statuses.append(scale(x, y, 3.0, workspace=room, stream=stream))

        graph = gpu._backend.capture(stream, call)
        assert statuses == [c_calls.OK], scale.last_error()
        assert not y.numpy().any()
        graph.launch(stream)
        np.testing.assert_array_equal(y.numpy(), 3 * host)
        assert scale.explain(x, y, 3.0) == shipped.library(gpu).scale.explain(x, 3.0, out=y)


def test_threads_that_have_no_context_call_it_on_their_own_streams(gpu, tmp_path):
    scale = c_calls.Op(kr.ship.ship(shipped.results(gpu), tmp_path / "libops.so").files[0], "scale")
    x = gpu.array(np.ones((3, 7), np.float32))
    streams = {factor: gpu._backend.create_stream() for factor in (1.0, 2.0, 3.0, 4.0)}
    arrays = {factor: (gpu.zeros((3, 7)), gpu.empty(x.nbytes, "uint8")) for factor in streams}
    gpu.synchronize()

    def work(factor):
        y, room = arrays[factor]
        return {scale(x, y, factor, workspace=room, stream=streams[factor]) for _ in range(50)}

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, streams)) == [{c_calls.OK}] * 4
    assert [y.numpy().tolist() for y, _ in arrays.values()] == [[[f] * 7] * 3 for f in streams]


@pytest.mark.slow
def test_the_built_in_gemm_makes_its_tensor_maps_for_each_call(cuda, tmp_path):
    if cuda.info.arch != "sm_90":
        pytest.skip("needs Hopper")
    gemm = kr.suites.builtin("gemm").build("hopper", config={"B_K_MAJOR": 0})
    problem, generator = {"m": 8, "n": 8, "k": 8, "T": "float16"}, np.random.default_rng(0)
    in_c = c_calls.compiled(made_up.of_built(gemm, cuda, problem), tmp_path)
    for m, n, k in [(136, 64, 200), (136, 64, 200), (512, 328, 64)]:
        hosts = [generator.integers(-2, 3, shape) for shape in [(m, k), (k, n), (m, n)]]
        a, b, c = (cuda.array(host, "float16") for host in hosts)
        d, expected = cuda.zeros((m, n), "float16"), hosts[0] @ hosts[1] + 2 * hosts[2]
        room = cuda.empty(gemm.workspace_nbytes(a, b, c, beta=2.0, out=d), "uint8")
        assert in_c(a, b, c, d, 1.0, 2.0, workspace=room) == c_calls.OK, in_c.last_error()
        np.testing.assert_array_equal(d.numpy(), expected)
        np.testing.assert_array_equal(gemm(a, b, c, beta=2.0).numpy(), expected)
