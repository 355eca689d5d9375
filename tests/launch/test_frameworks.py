"""torch, CuPy and JAX arrays: no copy, and their own streams."""

import numpy as np
import pytest
from portable import SPIN, source

import kernelrig as kr

ALL = {"grid": 4, "block": 256}
LONG = 40_000_000  # cycles: tens of milliseconds


@pytest.fixture(scope="module")
def module(gpu):
    text = """
    KERNEL add(const float* x, float* y, int n) { if (ID < n) y[ID] += x[ID]; }
    KERNEL first(const float2* x, float* y) { y[0] = x[0].y; }
    """
    return kr.compile(source(text + SPIN), device=gpu)


def test_torch_tensors_stay_on_the_compiled_path(torch, module, monkeypatch):
    x, y = torch.nn.Parameter(torch.ones(1000, device="cuda")), torch.zeros(1001, device="cuda")
    monkeypatch.setattr(kr.Kernel, "_launch_checked", None)
    module["add"](x, y[1:], 1000, **ALL)
    assert y.tolist() == [0] + [1] * 1000


def test_wrong_torch_tensors_are_refused(torch, module):
    y, z = torch.zeros(8, device="cuda"), torch.ones(1, dtype=torch.complex64, device="cuda")
    for x, message in [
        (y.half(), "got a float16 array"),
        (y[::2], "not contiguous"),
        (y.cpu(), "host memory"),
        (z.conj().imag, "negated view"),
        (torch._neg_view(y), "negated view"),
    ]:
        with pytest.raises(kr.ArgumentError, match=message):
            module["add"](x, y, 1, **ALL)
    with pytest.raises(kr.ArgumentError, match="conjugated"):
        module["first"](z.conj(), y, grid=1, block=1)
    module["first"](z * 3j, y, grid=1, block=1)
    assert y[0] == 3


@pytest.mark.parametrize("how", ["call", "bound", "wrapped", "explicit"])
def test_it_launches_on_torchs_current_stream(gpu, torch, module, how):
    x, y = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
    side = torch.cuda.Stream()
    launch = {
        "call": lambda: module["add"](x, y, 1, **ALL),
        "bound": module["add"].bind(x, y, 1, **ALL),
        "wrapped": lambda: module["add"](gpu.array(x), gpu.array(y), 1, **ALL),
        "explicit": lambda: module["add"](x, y, 1, **ALL, stream=side),
    }[how]
    torch.cuda.synchronize()  # the zeros are written on another stream than `side`
    launch()
    torch.cuda.synchronize()
    module["spin"](LONG, x, grid=1, block=1, stream=side.cuda_stream)
    with torch.cuda.stream(torch.cuda.default_stream() if how == "explicit" else side):
        launch()  # on any other stream, it would run before x is set
    torch.cuda.synchronize()
    assert y.item() == 1


def test_a_copy_keeps_its_place_on_the_sources_stream(gpu, torch, module):
    x, copy = torch.zeros(1, device="cuda"), gpu.zeros(1)
    gpu.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        module["spin"](LONG, x, grid=1, block=1)
        copy.copy_from(gpu.array(x))
    assert copy.numpy() == 1  # not before the spin had set it


def test_a_source_may_be_overwritten_once_its_copy_is_queued(gpu, torch, module):
    x, copy, done = torch.ones(1, device="cuda"), gpu.zeros(1), gpu.zeros(1)
    side = torch.cuda.Stream()
    gpu.synchronize()
    module["spin"](LONG, done, grid=1, block=1)
    with torch.cuda.stream(side):
        copy.copy_from(gpu.array(x))
        x.fill_(2)
    assert copy.numpy() == 1


def test_launches_are_captured_in_a_graph(torch, capture, module):
    x, y = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    bound = module["add"].bind(x, y, 1000, **ALL)
    with capture() as graph:
        module["add"](x, y, 1000, **ALL)
        bound()
    assert y.sum() == 0
    graph.replay()
    graph.replay()
    assert y.tolist() == [4] * 1000


def test_memory_that_is_collected_during_a_capture_leaves_it_whole(gpu, torch, capture):
    x, allocation = torch.ones(4, device="cuda"), gpu._backend.allocate(64)
    with capture() as graph:
        del allocation
        doubled = 2 * x
    graph.replay()
    assert doubled.tolist() == [2] * 4


def test_torch_shares_our_arrays(gpu, torch):
    array = gpu.array(np.arange(12).reshape(3, 4), "bfloat16")
    tensor = torch.from_dlpack(array.T)
    tensor[3, 0] = -1
    assert (tensor.dtype, tensor.stride()) == (torch.bfloat16, (1, 4))
    assert array.numpy()[0].tolist() == [0, 1, 2, -1]


def test_cupy_arrays_use_cupys_current_stream(cuda, module):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.zeros(1, "float32"), cupy.zeros(1, "float32")
    bound, side = module["add"].bind(x, y, 1, **ALL), cupy.cuda.Stream(non_blocking=True)
    cuda.synchronize()
    module["spin"](LONG, x, grid=1, block=1, stream=side)
    with side:
        module["add"](x, y, 1, **ALL)
        bound()
    cuda.synchronize()
    assert y.item() == 2
    with pytest.raises(kr.ArgumentError, match="got a float64 array"):
        module["add"](cupy.zeros(1), y, 1, **ALL)


def test_jax_arrays_are_read_only(cuda, module):
    jnp = pytest.importorskip("jax.numpy")
    y = cuda.zeros(1000)
    for _ in range(3):
        module["add"](jnp.arange(1000, dtype="float32"), y, 1000, **ALL)
    np.testing.assert_array_equal(y.numpy(), 3 * np.arange(1000))
    with pytest.raises(kr.ArgumentError, match="read-only"):
        module["add"](y, jnp.zeros(1000), 1000, **ALL)
