"""Cooperative launch, and programmatic dependent launch."""

import subprocess
import sys
import warnings

import numpy as np
import portable
import pytest
import toolchains

import kernelrig as kr

REVERSE = """
#include <cooperative_groups.h>
extern "C" __global__ void reverse(int* staged, int* y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;
    staged[i] = i;
    cooperative_groups::this_grid().sync();
    y[i] = staged[n - 1 - i];
}
"""
PRODUCER_AND_CONSUMER = """
extern "C" __global__ void produce(volatile int* x, long long cycles) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (const long long start = clock64(); clock64() - start < cycles;) {}
    *x = 1;
}
extern "C" __global__ void consume(const volatile int* x, int* seen) {
    seen[0] = *x;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    seen[1] = *x;
}
"""


@pytest.fixture
def nothing(device):
    return kr.compile(portable.source("KERNEL k(int n) {}"), device=device)["k"]


@pytest.mark.parametrize("name", ["cooperative", "pdl"])
def test_an_attribute_works_or_is_refused_by_name(device, nothing, name):
    op = kr.Op("k", portable.source("KERNEL k(int n) {}"), args={"y": kr.InOut("int32", 1)})
    op.plan()(lambda p: p.launch("k", 0, grid=1, block=1, **{name: True}))
    launches = [
        lambda: nothing(0, grid=1, block=1, **{name: True}),
        lambda: nothing.bind(0, grid=1, block=1, **{name: True})(),
        lambda: op.build()(device.zeros(1, "int32")),
    ]
    for launch in launches:
        if name in device._backend.launch_attributes:
            launch()
            device.synchronize()
        else:
            with pytest.raises(kr.LimitError, match=f"k: {device.id} has no .*{name}"):
                launch()


@pytest.mark.parametrize("value", [None, "yes", 2, 1.0])
def test_an_attribute_is_true_or_false(nothing, value):
    with pytest.raises(kr.ArgumentError, match="k: pdl= is True or False"):
        nothing(0, grid=1, block=1, pdl=value)


@pytest.mark.parametrize("cluster", [None, 4])
@pytest.mark.parametrize("shared", [0, 60 << 10])
def test_the_largest_cooperative_grid_syncs(cuda, cluster, shared):
    if cluster and cuda.info.max_cluster == 1:
        pytest.skip("needs clusters")
    reverse = kr.compile(kr.Source(text=REVERSE), device=cuda)["reverse"]
    options = {"block": 256, "shared": shared, "cluster": cluster, "cooperative": True}
    with pytest.raises(kr.LimitError, match=r"holds \d+ at once") as refusal:
        reverse(None, None, grid=1 << 20, **options)
    most = int(str(refusal.value).partition("holds ")[2].split()[0])
    staged, y = cuda.zeros(256 * most, "int32"), cuda.zeros(256 * most, "int32")
    with pytest.raises(kr.LimitError):
        reverse(staged, y, grid=most + (cluster or 1), **options)
    reverse._launch_checked = lambda *_, **__: pytest.fail("it left C")
    with warnings.catch_warnings(action="error"):
        reverse(staged, y, grid=most, **options)
    assert np.array_equal(y.numpy(), np.arange(y.size)[::-1])


def test_an_op_serves_the_largest_cooperative_grid_and_no_larger(cuda):
    op = kr.Op("reverse", kr.Source(text=REVERSE), args={"y": kr.Out("int32", "n")})

    @op.plan()
    def plan(p, y, n):
        p.launch("reverse", p.scratch("int32", n), y, grid=n // 256, block=256, cooperative=True)

    reverse = op.build()
    with pytest.raises(kr.LimitError, match=r"holds \d+ at once") as refusal:
        reverse(out=cuda.empty(1 << 22, "int32"))
    most = int(str(refusal.value).partition("holds ")[2].split()[0])
    assert not reverse.supports(out=cuda.empty(256 * (most + 1), "int32"))
    y = reverse(out=cuda.empty(256 * most, "int32"))
    assert np.array_equal(y.numpy(), np.arange(y.size)[::-1])


def test_a_grid_sync_without_cooperative_warns_and_its_crash_says_why(cuda):
    program = f"""
import kernelrig as kr
y = kr.device({cuda.id!r}).zeros(64, "int32")
kr.compile(kr.Source(text={REVERSE!r}), device=y.device)["reverse"](y, y, grid=2, block=32)
y.numpy()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "RuntimeWarning: reverse may sync its grid" in done.stderr
    last = done.stderr.splitlines()[-1]
    assert "DeviceError" in last
    assert "cooperative=True" in last


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_100"])
def test_a_plan_that_lacks_cooperative_warns_with_its_line(arch):
    toolchains.require(arch)
    op = kr.Op("reverse", kr.Source(text=REVERSE), args={"y": kr.Out("int32", 1)})
    op.plan(SAFE=[True, False])(
        lambda p, y, SAFE: p.launch("reverse", y, y, grid=1, block=1, cooperative=SAFE)
    )
    with warnings.catch_warnings(action="error"):
        kr.tune.compile_only(op, arch, config={"SAFE": True})
    with pytest.warns(RuntimeWarning, match=r"test_attributes.py:\d+: reverse may sync its grid"):
        kr.tune.compile_only(op, arch)


def test_tuning_skips_too_large_a_grid_and_names_a_missing_attribute(cuda):
    op = kr.Op("reverse", kr.Source(text=REVERSE), args={"y": kr.Out("int32", "n")})
    op.reference()(lambda n: np.arange(n)[::-1])

    @op.plan(BLOCK=[256, 1], COOPERATIVE=[True, False])
    def plan(p, y, n, BLOCK, COOPERATIVE):
        p.require(BLOCK > 1 or COOPERATIVE)
        staged = p.scratch("int32", n)
        p.launch("reverse", staged, y, grid=n // BLOCK, block=BLOCK, cooperative=COOPERATIVE)

    # Each in a worker of its own: after a cooperative launch, a plain one can get away with a sync.
    shape, found = {"n": 256 * cuda.info.compute_units}, {}
    for cooperative in (True, False):
        results = kr.tune.check(op, shape, config={"COOPERATIVE": cooperative}, device=cuda)
        found |= {(c.config["BLOCK"], cooperative): c for c in results.problems[0].candidates}
    assert found[256, True].status == "ok"
    assert found[1, True].status == "skipped"
    assert "a cooperative grid of" in found[1, True].detail
    assert found[256, False].status == "crashed"
    assert "cooperative=True" in found[256, False].detail


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("pdl", [False, True])
def test_pdl_starts_a_kernel_before_the_previous_one_ends(cuda, pdl, bound):
    if "pdl" not in cuda._backend.launch_attributes:
        pytest.skip("needs sm_90")
    module = kr.compile(kr.Source(text=PRODUCER_AND_CONSUMER), device=cuda)
    produce, consume = module["produce"], module["consume"]
    x, seen = cuda.zeros(1, "int32"), cuda.zeros(2, "int32")
    step = consume.bind(x, seen, grid=1, block=1, pdl=pdl)
    step()  # a first launch loads the kernel, which may wait for the device
    produce(x, 100_000_000, grid=1, block=1)
    step() if bound else consume(x, seen, grid=1, block=1, pdl=pdl)
    assert seen.numpy().tolist() == [0 if pdl else 1, 1]


def test_a_cooperative_launch_is_captured_and_timed(cuda):
    reverse = kr.compile(kr.Source(text=REVERSE), device=cuda)["reverse"]
    staged, y = cuda.zeros(512, "int32"), cuda.zeros(512, "int32")
    timing = kr.bench(reverse, staged, y, grid=2, block=256, cooperative=True)
    assert timing.method.startswith("graph")
