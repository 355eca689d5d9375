"""A plan's steps, on the first call and through the compiled dispatcher afterwards."""

import functools
import gc
import json
import struct
import weakref

import numpy as np
import pytest
import torch

import kernelrig as kr
from kernelrig.memory import frameworks
from kernelrig.plan import recording

SOURCE = """
__constant__ float taps[4];
struct Job { const float* x; long long n; };
extern "C" __global__ void first(Job job, float* partial, unsigned char* flags) {}
extern "C" __global__ void second(const float* partial, float* y, float alpha, int blocks) {
    *y = taps[blocks];
}
"""
JOB = np.dtype([("x", "u8"), ("n", "i8")])
STEPS = ("hipMemset", "hipMemcpy", "hipModuleLaunchKernel")

op = kr.Op(
    "smooth",
    source=kr.Source(text=SOURCE),
    args={
        "x": kr.In("float32", "n"),
        "taps": kr.In("float32", 4),
        "alpha": kr.Scalar("float32", default=1.0),
        "y": kr.Out("float32", "n"),
    },
)


@op.plan(BLOCK=[64, 128])
def two_pass(p, x, taps, alpha, y, n, BLOCK):
    blocks = kr.cdiv(n, BLOCK)
    partial, flags = p.scratch("float32", blocks), p.scratch("uint8", 3)
    p.fill(partial, -1.1)
    p.fill(flags, 7)
    p.copy(p.symbol("taps"), taps)
    p.launch("first", p.struct(JOB, x=x, n=n), partial, flags, grid=blocks, block=BLOCK)
    p.launch("second", partial, y, alpha, blocks, grid=1, block=BLOCK, shared=blocks * 4)


@pytest.fixture
def smooth():
    return op.build(config={"BLOCK": 128})


def forbid_python(built):
    built._call_checked = lambda *_: pytest.fail("it left C")


def address(array):
    return array._span.address


def test_a_repeat_stays_in_c_and_does_the_same(dev, smooth, runtime):
    x, taps, y = dev.zeros(300), dev.zeros(4), dev.zeros(300)
    workspace = dev.empty(smooth.workspace_nbytes(x, taps), "uint8")
    runtime.take()
    assert smooth(x, taps, 0.5, out=y, workspace=workspace) is y
    steps = runtime.take(*STEPS)
    words, flags, copy, first, second = steps
    partial = words["target"]
    assert (words["value"], words["count"]) == (np.float32(-1.1).view(np.uint32), 3)
    assert (flags["call"], flags["value"], flags["count"]) == ("hipMemsetD8Async", 7, 3)
    assert {partial, flags["target"]} == {address(workspace), address(workspace) + 256}
    assert (copy["source"], copy["nbytes"]) == (address(taps), 16)
    assert (first["grid"], first["block"], second["shared"]) == ((3, 1, 1), (128, 1, 1), 12)
    assert first["packed"] == struct.pack("<QqQQ", address(x), 300, partial, flags["target"]).hex()
    assert second["packed"] == struct.pack("<QQfi", partial, address(y), 0.5, 3).hex()

    forbid_python(smooth)
    assert smooth(x, taps, 0.5, out=y, workspace=workspace) is y
    assert runtime.take() == steps  # and nothing else: no allocation, and no wait
    smooth(x, alpha=0.5, taps=taps, out=y, workspace=workspace, stream=0x10)
    assert runtime.take() == [step | {"stream": 0x10} for step in steps]


def test_a_repeat_takes_new_addresses_and_recycles_its_memory(dev, smooth, runtime):
    x, other, taps = dev.zeros(300), dev.zeros(300), dev.zeros(4)
    smooth(x, taps)
    runtime.take()
    forbid_python(smooth)
    y = smooth(other, taps)
    *_, first, second = records = runtime.take()
    assert all(record["call"].startswith(STEPS) for record in records)
    assert struct.unpack("<QqQQ", bytes.fromhex(first["packed"]))[0] == address(other)
    assert struct.unpack("<QQfi", bytes.fromhex(second["packed"]))[1:] == (address(y), 1.0, 3)


def test_another_size_or_scalar_is_not_mistaken_for_a_repeat(dev, smooth, runtime):
    taps, calls = dev.zeros(4), [(300, 1.0), (900, 1.0), (300, 2.0), (900, 1.0), (300, 2.0)]
    for n, alpha in calls:
        smooth(dev.zeros(n), taps, alpha)
    seconds = [bytes.fromhex(launch["packed"]) for launch in runtime.launches()[1::2]]
    assert [struct.unpack("<fi", packed[16:]) for packed in seconds] == [
        (alpha, kr.cdiv(n, 128)) for n, alpha in calls
    ]
    with pytest.raises(kr.ArgumentError, match="float16"):
        smooth(dev.zeros(300, "float16"), taps)


def test_torch_gives_the_output_and_the_stream(dev, smooth, runtime):
    x, taps = torch.Tensor(dev.zeros(300)), torch.Tensor(dev.zeros(4))
    runtime.take()
    for handle in (0x40, 0x50):
        with torch.cuda.stream(torch.cuda.ExternalStream(handle, 0)):
            y = smooth(x, taps)
        assert (type(y), y.array.shape) == (torch.Tensor, (300,))
        assert [step["stream"] for step in runtime.take(*STEPS)] == [handle] * 5
        forbid_python(smooth)


def test_a_failed_step_ends_the_call_on_the_arrays_device(smooth, runtime):
    second = kr.device("hip:1")
    x, taps = second.zeros(300), second.zeros(4)
    smooth(x, taps)
    runtime.take()
    runtime.fail_once("hipMemcpyDtoDAsync", 700)
    with pytest.raises(kr.DeviceError, match=r"hip:1: .* hipErrorIllegalAddress"):
        smooth(x, taps)
    assert [(step["call"], step["device"]) for step in runtime.take(*STEPS)] == [
        ("hipMemsetD32Async", 1),
        ("hipMemsetD8Async", 1),
    ]
    assert runtime.current_device() == 0


def test_arithmetic_on_a_changing_scalar_stays_in_c(dev, runtime):
    scaled = kr.Op(
        "scaled", op._source, args={"y": kr.InOut("float32", "n"), "a": kr.Scalar("float32")}
    )
    scaled.plan()(lambda p, y, a, n: p.launch("second", y, y, a / n, 0, grid=1, block=1))
    built, y = scaled.build(), dev.zeros(4)
    built(y, 0.0)
    forbid_python(built)
    for a in range(1, 100):
        built(y, a)
    passed = [struct.unpack("<QQfi", bytes.fromhex(r["packed"]))[2] for r in runtime.launches()]
    assert passed == [a / 4 for a in range(100)]


def test_repeats_with_leading_axes_and_an_optional_array_stay_in_c(dev, runtime):
    args = {"x": kr.In("float32", "*n", optional=True), "z": kr.In("float32", "*n")}
    maybe = kr.Op("maybe", op._source, args={**args, "y": kr.Out("float32", "*n")})
    maybe.plan()(lambda p, x, y, n: p.launch("second", x, y, 0.0, n, grid=1, block=1))
    built, wide, tall = maybe.build(), dev.zeros((2, 3)), dev.zeros((3, 2))
    for _ in range(2):
        results = [built(wide, wide), built(None, wide), built(z=wide), built(tall, tall)]
        assert [y.shape for y in results] == [(2, 3), (2, 3), (2, 3), (3, 2)]
        passed = [struct.unpack("<QQfi", bytes.fromhex(r["packed"])) for r in runtime.launches()]
        inputs = [address(wide), 0, 0, address(tall)]
        assert passed == [(x, address(y), 0, 6) for x, y in zip(inputs, results, strict=True)]
        forbid_python(built)


def test_occupancy_counts_whole_wavefronts(dev):
    kernel = kr.compile(kr.Source(text=SOURCE), device=dev)["second"]
    figures = kernel._resources(100, 16384)  # four blocks fit, of two wavefronts each
    assert (figures.registers, figures.spill_nbytes, figures.shared_nbytes) == (40, 12, 16384)
    assert figures.occupancy == 4 * 2 * 64 / 2048
    assert kernel._resources(64, 1 << 20).occupancy == 0


@pytest.fixture
def even_only():
    even = kr.Op("even", op._source, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})

    @even.plan()
    def only(p, x, y, n):
        p.require(n % 2 == 0)
        p.copy(y, x)

    return even


def test_a_repeat_that_is_passed_on_stays_in_c(dev, even_only, runtime):
    built, x, y = even_only.build(), dev.zeros(3), dev.zeros(3)
    built.otherwise = lambda *args, **named: (args, named, dev._stream())
    for _ in range(2):
        assert built(x, out=y, workspace=y[:0], stream=0x10) == ((x,), {"out": y}, 0x10)
        assert built(x, out=None) == ((x,), {}, 0)
    built(x, out=y)
    forbid_python(built)
    assert built(x) == ((x,), {}, 0)
    assert built(x=x, out=y) == ((), {"x": x, "out": y}, 0)
    built.otherwise = lambda x: "another"
    assert built(x) == "another"
    del built._call_checked
    built.otherwise = None
    with pytest.raises(kr.NoVariantError):
        built(x)


def test_repeats_in_c_are_recorded(dev, even_only, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_RECORD", str(tmp_path / "calls.jsonl"))
    built, arrays = even_only.build(), [dev.zeros(3), dev.zeros(4)]
    built.otherwise = id
    for _ in range(7):
        for x in arrays:
            built(x)
        forbid_python(built)
    recording.requested().flush()
    counts = {(3, "passed on"): 0, (4, "served"): 0}
    for line in map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines()):
        counts[line["shape"]["n"], line["outcome"]] += line["calls"]
    assert list(counts.values()) == [7, 7]


def test_an_input_that_another_stream_reads_is_not_reused_before_that_ends(dev, even_only, runtime):
    built, x, y = even_only.build(), dev.zeros(4), dev.zeros(4)
    for _ in range(2):  # in Python, then in C
        middle = built(x)
        built(middle, out=y, stream=0x10)
        assert runtime.take("hipEventRecord")[-1]["stream"] == 0x10
        was_at = address(middle)
        del middle
        assert address(built(x)) != was_at


def test_a_capture_records_no_event_for_its_inputs(dev, even_only, runtime):
    built, y, stream = even_only.build(), dev.zeros(4), dev._backend.create_stream()
    middle = built(y)
    runtime.take()
    assert dev._backend.capture(stream, lambda: built(middle, out=y, stream=stream)).nodes == 1
    assert runtime.take("hipEvent") == []


def test_a_graph_outlives_the_op_whose_kernels_it_launches(dev, runtime):
    built, y, stream = op.build(config={"BLOCK": 64}), dev.zeros(300), dev._backend.create_stream()
    x, taps, workspace = dev.zeros(300), dev.zeros(4), dev.zeros(1024, "uint8")
    gc.collect()
    runtime.take()
    with frameworks.on_stream(dev, stream):
        call = functools.partial(built, x, taps, out=y, workspace=workspace)
        assert dev._backend.capture(stream, call).nodes == 5
    gone = weakref.ref(built)
    del built, call
    gc.collect()
    assert gone() is None
    assert runtime.take("hipModuleUnload") == []
