"""What reaches hipModuleLaunchCooperativeKernel."""

import ctypes
import struct
import warnings

import pytest

import kernelrig as kr

# `__ockl_grid_sync` is what `cooperative_groups::this_grid().sync()` calls.
SOURCE = kr.Source(
    text="""
extern "C" __device__ void __ockl_grid_sync();
extern "C" __global__ void synced(char tag, float* y, short n) {
    y[n] = tag;
    __ockl_grid_sync();
}
"""
)
COOPERATIVE = "hipModuleLaunchCooperativeKernel"


@pytest.fixture
def synced(dev, runtime):
    runtime.library.stand_in_set_parameter_nbytes((ctypes.c_int * 3)(1, 8, 2), 3)
    yield kr.compile(SOURCE, device=dev)["synced"]
    runtime.library.stand_in_set_parameter_nbytes(None, 0)
    dev._backend.abort_hint = ""


def test_a_call_a_repeat_a_bound_call_and_a_plan_agree(dev, synced, runtime):
    y, options = dev.zeros(8), {"grid": (3, 2), "block": 64, "shared": 16, "cooperative": True}
    op = kr.Op("sync", SOURCE, args={"y": kr.InOut("float32", "n")})
    op.plan()(lambda p, y, n: p.launch("synced", 5, y, n, **options))
    synced(5, y, 8, **options)
    synced._launch_checked = lambda *_, **__: pytest.fail("it left C")
    synced(5, y, 8, **options)
    synced.bind(5, y, 8, **options)()
    op.build()(y)
    expected = {
        "call": COOPERATIVE,
        "device": 0,
        "kernel": "synced",
        "grid": (3, 2, 1),
        "block": (64, 1, 1),
        "shared": 16,
        "stream": 0,
        "arguments": struct.pack("<bQh", 5, y._span.address, 8).hex(),
    }
    assert runtime.take("hipModuleLaunch") == [expected] * 4


def test_the_grid_is_limited_by_occupancy(synced, runtime):
    limits = [(256, 0, 8 * 304), (1024, 0, 2 * 304), (256, 20_000, 3 * 304)]
    for block, shared, most in limits * 2:  # the second time, each limit is cached
        options = {"block": block, "shared": shared, "cooperative": True}
        synced(0, None, 0, grid=most, **options)
        with pytest.raises(kr.LimitError, match=f"{most + 2} blocks: hip:0 holds {most} at once"):
            synced(0, None, 0, grid=(most // 2 + 1, 2), **options)
    assert len(runtime.take(COOPERATIVE)) == 6


def test_what_a_device_lacks_is_refused(dev, synced, runtime):
    other, y = kr.compile(SOURCE, device="hip:1")["synced"], dev.zeros(1)
    with pytest.raises(kr.LimitError, match="hip:1 has no cooperative launch"):
        other(0, kr.device("hip:1").zeros(1), 0, grid=1, block=1, cooperative=True)
    synced(0, y, 0, grid=1, block=1, cooperative=True)
    with pytest.raises(kr.LimitError, match="hip:0 has no programmatic dependent launch"):
        synced(0, y, 0, grid=1, block=1, cooperative=True, pdl=True)
    assert len(runtime.take("hipModuleLaunch")) == 1


def test_a_grid_sync_without_it_warns_once_and_is_named_in_a_crash(dev, synced, runtime):
    y = dev.zeros(1)
    with pytest.warns(RuntimeWarning, match="synced may sync its grid") as seen:
        synced(0, y, 0, grid=1, block=1)
    assert seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        synced(0, y, 0, grid=1, block=1)
    runtime.fail_once("hipDeviceSynchronize", 719)
    with pytest.raises(kr.DeviceError, match=r"synced may sync its grid.*cooperative=True"):
        dev.synchronize()
