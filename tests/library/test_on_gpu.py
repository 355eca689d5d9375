"""What only a real GPU shows of calls from frameworks: timing across streams, and graphs."""

import gc

import pytest
import shipped
from portable import SPIN, source

import kernelrig as kr

LONG = 400_000_000  # cycles: a few tenths of a second


@pytest.fixture(scope="module")
def spin(gpu):
    kernel, done = kr.compile(source(SPIN), device=gpu)["spin"], gpu.zeros(1)
    kernel(1, done, grid=1, block=1)
    return lambda **stream: kernel(LONG, done, grid=1, block=1, **stream)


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


def test_a_graph_outlives_its_library(gpu, torch, tmp_path):
    lib = kr.load(kr.ship.ship(shipped.results(gpu), tmp_path / "ops.krig").files[0], eager=True)
    x, graph = torch.ones(128, 128, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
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
