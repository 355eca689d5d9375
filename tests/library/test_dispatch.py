"""Shipped ops: which variant serves a call, and calls as production makes them."""

import concurrent.futures
import functools
import gc
import tracemalloc

import numpy as np
import pytest
import shipped

import kernelrig as kr
from kernelrig.library import dispatch
from kernelrig.plan import call

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lib(device):
    return shipped.library(device)


@pytest.mark.parametrize(
    ("shape", "factor", "chosen"),
    [
        ((1024, 16), 2, "tall: exact"),
        ((128, 128), 3, "square: exact"),
        ((2000, 40), 2, "tall: nearest"),
        ((99, 97), 2, "square: nearest"),
        ((99, 97), 0, "tall: nearest"),
        ((3, 7), 2, "general: fallback"),
        ((0, 7), 2, "general: fallback"),
    ],
)
def test_the_nearest_variant_whose_guards_hold_serves(device, lib, shape, factor, chosen):
    host = np.random.default_rng(0).random(shape, np.float32)
    x = device.array(host)
    assert lib.scale.explain(x, factor).startswith(chosen)
    for _ in range(2):
        np.testing.assert_array_equal(lib.scale(x, factor).numpy(), factor * host)


def test_a_variant_that_forgot_a_guard_serves_only_its_own_size(device, lib):
    assert lib.forgetful.explain(device.zeros(4096)).startswith("fast: exact")
    for n in (1, 63, 4095, 4097, 8192):
        x = device.array(np.ones(n, np.float32))
        assert lib.forgetful.explain(x).startswith("slow: fallback")
        assert lib.forgetful(x).numpy().tolist() == [2] * n


def test_without_a_stand_in_it_refuses_and_says_why(best, tmp_path):
    shipment = kr.ship.ship(shipped.results(best), tmp_path / "ops.krig", max_variants=1)
    lib, x = kr.load(shipment.files[0]), best.zeros(4097)
    assert not lib.forgetful.supports(x)
    with pytest.raises(kr.NoVariantError, match=r"(?s)n=4097.*failed the probe of sizes: at n=1"):
        lib.forgetful(x)


def test_a_bundle_for_another_device_says_what_it_has(best):
    others = [other for other in kr.devices() if other.info.arch != best.info.arch]
    if not others:
        pytest.skip("needs a second kind of device")
    with pytest.raises(kr.NoVariantError, match="has no code for") as caught:
        shipped.library(best).scale(others[0].zeros((2, 2)))
    assert best.info.arch in str(caught.value)
    assert ("kernelrig[cpu]" in str(caught.value)) == best.info.arch.startswith("Intel(R) OpenCL/")


def test_code_loads_on_first_use_unless_eager(best, tmp_path, monkeypatch):
    path = kr.ship.ship(shipped.results(best), tmp_path / "ops.krig").files[0]
    loads, load = [], best._backend.load
    monkeypatch.setattr(dispatch, "resident", functools.cache(kr.Module))  # as in a new process
    monkeypatch.setattr(best._backend, "load", lambda code: loads.append(code) or load(code))
    lib = kr.load(path)
    assert (list(lib), loads) == (["forgetful", "scale"], [])
    lib["scale"](best.zeros((3, 7)))
    assert len(loads) == 1
    dispatch.resident.cache_clear()
    lib = kr.load(path, eager=True, device=best)
    assert len(loads) > 1
    loads.clear()
    lib.forgetful(best.zeros(4096))
    assert not loads
    with pytest.raises(kr.ArgumentError, match="did you mean 'scale'"):
        lib["scael"]


def test_threads_may_call_at_once(device, lib):
    def work(factor):
        x = device.array(np.ones((3, 7), np.float32))
        return {float(y.numpy().mean()) for y in [lib.scale(x, factor) for _ in range(40)]}

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, [1, 2, 3, 4])) == [{1}, {2}, {3}, {4}]


def test_memory_does_not_grow_with_the_number_of_shapes(best, tmp_path):
    lib = kr.load(kr.ship.ship(shipped.results(best), tmp_path / "ops.krig").files[0])
    whole, used = best.zeros((1000, 1)), []
    tracemalloc.start()
    for start in (1, 301):
        for rows in range(start, start + 300):
            lib.scale(whole[:rows])
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 30_000  # 100 bytes a shape


def test_torch_gives_the_memory_and_the_stream(gpu, torch, monkeypatch):
    lib = shipped.library(gpu)

    def work(factor):
        with torch.cuda.stream(torch.cuda.Stream()):
            y = torch.ones(3, 7, device="cuda")
            for _ in range(100):
                y = lib.scale(y + 1, factor) - factor
            return y.unique().tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, [1.0, -1.0, 1.0, -1.0])) == [[1.0]] * 4
    x, side = torch.ones(3, 7, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    y = lib.scale(x, 5, stream=side)
    side.synchronize()
    assert lib.scale(y, out=x) is x
    monkeypatch.setattr(call.CallableOp, "_call_checked", None)  # a repeat stays in compiled code
    assert lib.scale(x, out=y).unique().tolist() == [20]


def test_calls_are_captured_in_a_graph(gpu, torch, capture, tmp_path):
    lib = kr.load(kr.ship.ship(shipped.results(gpu), tmp_path / "ops.krig").files[0], eager=True)
    x = torch.ones(3, 7, device="cuda")
    with capture() as graph:
        y = lib.scale(lib.scale(x), factor=3.0)
    x.fill_(10)
    graph.replay()
    assert y.unique().tolist() == [60]


def test_it_runs_under_torch_compile(gpu, torch):
    shipped.library(gpu).register_torch("rig")
    x = torch.rand(40, 50, device="cuda")
    torch.library.opcheck(torch.ops.rig.scale, (x, 3.0))
    compiled = torch.compile(
        lambda x: torch.ops.rig.scale(x) + 1, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    torch.testing.assert_close(compiled(x), 2 * x + 1)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(torch.ones(7, 9, device="cuda")).unique().tolist() == [3]
    with pytest.raises(kr.ArgumentError, match="exists"):
        shipped.library(gpu).register_torch("rig")


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_other_frameworks_get_their_own_arrays(cuda, name):
    framework = pytest.importorskip(name)
    y = x = framework.ones((3, 7), "float32")
    for _ in range(3):
        y = shipped.library(cuda).scale(y) + 1
    assert type(y) is type(x)
    assert float(y.mean()) == 15


def test_it_runs_under_jax_jit(cuda):
    jax = pytest.importorskip("jax")
    scale = shipped.library(cuda).register_jax().scale
    twice = jax.jit(lambda x: scale(scale(x + 1), factor=3.0) + 1)
    for shape in [(3, 7), (1024, 16)]:  # the first needs scratch
        host = np.random.default_rng(0).integers(0, 100, shape).astype(np.float32)
        for _ in range(2):
            np.testing.assert_array_equal(twice(host), 6 * host + 7)


@pytest.mark.parametrize(("other", "wrong_at"), [(300_000, 300_000), (150_000, 300_001)])
def test_a_fault_that_another_problem_showed_counts_for_all(best, tmp_path, other, wrong_at):
    """The probes of n=64 stop short of the fault. The other problem, or its probes, meet it."""
    op = shipped.capped(200_000)
    kr.tune.tune(op, [{"n": 64}, {"n": other}], device=best, results=tmp_path / "runs.db")
    capped = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).capped
    assert capped.supports(best.zeros(64))
    with pytest.raises(kr.NoVariantError, match=f"failed the probe of sizes: at n={wrong_at}"):
        capped(best.zeros(wrong_at))


def test_a_scalar_that_no_probe_could_change_keeps_its_tuned_value(best, tmp_path):
    op = shipped.capped(1 << 30, lambda factor: (factor == 2) | (factor == 7.5))
    kr.tune.tune(op, [{"n": 64}], device=best, results=tmp_path / "runs.db")
    capped = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).capped
    assert capped.supports(best.zeros(65), 2)
    assert "no probe could try another factor" in capped.explain(best.zeros(65), 7.5)


@pytest.mark.parametrize("other", [300_000, 150_000], ids=["the problem", "its probes"])
@pytest.mark.parametrize("later", ["runs.db", "later.db"])
def test_a_fault_still_counts_once_its_problem_has_been_tuned_again(best, tmp_path, other, later):
    """The repair serves the problem that showed the fault. n=64 keeps the faulty variant."""
    files = [tmp_path / "runs.db", tmp_path / later]
    kr.tune.tune(shipped.capped(200_000), [{"n": 64}, {"n": other}], device=best, results=files[0])
    kr.tune.tune(shipped.capped(1 << 30), {"n": other}, device=best, results=files[1])
    with pytest.warns(UserWarning, match="n=64 was tuned with an older source"):
        capped = kr.load(kr.ship.ship(files, tmp_path / "ops.krig").files[0]).capped
    assert "exact, tuned at n=64" in capped.explain(best.zeros(64))
    assert f"nearest, tuned at n={other}" in capped.explain(best.zeros(65))


def test_a_small_scalar_that_fails_when_large_is_served_only_while_small(best, tmp_path):
    op = shipped.capped(1 << 30)
    op.reference()(lambda x, factor: min(factor, 0.5) * x)
    kr.tune.tune(op, {"n": 64, "factor": 0.01}, device=best, results=tmp_path / "runs.db")
    capped = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).capped
    x = best.array(np.ones(65, np.float32))
    assert [capped(x, factor).numpy()[0] for factor in (2**-8, 2**-6)] == [2**-8, 2**-6]
    with pytest.raises(kr.NoVariantError, match="failed the probe of a larger factor"):
        capped(x, 0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_scalar_that_fails_with_the_other_sign_is_served_only_with_its_own(best, tmp_path, sign):
    op = shipped.capped(1 << 30)
    op.reference()(lambda x, factor: sign * abs(factor) * x)
    kr.tune.tune(op, {"n": 64, "factor": 2.0 * sign}, device=best, results=tmp_path / "runs.db")
    capped = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).capped
    x = best.array(np.ones(65, np.float32))
    assert [capped(x, factor).numpy()[0] for factor in (0, 9 * sign)] == [0, 9 * sign]
    with pytest.raises(kr.NoVariantError, match="failed the probe of the other sign of factor"):
        capped(x, -sign)
