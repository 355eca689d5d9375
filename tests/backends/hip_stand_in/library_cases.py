"""A generated C library chooses and launches as Python does."""

import concurrent.futures
import ctypes
import random
import re

import c_calls
import made_up
import numpy as np
import pytest
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.library import bundle

STEPS = ("hipMemset", "hipMemcpy", "hipModuleLaunch")
SOURCE = """
__constant__ float taps[4];
extern "C" __global__ void smooth(const float* x, float* partial, long long n, double gain) {
    *partial = taps[n];
}
"""


def reasons(text):
    """Each variant that is named, with its reason, unless Python adds the call's figures to it."""
    return [re.sub("touch.*", "", line) for line in text.splitlines()[1:]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row_count", [4, 15, 40])
def test_its_choices_are_those_of_explain(dev, runtime, tmp_path, row_count):
    generator, memory = random.Random(row_count), dev.empty(4 << 20, "uint8")
    contents, workspace = made_up.bundle(generator, dev, row_count), dev.empty(4096, "uint8")
    ours, theirs = kr.load(bundle.encode(contents)).pick, c_calls.compiled(contents, tmp_path)
    statuses = set()
    for _ in range(400):
        args, named = made_up.call(generator, memory)
        x, bias, factor, count = args
        in_c = x, bias, named["out"], factor, count, named["MODE"]
        expected, said = ours.explain(*args, **named), theirs.explain(*in_c)
        runtime.take()
        statuses.add(status := theirs(*in_c, workspace=workspace, stream=0x10))
        steps = runtime.take(*STEPS)
        if not ours.supports(*args, **named):
            assert (status, steps, theirs.last_error()) == (c_calls.NO_VARIANT, [], said)
            assert (said.split()[:4], reasons(said)) == (expected.split()[:4], reasons(expected))
            continue
        assert (status, said.split("; ")[0]) == (c_calls.OK, expected.split("; ")[0])
        assert said.count("; ") == expected.count("; ")  # the same doubts, in other words
        assert theirs.workspace_nbytes(*in_c) == ours.workspace_nbytes(*args, **named)
        ours(*args, **named, workspace=workspace, stream=0x10)
        assert runtime.take(*STEPS) == steps
    assert statuses == {c_calls.OK, c_calls.NO_VARIANT}


@pytest.fixture(scope="module")
def built():
    args = {"x": kr.In("float32", "*n"), "taps": kr.In("float32", 4), "y": kr.Out("float32", "*n")}
    op = kr.Op("smooth", kr.Source(text=SOURCE), args=args | {"gain": kr.Scalar("float64")})

    @op.plan()
    def only(p, x, taps, y, n, gain):
        partial = p.scratch("float32", n)
        p.fill(partial, 1.5)
        p.copy(p.symbol("taps"), taps)
        p.launch("smooth", x, partial, n, gain / n, grid=kr.cdiv(n, 64), block=64)
        p.copy(y, partial)

    return op.build()


@pytest.fixture
def smooth(built, dev, tmp_path):
    """With code for both devices. Each test gets a library that has loaded nothing."""
    first, second = (
        made_up.of_built(built, d, {"n": 8, "gain": 1}) for d in (dev, kr.device("hip:1"))
    )
    (entry,), (other,) = first.ops, second.ops
    variants = (*entry.variants, replace(other.variants[0], binaries=(1,)))
    both = replace(entry, variants=variants, rows=(*entry.rows, replace(other.rows[0], variant=1)))
    return c_calls.compiled(bundle.Bundle((both,), first.binaries + second.binaries), tmp_path)


def arguments(dev, shape=(2, 50)):
    return dev.zeros(shape), dev.zeros(4), dev.zeros(shape), ctypes.c_double(25)


def test_it_loads_once_and_then_only_runs_its_steps(dev, smooth, runtime):
    args, workspace = arguments(dev), dev.empty(400, "uint8")
    runtime.take()
    assert smooth(*args, workspace=workspace) == c_calls.OK
    load, *steps = runtime.take()
    assert (load["call"], load["processor"]) == ("hipModuleLoadData", 0x4C)  # gfx942
    assert [step["call"][3:9] for step in steps] == ["Memset", "Memcpy", "Module", "Memcpy"]
    assert steps[2]["packed"].endswith((np.int64(100).tobytes() + np.float64(0.25).tobytes()).hex())
    assert (args[2].numpy() == 1.5).all()
    runtime.take()
    assert smooth(*args, workspace=workspace) == c_calls.OK
    assert runtime.take() == steps


def test_it_runs_on_its_arrays_device_and_restores_the_callers(smooth, runtime):
    second = kr.device("hip:1")
    args, workspace = arguments(second), second.empty(400, "uint8")
    runtime.take()
    assert smooth(*args, workspace=workspace) == c_calls.OK
    assert {record["device"] for record in runtime.take()} == {1}
    assert runtime.current_device() == 0


def test_a_first_call_may_be_captured(dev, smooth):
    args, workspace, stream = arguments(dev), dev.empty(400, "uint8"), dev._backend.create_stream()
    graph = dev._backend.capture(stream, lambda: smooth(*args, workspace=workspace, stream=stream))
    assert graph.nodes == 4
    assert not args[2].numpy().any()


def test_a_query_needs_no_memory(dev, smooth):
    tensors = [c_calls.tensor(array) for array in arguments(dev)[:3]]
    for tensor in tensors:
        tensor.data, tensor.strides = 0, None
    assert smooth.workspace_nbytes(*tensors, ctypes.c_double(1)) == 400
    assert smooth.explain(*tensors, ctypes.c_double(1)).startswith("only: nearest, tuned at n=8")
    assert smooth(*tensors, ctypes.c_double(1)) == c_calls.BAD_ARGUMENT
    assert "got no memory" in smooth.last_error()


def test_wrong_arguments_are_a_status_with_text(dev, smooth, runtime):
    (x, taps, y, gain), workspace = arguments(dev), dev.empty(404, "uint8")
    on_host = [c_calls.tensor(array) for array in (x, taps, y)]
    for tensor in on_host:
        tensor.device_type = 1
    for arrays, room, message in [
        ((None, taps, y), workspace, "smooth: 'x' must be an array of float32 .* got NULL"),
        ((x, taps[:3], y), workspace, r"'taps' must .* shape \(4\) .* got .* shape \(3\)"),
        ((x, taps, y.T), workspace, r"'y' must be .* shape \(50, 2\) and strides \(1, 50\)"),
        ((x, dev.zeros(4, "int32"), y), workspace, "'taps' must .* DLPack type 0 with 32 bits"),
        ((x, kr.device("hip:1").zeros(4), y), workspace, "not all on one device"),
        (on_host, workspace, "expected a CUDA or ROCm device, got DLPack type 1"),
        ((x, taps, y), None, "the workspace must be 400 bytes aligned to 256, got 0"),
        ((x, taps, y), workspace[:399], "got 399"),
        ((x, taps, y), workspace[4:], "got 400 at 0x.*04$"),
    ]:
        runtime.take()
        assert smooth(*arrays, gain, workspace=room) == c_calls.BAD_ARGUMENT
        assert re.search(message, smooth.last_error())
        assert runtime.take(*STEPS) == []


@pytest.mark.parametrize("failing", ["hipModuleLoadData", "hipModuleLaunchKernel"])
def test_a_failure_of_the_driver_is_told_and_may_pass(dev, smooth, runtime, failing):
    args, workspace = arguments(dev), dev.empty(400, "uint8")
    runtime.fail_once(failing, 2)
    assert smooth(*args, workspace=workspace) == c_calls.DEVICE_ERROR
    assert re.fullmatch(r"hip:0: .* failed: out of memory \(status 2\)", smooth.last_error())
    assert runtime.library.hipGetLastError() == 0
    assert smooth(*args, workspace=workspace) == c_calls.OK


def test_an_overlap_warns_once(dev, smooth, capfd):
    (x, taps, _, gain), workspace = arguments(dev, 100), dev.empty(400, "uint8")
    for _ in range(2):
        assert smooth(x[:60], taps, x[40:], gain, workspace=workspace) == c_calls.OK
    assert capfd.readouterr().err.count("warning: smooth: an array that it writes may overlap") == 1


def test_threads_share_one_load_and_keep_their_own_text(dev, smooth, runtime):
    x, taps, y, gain = arguments(dev, 64)

    def ask(n):
        for _ in range(200):
            assert smooth.workspace_nbytes(x[:n], taps, y[:n], gain) == 4 * n
            assert f"shape ({n + 1})" in smooth.explain(x[:n], taps, y[: n + 1], gain)

    runtime.take()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(ask, range(1, 9)))
    assert len(runtime.take("hipModuleLoadData")) == 1


def test_a_device_without_code_is_told_what_there_is(built, dev, tmp_path):
    smooth = c_calls.compiled(made_up.of_built(built, dev, {"n": 8, "gain": 1}), tmp_path)
    assert smooth(*arguments(kr.device("hip:1"))) == c_calls.NO_VARIANT
    assert smooth.last_error().startswith("smooth has no code for hip:1 (gfx1100); it has: gfx942")
