"""Real torch, with CPU tensors that say they are on hip:0. Plans here only copy and fill."""

import ctypes
import math
from types import SimpleNamespace

import pytest
import torch

import kernelrig as kr
from kernelrig.launch import torch_entry_points
from kernelrig.library import torch_ops

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SOURCE = kr.Source(text='extern "C" __global__ void touch(const float* x) {}')
X, Y = kr.In("float32", "m", "n"), kr.Out("float32", "m", "n")


def built(name, plan, static=None, **args):
    op = kr.Op(name, SOURCE, args=args, static=static)
    op.plan()(plan)
    return op.build()


def same():
    return built("same", lambda p, x, y: p.copy(y, x), x=X, y=Y)


def store():
    cache = kr.InOut("float32", "m", "n")
    return built("store", lambda p, x, cache: p.copy(cache, x), x=X, cache=cache)


@pytest.fixture(scope="module", autouse=True)
def _on_the_stand_in():
    empty_strided = torch.empty_strided

    def on_the_host(*args, device=None, **named):
        device = "cpu" if str(device).startswith("cuda") else device
        return empty_strided(*args, device=device, **named)

    def stream(handle, index=0):
        return SimpleNamespace(cuda_stream=handle)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (10, 0))
        patch.setattr(torch, "empty_strided", on_the_host)
        patch.setattr(torch.cuda, "current_stream", lambda index: stream(0))
        patch.setattr(torch.cuda, "ExternalStream", stream)
        yield


@pytest.fixture(scope="module")
def ops():
    def masked(p, x, y, low, FILL):
        p.fill(y, {"zero": 0, "one": 1}[FILL])

    low, row = kr.Scalar("float32", default=-math.inf), kr.Out("float32", "n")
    torch_ops.register(
        "rig",
        [
            same(),
            store(),
            built("masked", masked, {"FILL": ["zero", "one"]}, x=X, low=low, y=Y),
            built("ones", lambda p, y: p.fill(y, 1), y=row),
        ],
        {},
    )
    return torch.ops.rig


def aligned():
    """As on a GPU. A call on a tensor of another alignment would not be a repeat."""
    room = torch.zeros(72)
    return room[-room.data_ptr() % 256 // 4 :][:8].view(2, 4).detach()


def forbid_python(op):
    """Before torch 2.10, only Python can read a tensor that requires gradients."""
    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        op._call_checked = lambda *_, **__: pytest.fail("it left C")


@pytest.mark.parametrize("how", ["out", "in place", "wrapped", "registered"])
def test_a_write_to_a_saved_tensor_fails_its_backward(dev, ops, how):
    copy, update, ones = same(), store(), torch.ones(2, 4)
    write = {
        "out": lambda y: copy(ones, out=y),
        "in place": lambda y: update(ones, y),
        "wrapped": lambda y: update(ones, dev.array(y)),
        "registered": lambda y: ops.store(ones, y),
    }[how]
    for _ in range(2):
        y = aligned().copy_(torch.zeros(2, 4, requires_grad=True)).exp_()  # which saves y
        loss = y.sum()
        with torch.no_grad():
            write(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        if how != "wrapped":
            forbid_python(copy)
            forbid_python(update)
    assert ones._version == 0


def test_inference_tensors_may_be_written():
    copy = same()
    with torch.inference_mode():
        y = torch.zeros(2, 4)
        for value in (1, 2):
            assert copy(torch.full((2, 4), float(value)), out=y).unique().tolist() == [value]


def test_a_tensor_that_lacks_a_version_outside_inference_mode_raises():
    copy, x = same(), torch.ones(2, 4)
    with torch.inference_mode():
        y = torch.zeros(2, 4)
    y.data = torch.zeros(2, 4)  # as `Module.to` does
    copy(x, out=torch.zeros(2, 4))
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        copy(x, out=y)


def test_a_torch_object_that_is_no_tensor_is_not_read_as_one(dev):
    class Holder(torch.nn.Module):
        def __getattr__(self, name):
            return getattr(x, name)

        def __dlpack__(self, **options):
            return x.__dlpack__()

    copy, x = same(), torch.ones(2, 4)
    for _ in range(2):
        assert copy(Holder()).tolist() == x.tolist()


@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_direct_call_warns_once_that_it_drops_gradients(is_repeat):
    copy, x = same(), torch.ones(2, 4, requires_grad=True)
    for _ in range(2 * is_repeat):
        copy(x.detach())
        with torch.no_grad():
            copy(x)
    with pytest.warns(RuntimeWarning, match="same: an input requires gradients") as caught:
        assert not copy(x).requires_grad
    assert caught[0].filename == __file__
    forbid_python(copy)
    copy(x)


def test_an_integer_output_has_no_gradient_to_drop():
    count = built("count", lambda p, y: p.fill(y, 3), x=X, y=kr.Out("int32", "m"))
    x = torch.ones(2, 4, requires_grad=True)
    assert [count(x).tolist() for _ in range(2)] == [[3, 3]] * 2


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["same", "store"])
def test_without_a_formula_forward_runs_and_backward_fails(ops, wrap, name):
    def stored(x):
        cache = torch.zeros(3, 4)
        ops.store(x, cache[1:])
        return x + cache[1:]

    x = torch.ones(2, 4, requires_grad=True)
    y = wrap(stored if name == "store" else lambda x: x + ops.same(x))(x)
    assert y.unique().tolist() == [2]
    with pytest.raises(RuntimeError, match=f"{name} has no gradient"):
        y.sum().backward()


def test_a_formula_asks_by_name_for_what_it_needs():
    def formula(grad, y, n, scale):
        return grad * y * n * scale, None

    args = {"x": X, "bias": kr.In("float32", "n", optional=True)}
    scale = kr.Scalar("float32", default=0.5)
    op = built("same", lambda p, x, y: p.copy(y, x), **args, scale=scale, y=Y)
    torch_ops.register("derived", [op], {"same": formula})
    x, operator = torch.full((2, 4), 3.0, requires_grad=True), torch.ops.derived.same
    for call, expected in [(operator, 6), (compiled(lambda x: operator(x, None, 2.0)), 24)]:
        (grad,) = torch.autograd.grad(call(x).sum(), x)
        assert grad.unique().tolist() == [expected]
    torch.library.opcheck(operator, (x, torch.ones(4)))


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        ({"sam": id}, "did you mean 'same'"),
        ({"same": lambda grad, w: w}, "unknown parameter of the backward formula of same 'w'"),
        ({"same": lambda: None}, "must first take a gradient"),
        ({"store": id}, "updates an input"),
    ],
)
def test_a_wrong_formula_leaves_nothing_registered(backward, message):
    with pytest.raises(kr.ArgumentError, match=message):
        torch_ops.register("wrong", [same(), store()], backward)
    assert not hasattr(torch.ops.wrong, "same")


def test_opcheck_passes(ops):
    torch.library.opcheck(ops.same, (torch.rand(2, 4),))
    torch.library.opcheck(ops.store, (torch.rand(2, 4), torch.rand(2, 4)))
    torch.library.opcheck(ops.masked, (torch.rand(2, 4),), {"FILL": "one"})


def test_an_infinite_default_a_static_by_name_and_no_input(ops):
    x = torch.rand(2, 4)
    assert ops.masked(x).unique().tolist() == [0]
    assert ops.masked(x, 0.5, FILL="one").unique().tolist() == [1]
    assert ops.ones(n=3).tolist() == [1, 1, 1]


def test_a_registered_operator_passes_on_with_every_input():
    def never(p, x, y):
        p.require(False)

    op = built("never", never, x=X, low=kr.Scalar("float32", default=-math.inf), y=Y)
    op.otherwise = lambda x, low: torch.full_like(x, low)
    torch_ops.register("passed", [op], {})
    assert torch.ops.passed.never(torch.ones(2, 4)).unique().tolist() == [-math.inf]


def test_direct_calls_break_the_graph_of_torch_compile(dev, runtime):
    copy, touch = same(), kr.compile(SOURCE, device=dev)["touch"]
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target.__name__ for node in graph.graph.nodes if "call" in node.op])
        return graph

    @torch.compile(backend=backend, dynamic=True)
    def model(x):
        x = x + 1
        touch(x, grid=1, block=1)
        return copy(x) * 2 if copy.supports(x) else x

    for rows in (2, 3, 3, 5):
        assert model(torch.ones(rows, 4)).tolist() == [[4] * 4] * rows
    assert graphs == [["add"], ["mul"]]
    assert len(runtime.launches()) == 4


def test_a_negated_view_is_refused_whatever_came_before():
    copy, y = same(), aligned()
    for _ in range(50):  # a view is likely to take the place in memory of the last one
        copy(y.view(2, 4))
        with pytest.raises(kr.ArgumentError, match="negated view"):
            copy(torch._neg_view(y))


def test_torch_is_asked_in_cxx_and_answers_as_it_does_in_python():
    found = torch_entry_points.find(torch)
    ask = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
    with torch.inference_mode():
        tensors = [torch.ones(2)]
    tensors += [torch.ones(2), torch._neg_view(torch.ones(2)), torch.nn.Parameter(torch.ones(2))]
    find = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
    for x in [*tensors, tensors[-1][:1]]:
        assert bool(find(found.version_counter)(id(x) + found.offset)[0]) != x.is_inference()
        assert ask(found.is_neg)(id(x) + found.offset) == x.is_neg()
        assert ask(found.is_inference)(id(x) + found.offset) == x.is_inference()
        assert ask(found.requires_grad)(x._cdata) == x.requires_grad


def test_a_view_of_freed_storage_is_refused(dev, runtime):
    copy, touch = same(), kr.compile(SOURCE, device=dev)["touch"]
    whole = torch.ones(66, 4)
    part = whole[64:]
    for rows in torch.ones(66, 2, 4):  # of each alignment, so that the compiled path has a route
        copy(rows)
    whole.untyped_storage().resize_(0)
    runtime.take()
    for call in (copy, lambda x: touch(x, grid=1, block=1)):
        with pytest.raises(kr.ArgumentError, match=r"has no memory|storage of size 0"):
            call(part)
    assert runtime.take() == []


def test_a_slice_of_a_dtensor_is_refused():
    tensors = pytest.importorskip("torch.distributed.tensor")
    if not hasattr(tensors, "DTensor"):
        pytest.skip("needs torch 2.5")
    store = pytest.importorskip("torch.testing._internal.distributed.fake_pg").FakeStore()
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=1)
    try:
        mesh = tensors.init_device_mesh("cpu", (1,))
        part = tensors.DTensor.from_local(torch.ones(4, 8), mesh, [tensors.Replicate()])[2:]
        with pytest.raises(kr.ArgumentError, match=r"no memory|cannot be shared"):
            same()(part)
        assert same()(part.to_local()).tolist() == [[1] * 8] * 2
    finally:
        torch.distributed.destroy_process_group()


def test_torch_is_told_of_each_tensor_that_a_given_stream_uses(dev, monkeypatch):
    told = []
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda x, stream: told.append((id(x), stream.cuda_stream))
    )
    copy, x, y = same(), torch.ones(2, 4), torch.ones(2, 4)
    copy(x, out=y)
    assert told == []
    copy(x, out=y, stream=0x10)
    same()(x, out=y, stream=0x20)  # not a repeat
    kr.compile(SOURCE, device=dev)["touch"](x, grid=1, block=1, stream=0x30)
    assert told == [(id(x), 0x10), (id(y), 0x10), (id(x), 0x20), (id(y), 0x20), (id(x), 0x30)]
