"""`kr.bench_kernels`, and how a profiler's records become samples."""

import itertools

import numpy as np
import pytest
from portable import source

import kernelrig as kr
from kernelrig.backends.protocol import Activity, Profiler
from kernelrig.measure.timing.profiler_sampler import busy_us, split_into_runs

N = 1 << 20
ALL = {"grid": N // 256, "block": 256}


@pytest.fixture(scope="module")
def module(device):
    if not isinstance(device._backend, Profiler):
        pytest.skip(f"{device.id} has no profiler")
    text = """
    KERNEL move(GLOBAL const float* x, GLOBAL float* y) { y[ID] = x[ID]; }
    KERNEL bump(GLOBAL float* x) { x[ID] += 1; }
    """
    return kr.compile(source(text), device=device)


def test_overlapping_kernels_count_once_and_gaps_not_at_all():
    spans = [(0, 3000), (1000, 2000), (2500, 4000), (9000, 10000)]
    assert busy_us([Activity("k", *span) for span in spans]) == 5


def test_records_are_split_only_if_the_runs_are_alike():
    def split(names, count):
        runs = split_into_runs([Activity(name, 0, 1) for name in names], count)
        return runs and ["".join(each.name for each in run) for run in runs]

    assert split("abbaab", 3) == ["ab", "ba", "ab"]
    assert split("aab", 2) is None
    assert split("aaab", 2) is None


def test_each_kernel_is_timed_by_name(device, module):
    def work(x, y):
        y.fill(0)
        module["move"](x, y, **ALL)
        module["bump"](x, **ALL)

    x = device.zeros(N)
    timings = kr.bench_kernels(work, x, device.zeros(N), max_time_ms=5)
    assert list(timings) == ["memset", "move", "bump"]  # nothing that evicts or restores
    assert all(each.cold and each.time_us > 0 and each.samples >= 3 for each in timings.values())
    assert not x.numpy().any()
    assert not kr.bench_kernels(work, x, x, hot=True, max_time_ms=1)["move"].cold


def test_launches_of_one_kernel_add_up(device, module, monkeypatch):
    record = device._backend.activities

    def of_1_us(work):
        return [Activity(a.name, 2000 * i, 2000 * i + 1000) for i, a in enumerate(record(work))]

    monkeypatch.setattr(device._backend, "activities", of_1_us)
    odd = itertools.cycle([False, True])

    def work(x, y):
        for _ in range(3):
            module["move"](x, y, grid=1, block=64)
        if next(odd):
            y.fill(0)

    timings = kr.bench_kernels(work, device.zeros(N), device.zeros(N), max_time_ms=1)
    assert {name: each.time_us for name, each in timings.items()} == {"move": 3, "memset": 1}


def test_cxx_kernels_have_the_names_that_a_module_takes(cuda):
    text = "namespace ns { template <class T, int N> __global__ void k(T* x) { x[0] = N; } }"
    kernel = kr.compile(kr.Source(text=text), device=cuda)["ns::k<float, 2>"]
    assert list(kr.bench_kernels(kernel, cuda.zeros(1), grid=1, block=1)) == ["ns::k<float, 2>"]


def test_a_function_without_kernels_is_refused(best):
    for args in [(np.add, np.ones(3), 1), (len, best.zeros(3))]:
        with pytest.raises(kr.ArgumentError, match="launched none"):
            kr.bench_kernels(*args, max_time_ms=1)


def test_a_missing_profiler_is_named(device, module, monkeypatch):
    monkeypatch.setattr(device._backend, "activities", lambda work: None)
    with pytest.raises(kr.DeviceError, match="CUPTI"):
        kr.bench_kernels(module["bump"], device.zeros(N), **ALL)
