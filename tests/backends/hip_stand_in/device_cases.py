"""Devices, memory, streams, events and graphs."""

import ctypes
import gc
import os
import struct

import numpy as np
import pytest
import torch

import kernelrig as kr
from kernelrig.backends import rocm
from kernelrig.backends.protocol import Streams, UnjoinedStream
from kernelrig.measure.timing.event_timer import EventTimer
from kernelrig.memory import frameworks


def test_devices_describe_themselves():
    first, second = (kr.device(f"hip:{index}").info for index in (0, 1))
    assert (first.name, first.arch) == ("Stand-in CDNA", "gfx942:sramecc+:xnack-")
    assert (first.driver, first.uid, second.uid) == (
        "HIP 6.3.42134",
        "0000:c1:00.0",
        "0000:c2:00.0",
    )
    assert (first.compute_units, first.warp_size, second.warp_size) == (304, 64, 32)
    assert (first.memory_nbytes, first.max_shared_nbytes) == (4 << 30, 64 << 10)
    assert (first.max_threads, first.max_block) == (1024, (1024, 1024, 1024))
    assert first.max_grid == (2**31 - 1, 65535, 65535)
    assert (first.cache_nbytes, second.cache_nbytes) == (256 << 20, 96 << 20)  # not the 4 MiB L2
    with pytest.raises(kr.DeviceError, match="there are: hip:0, hip:1"):
        kr.device("hip:2")


def test_the_runtime_inside_torch_wins_over_rocm_path():
    assert rocm.file_of("amdhip64").parts[-3:] == ("torch", "lib", "libamdhip64.so")
    assert not torch.__file__.startswith(os.environ["ROCM_PATH"])


def test_arrays_make_the_round_trip_and_are_freed(dev, runtime):
    host = np.arange(12, dtype=np.int16).reshape(3, 4)
    array = dev.array(host)
    np.testing.assert_array_equal(array.numpy(), host)
    assert array.__dlpack_device__() == (10, 0)
    address = array._span.address
    del array
    assert [record["address"] for record in runtime.take("hipFree")] == [address]


@pytest.mark.parametrize(
    ("dtype", "value", "call"),
    [("int8", -3, "D8"), ("float16", -1.5, "D16"), ("float32", -1.1, "D32")],
)
def test_fills_of_each_width_with_the_top_bit_set(dev, runtime, dtype, value, call):
    array = dev.empty(5, dtype)
    array.fill(value)
    assert [(r["call"], r["count"]) for r in runtime.take("hipMemset")] == [
        (f"hipMemset{call}Async", 5)
    ]
    np.testing.assert_array_equal(array.numpy(), np.full(5, value, dtype))


def test_a_pool_pins_its_host_side(dev, runtime):
    pool = kr.BufferPool(dev)
    pool.resize(a=((100,), "float32"))
    pool.host["a"][:] = 7
    pool.to_device()
    assert (pool.device["a"].numpy() == 7).all()
    assert len(runtime.take("hipHostMalloc")) == 1
    pool.reset()
    gc.collect()
    assert len(runtime.take("hipHostFree")) == 1


def test_calls_go_to_their_own_device_and_leave_the_current_one(runtime):
    kr.device("hip:1").zeros(4).numpy()
    assert {record["device"] for record in runtime.take()} == {1}
    assert runtime.current_device() == 0


def test_running_out_of_memory_leaves_no_error_behind_for_torch(dev, runtime):
    runtime.fail_once("hipHostMalloc", 2)
    with pytest.raises(kr.DeviceMemoryError, match=r"hip:0: .* hipErrorOutOfMemory: out of memory"):
        dev._backend.allocate_host(64)
    assert runtime.library.hipGetLastError() == 0


def test_events(dev, runtime):
    backend = dev._backend
    assert isinstance(backend, Streams)
    stream, start, stop = backend.create_stream(), backend.create_event(), backend.create_event()
    start.record(stream)
    stop.record(0)
    stop.make_wait(stream)
    backend.wait(stream)
    created, *rest = runtime.take()
    assert created["flags"] == 1  # hipStreamNonBlocking
    assert [(record["call"], record["stream"]) for record in rest] == [
        ("hipEventRecord", stream),
        ("hipEventRecord", 0),
        ("hipStreamWaitEvent", stream),
        ("hipStreamSynchronize", stream),
    ]
    assert stop.us_since(start) == 500
    runtime.fail_once("hipEventQuery", 600)
    assert [stop.done(), stop.done()] == [False, True]


def test_a_graph_holds_what_was_captured(dev, runtime):
    array, stream = dev.zeros(4), dev._backend.create_stream()
    with frameworks.on_stream(dev, stream):
        graph = dev._backend.capture(stream, lambda: [array.fill(1) for _ in range(3)])
    assert runtime.take("hipStreamBeginCapture")[0]["mode"] == 2  # hipStreamCaptureModeRelaxed
    assert graph.nodes == 3
    assert not array.numpy().any()
    graph.launch(stream)
    del graph
    launched, destroyed = runtime.take("hipGraph")
    assert (launched["nodes"], launched["stream"]) == (3, stream)
    assert destroyed["call"] == "hipGraphExecDestroy"


def test_memory_that_is_collected_during_anothers_capture_leaves_it_whole(dev, runtime):
    backend, stream = dev._backend, dev._backend.create_stream()
    allocation, strictest = backend.allocate(64), type(backend._relaxed_capture)(0)
    backend.call("StreamBeginCapture", stream, strictest)
    del allocation
    backend.call("StreamEndCapture", stream)
    assert len(runtime.take("hipFree")) == 1
    runtime.library.hipThreadExchangeStreamCaptureMode(ctypes.byref(mode := ctypes.c_int(0)))
    assert mode.value == 0


def test_captures_that_fail(dev, runtime):
    backend, stream = dev._backend, dev._backend.create_stream()
    assert backend.capture(stream, lambda: 1 / 0) is None
    assert backend.after_failed_capture(stream) == stream
    assert backend.capture(stream, dev.synchronize) is None
    assert runtime.library.hipGetLastError() == 0
    with pytest.raises(kr.DeviceError, match="hipErrorStreamCaptureInvalidated"):
        backend.wait(stream)
    runtime.fail_once("hipStreamEndCapture", 904)
    with pytest.raises(UnjoinedStream):
        backend.capture(backend.after_failed_capture(stream), list)


def test_timing_goes_on_after_a_failed_capture(dev, runtime):
    timer, array = EventTimer(dev), dev.zeros(4)
    with timer.on_stream():
        lost = timer.stream
        earlier, _ = timer.replayer(lambda: array.fill(1))
        assert timer.replayer(dev.synchronize) is None
        assert torch.cuda.current_stream(0).cuda_stream == timer.stream != lost
        runtime.take()
        assert timer.try_time([(earlier, lambda: array.fill(2))], timeout_s=2) == [500]
    assert dev._stream() == torch.cuda.current_stream(0).cuda_stream == 0
    gate, *others = records = runtime.take()
    assert {record["stream"] for record in records} == {timer.stream}
    assert struct.unpack("<Qq", bytes.fromhex(gate["packed"]))[1] == 50_000_000  # at 25 MHz
    flags = [record["flags"] for record in others if record["call"] == "hipEventRecord"]
    assert flags == [0x20000000] * 2  # hipEventDisableSystemFence
