"""`kr.bench` runs the work that the caller's own call would, and on cold data."""

import functools
import types

import numpy as np
import pytest
from portable import source

import kernelrig as kr

N = 1 << 20
ALL = {"grid": N // 256, "block": 256}
EACH_RUN = "cache evicted before each run"


@pytest.fixture(scope="module")
def move(device):
    text = "KERNEL move(GLOBAL const float* x, GLOBAL float* y) { y[ID] = x[ID]; }"
    return kr.compile(source(text), device=device)["move"]


@pytest.fixture(params=["cpu", "cuda"])
def torch_on(request):
    """torch, with each of its devices as the default."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda":
        request.getfixturevalue("torch")
    with torch.device(request.param):
        yield torch


def bench(*args, **kwargs):
    return kr.bench(*args, max_time_ms=1, **kwargs)


@pytest.mark.parametrize("how", ["closure", "partial", "object", "bound kernel", "twice"])
def test_arrays_that_cannot_be_rotated_are_evicted(device, move, how):
    x, y, held = device.zeros(N), device.zeros(N), device.zeros(N)
    bound = move.bind(held, y, **ALL)
    call = {
        "closure": (lambda y: move(held, y, **ALL), y),
        "partial": (functools.partial(move, held, **ALL), y),
        "object": (lambda layer, y: move(layer.x, y, **ALL), types.SimpleNamespace(x=held), y),
        "bound kernel": (lambda _: bound(), x),
        "twice": (lambda y_copy: move(y, y_copy, **ALL), y),
    }[how]
    timing = bench(*call)
    assert timing.cold
    assert timing.method.endswith(EACH_RUN)


def test_a_function_that_holds_no_arrays_is_rotated(device, move):
    on_host = np.ones(3)
    timing = bench(lambda x, y: (move(x, y, **ALL), on_host), device.zeros(N), device.zeros(N))
    assert EACH_RUN not in timing.method


def test_a_modules_weights_are_evicted(torch_on):
    linear, x = torch_on.nn.Linear(256, 256), torch_on.ones(8, 256)
    assert bench(linear, x).method.endswith(EACH_RUN)
    assert EACH_RUN not in bench(torch_on.nn.functional.linear, x, linear.weight).method
    assert "evicted" not in bench(linear, x, hot=True).method


def test_a_training_step_computes_the_gradients_that_it_would(torch_on):
    x, weight = torch_on.ones(512, 512, requires_grad=True), torch_on.ones(512, 512)
    seen = set()

    def step(x, weight):
        x.grad = None
        y = x @ weight
        y.backward(y.detach())
        seen.add((x.is_leaf, x.grad is not None, weight.requires_grad))

    assert EACH_RUN not in bench(step, x, weight).method
    assert seen == {(True, True, False)}
    assert x.grad is None


def test_a_write_to_one_argument_does_not_spoil_the_backward_pass_of_another(torch_on):
    def step(x, count):
        y = x.sin()
        count += 1
        y.backward(y.detach())

    assert bench(step, torch_on.ones(N, requires_grad=True), torch_on.zeros(1)).cold


def test_every_timed_run_finds_the_gradient_that_it_would(torch_on):
    x, had_gradient = torch_on.ones(N, requires_grad=True), []

    def step(x):
        had_gradient.append(x.grad is not None)
        x.sum().backward()

    bench(step, x)
    assert all(had_gradient[3:])  # after the untimed runs that look for updates in place
    x.grad = torch_on.ones(N)
    had_gradient.clear()
    bench(step, x)
    assert all(had_gradient)
    assert x.grad.max() == 1


def test_a_backward_pass_goes_through_an_arguments_history(torch_on):
    x = torch_on.ones(1024, requires_grad=True)
    y, passes = x.sin(), []
    y.register_hook(lambda gradient: passes.append(1))
    timing = bench(torch_on.autograd.grad, y, x, torch_on.ones(1024), retain_graph=True)
    assert passes
    assert timing.method.endswith(EACH_RUN)  # the history holds tensors of its own
    before = y.detach().clone()
    bench(torch_on.Tensor.neg_, y)
    assert torch_on.equal(y, before)


def test_a_leaf_beside_a_history_is_left_as_it_was(torch_on):
    weight = torch_on.ones(1024, requires_grad=True)
    y, weight.grad = weight + 1, (gradient := torch_on.ones(1024))
    bench(lambda weight, y: weight.data.add_(y.data), weight, y)
    bench(lambda weight, y: y.backward(y.detach(), retain_graph=True), weight, y)
    assert weight.grad is gradient
    assert weight.max() == gradient.max() == 1


def test_a_call_that_autograd_refuses_is_timed_without_it(torch_on):
    x, weight = torch_on.ones(64, 64), torch_on.ones(64, 64, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="detached tensors.*out=") as caught:
        assert bench(torch_on.mm, x, weight.T, out=torch_on.empty(64, 64)).cold
    assert caught[0].filename == __file__
    with pytest.raises(RuntimeError, match="only for scalar outputs"):
        bench(torch_on.Tensor.backward, weight)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["float4_e2m1fn_x2", "complex32"])
def test_types_that_numpy_lacks_are_copied(torch_on, name):
    dtype, seen = getattr(torch_on, name), set()
    raw = torch_on.arange(N).to(torch_on.uint8).reshape(-1, 256)
    copied = torch_on.empty_like(raw[1:])

    def work(x):
        seen.add(x.dtype)
        copied.copy_(x.view(torch_on.uint8))

    assert bench(work, raw.view(dtype)[1:]).cold
    assert seen == {dtype}
    assert torch_on.equal(copied, raw[1:])


@pytest.mark.parametrize("how", ["arguments", "blocking", "closure", "to the host", "4 bits"])
def test_a_jitted_jax_function_is_profiled(cuda, how):
    jax = pytest.importorskip("jax")
    square, x = jax.jit(lambda a: a.astype("float32") ** 2), jax.numpy.ones((1024, 1024))
    call = {
        "arguments": lambda: (square, x),
        "blocking": lambda: (lambda a: square(a).block_until_ready(), x),
        "closure": lambda: (lambda: square(x),),
        "to the host": lambda: (lambda a: float(square(a).sum()), x),
        "4 bits": lambda: (square, x.astype("int4")),
    }[how]()
    timing = bench(*call)
    assert timing.method.startswith("CUPTI durations (it runs on other streams)")
    assert timing.method.endswith(EACH_RUN) == (how in ("closure", "4 bits"))
    assert kr.bench_kernels(*call, max_time_ms=1)


def test_jax_on_the_host_is_waited_for():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        square, x, results = jax.jit(lambda a: a @ a), jax.numpy.ones((512, 512)), []
        were_ready = []

        def work(x):
            were_ready.extend(result.is_ready() for result in results[-1:])
            results.append(square(x))
            return {"y": results[-1]}

        assert bench(work, x).method.startswith("host clock")
    assert len(were_ready) >= 3
    assert all(were_ready)


def test_a_donated_argument_is_refused_and_spared(cuda):
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones(N)
    with pytest.raises(kr.ArgumentError, match="donates an argument"):
        bench(jax.jit(lambda a: a + 1, donate_argnums=0), x)
    assert not x.is_deleted()
