"""What only a real GPU shows of calls from frameworks: streams, graphs and autograd."""

import copy
import gc
import warnings

import made_up
import pytest
import shipped
from portable import SPIN, source

import kernelrig as kr
from kernelrig.library import bundle

FACTOR = 3.0
LONG = 400_000_000  # cycles: a few tenths of a second


@pytest.fixture(scope="module")
def spin(gpu):
    kernel, done = kr.compile(source(SPIN), device=gpu)["spin"], gpu.zeros(1)
    kernel(1, done, grid=1, block=1)
    return lambda **stream: kernel(LONG, done, grid=1, block=1, **stream)


@pytest.fixture
def lib(gpu):
    """One that has warned of nothing, and has no `otherwise`."""
    return copy.deepcopy(shipped.library(gpu))


def test_a_repeat_tells_torch_of_its_write_without_python(torch, lib):
    x, y = torch.ones(128, 128, device="cuda"), torch.zeros(128, 128, device="cuda")
    lib.scale(x, FACTOR, out=y)
    lib.scale._call_checked = lambda *_, **__: pytest.fail("it left C")
    before = y._version
    lib.scale(x, FACTOR, out=y)
    assert (x._version, y._version, y.unique().tolist()) == (0, before + 1, [FACTOR])
    with torch.inference_mode():
        z = lib.scale(x, FACTOR)
        assert lib.scale(y, FACTOR, out=z).unique().tolist() == [FACTOR**2]


def test_a_direct_call_warns_once_that_it_drops_gradients(torch, lib):
    x = torch.ones(128, 128, device="cuda", requires_grad=True)
    with warnings.catch_warnings(action="error"), torch.no_grad():
        lib.scale(x)
    with pytest.warns(RuntimeWarning, match="an input requires gradients"):
        assert not lib.scale(x).requires_grad
    with warnings.catch_warnings(action="error"):
        lib.scale(x)


def test_backward_fails_unless_it_has_a_formula(torch, lib):
    lib.register_torch("underived")
    lib.register_torch("derived", backward={"scale": lambda grad, factor: grad * factor})
    x = torch.ones(128, 128, device="cuda", requires_grad=True)
    with pytest.raises(RuntimeError, match="scale has no gradient"):
        torch.ops.underived.scale(x, FACTOR).sum().backward()
    torch.ops.derived.scale(x, FACTOR).sum().backward()
    assert x.grad.unique().tolist() == [FACTOR]


def test_a_direct_call_runs_inside_torch_compile_at_each_new_shape(torch, lib):
    model = torch.compile(lambda x: lib.scale(x + 1, FACTOR) + 1, backend="aot_eager")
    for shape in [(3, 7), (128, 128), (99, 97), (99, 97)]:
        assert model(torch.ones(shape, device="cuda")).unique().tolist() == [2 * FACTOR + 1]


def test_otherwise_runs_on_the_calls_stream(gpu, torch):
    op = kr.Op("never", shipped.SOURCE, args={"y": kr.InOut("float32", "n")})
    op.plan()(lambda p: p.require(False))
    never, side, y = op.build(), torch.cuda.Stream(), torch.ones(8, device="cuda")
    never.otherwise = lambda y: torch.cuda.current_stream().cuda_stream
    assert never(y, stream=side) == side.cuda_stream
    assert never(y) == torch.cuda.current_stream().cuda_stream != side.cuda_stream


def test_an_input_freed_after_a_call_on_another_stream_stays_valid(gpu, torch, spin):
    scale, side = shipped.library(gpu).scale, torch.cuda.Stream()
    y = torch.zeros(128, 128, device="cuda")
    for _ in range(2):
        x = torch.ones(128, 128, device="cuda")
        scale.explain(x, out=y)  # it loads the code, which may wait for the device
        torch.cuda.synchronize()
        spin(stream=side)
        scale(x, out=y, stream=side)
        del x
        torch.full((128, 128), 7.0, device="cuda")
        torch.cuda.synchronize()
        assert y.unique().tolist() == [2]


def test_a_graph_outlives_its_library(gpu, torch, capture, tmp_path):
    lib = kr.load(kr.ship.ship(shipped.results(gpu), tmp_path / "ops.krig").files[0], eager=True)
    x = torch.ones(128, 128, device="cuda")
    with capture() as graph:
        y = lib.scale(x)
    del lib
    gc.collect()
    graph.replay()
    assert y.unique().tolist() == [2]


def test_a_view_of_freed_storage_is_refused(gpu, torch):
    scale, whole = shipped.library(gpu).scale, torch.ones(256, 128, device="cuda")
    part = whole[128:]
    scale(part)
    whole.untyped_storage().resize_(0)
    with pytest.raises(kr.ArgumentError, match="has no memory"):
        scale(part)


def test_a_call_on_jax_arrays_does_not_wait(cuda, spin):
    jnp = pytest.importorskip("jax.numpy")
    scale, x = shipped.library(cuda).scale, jnp.ones((3, 7), "float32")
    scale(scale(x)).block_until_ready()
    spin()
    spun = cuda._backend.create_event()
    spun.record(0)
    y = scale(scale(scale(x)))
    assert not spun.done()
    assert float(y.mean()) == 8


def test_a_call_under_jax_jit_does_not_wait(cuda, lib, spin):
    jax = pytest.importorskip("jax")
    scale, x = lib.register_jax().scale, jax.numpy.ones((3, 7), "float32")
    model = jax.jit(lambda x: scale(scale(x, FACTOR), FACTOR))
    model(model(x)).block_until_ready()
    spin()
    spun = cuda._backend.create_event()
    spun.record(0)
    y = model(model(x))
    assert not spun.done()
    assert y.tolist() == [[FACTOR**4] * 7] * 3


def test_an_array_that_is_updated_under_jax_jit_comes_back_as_a_new_one(cuda):
    jax = pytest.importorskip("jax")
    args = {"x": kr.In("float32", 2), "cache": kr.InOut("float32", "n")}
    op = kr.Op("store", shipped.SOURCE, args=args)
    op.plan()(lambda p, x, cache: p.copy(cache[:2], x))
    contents = made_up.of_built(op.build(), cuda, {"n": 4})
    store = kr.load(bundle.encode(contents)).register_jax().store
    cache = jax.numpy.zeros(4)
    updated = jax.jit(store)(jax.numpy.ones(2), cache)
    assert (updated.tolist(), cache.tolist()) == ([1, 1, 0, 0], [0] * 4)
