import copy
import pickle

import pytest

import kernelrig as kr
from kernelrig.suites import builtin, replace_linear

torch = pytest.importorskip("torch")
nn = torch.nn


class OpOnTheHost:
    """In place of a shipped op, which takes no CPU tensors. It lists the calls that it serves."""

    def __init__(self):
        self.otherwise, self.served = None, []

    def __call__(self, x, w, bias):
        if x.dtype != torch.float32:
            raise kr.ArgumentError("it does not fit the op")
        if bias is None:
            return self.otherwise(x, w, bias)
        self.served.append((*x.shape, len(w)))
        return torch.from_numpy(x.numpy() @ w.detach().numpy().T + bias.detach().numpy())


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8, bias=False), Doubled(8, 8))


@pytest.fixture
def op(monkeypatch):
    monkeypatch.setattr("kernelrig.suites.linear.torch_layer._is_on_gpu", lambda x: True)
    return OpOnTheHost()


@pytest.fixture
def model(op):
    return replace_linear(make_model(), {"linear": op})


@torch.no_grad()
def test_plain_layers_call_the_op_and_torch_takes_the_rest(model, op):
    x = torch.randn(2, 3, 8)
    torch.testing.assert_close(model(x), make_model()(x))
    torch.testing.assert_close(model.double()(x.double()), make_model().double()(x.double()))
    assert op.served == [(2, 3, 8, 16)]
    assert type(model[3]) is Doubled


@torch.no_grad()
def test_a_layer_keeps_its_parameters_and_hooks(op):
    layer, outputs = nn.Linear(8, 8), []
    weight = layer.weight
    layer.register_forward_hook(lambda *args: outputs.append(args[2]))
    assert replace_linear(layer, {"linear": op}) is layer
    assert layer(torch.ones(8)) is outputs[0]
    assert (layer.weight is weight, [*layer.state_dict()]) == (True, ["weight", "bias"])
    assert op.served == [(8, 8)]


def test_gradients_come_from_torch(model, op):
    x, stock = torch.randn(3, 8), make_model()
    for each in model, stock:
        each(x).sum().backward()
    torch.testing.assert_close(model[0].weight.grad, stock[0].weight.grad)
    assert op.served == []


@torch.no_grad()
def test_torch_keeps_the_tensors_of_the_cpu():
    op, x = OpOnTheHost(), torch.randn(3, 8)
    assert torch.equal(replace_linear(make_model(), {"linear": op})(x), make_model()(x))
    assert op.served == []


@torch.no_grad()
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m[:3]))])
def test_a_copy_compiles_to_one_graph_that_calls_its_own_op(model, op, copied):
    torch.compiler.reset()
    other = copied(model)
    compiled = torch.compile(other, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in 3, 5:
        x = torch.randn(rows, 8)
        torch.testing.assert_close(compiled(x), make_model()[: len(other)](x))
    assert (op.served, other[0].op.served) == ([], [(3, 8, 16), (5, 8, 16)])


def test_otherwise_is_set_once_and_serves_direct_calls_too(model, op):
    x, w, out = torch.randn(3, 8), torch.randn(4, 8), torch.empty(3, 4)
    assert op.otherwise(x, w=w, ACTIVATION="relu", out=out) is out
    torch.testing.assert_close(out, (x @ w.T).relu())
    op.otherwise = print
    replace_linear(model, {"linear": op})
    assert op.otherwise is print


def test_a_model_with_nothing_to_replace_is_refused(op):
    for wrong, message in (nn.ReLU(), "has no torch.nn.Linear"), (len, "must be a torch.nn.Module"):
        with pytest.raises(kr.ArgumentError, match=message):
            replace_linear(wrong, {"linear": op})


def test_on_a_gpu_eagerly_in_a_graph_and_compiled(gpu, capture, tmp_path):
    tile = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 16, "MICRO": 4}
    shape, results = {"rows": 6, "n": 16, "k": 8}, tmp_path / "runs.db"
    kr.tune.tune(builtin("linear"), shape, device=gpu, plan="tiled", config=tile, results=results)
    kr.ship.ship(results, tmp_path / "layers.krig")
    lib, x = kr.load(tmp_path / "layers.krig", eager=True), torch.randn(2, 3, 8, device="cuda")
    model = replace_linear(make_model().cuda(), lib)
    with torch.no_grad():
        expected = make_model().cuda()(x)
        torch.testing.assert_close(model(x), expected)
        with torch.autocast("cuda", torch.bfloat16):
            assert model[0](x).dtype == torch.bfloat16
        with capture() as graph:
            captured = model(x)
        graph.replay()
        torch.testing.assert_close(captured, expected)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x), expected)

        lib.linear.otherwise = None  # so that only the shipped kernel can serve
        torch.testing.assert_close(model[0](x), make_model().cuda()[0](x))
