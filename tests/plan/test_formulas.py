"""Float arithmetic in a plan, against NumPy's."""

import operator

import numpy as np
import portable
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelrig as kr
from kernelrig import _features
from kernelrig.plan import formulas
from kernelrig.plan.model import symbols_used
from kernelrig.plan.symbolic import Expr
from kernelrig.plan.terms import evaluate

SOURCE = portable.source("""
typedef struct { int n; float value; } Pair;
KERNEL put(GLOBAL float* y, float value) { y[0] = value; }
KERNEL put_pair(GLOBAL float* y, Pair pair) { y[0] = pair.n * pair.value; }
KERNEL put_int(GLOBAL float* y, int value) { y[0] = value; }
""")
SCALARS = {"a": "float32", "b": "float64", "i": "int16", "u": "uint32"}
NUMPY = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.pow: np.float_power,
    kr.minimum: np.fmin,
    kr.maximum: np.fmax,
}
TREES = st.recursive(
    st.sampled_from([*SCALARS, "n", 0.0, -1.5, 2.0]),
    lambda trees: st.tuples(st.sampled_from(list(NUMPY)), trees, trees),
    max_leaves=6,
)


def op_with(plan, **scalars):
    declared = {name: kr.Scalar(dtype) for name, dtype in (scalars or SCALARS).items()}
    op = kr.Op("put", SOURCE, args={"y": kr.InOut("float32", "n"), **declared})
    op.plan()(plan)
    return op


def putting(expression, kernel="put", **scalars):
    def plan(p, y, **names):
        p.launch(kernel, y, expression(**names), grid=1, block=1)

    return op_with(plan, **scalars).build()


def compute(tree, leaf, function):
    if isinstance(tree, tuple):
        return function(tree[0])(*(compute(side, leaf, function) for side in tree[1:]))
    return leaf(tree)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    TREES,
    st.floats(-4, 4, width=32),
    st.floats(-4, 4),
    st.integers(-9, 9),
    st.integers(0, 2**32 - 1),
)
def test_python_and_the_compiled_path_compute_what_numpy_does(tree, a, b, i, u):
    interface, values = op_with(lambda p: None)._interface, {"a": a, "b": b, "i": i, "u": u, "n": 7}
    with np.errstate(all="ignore"):
        expected = compute(tree, lambda leaf: np.float64(values.get(leaf, leaf)), NUMPY.get)
    symbolic = compute(tree, lambda leaf: Expr(leaf, is_float=True), lambda function: function)
    term = getattr(symbolic, "_term", symbolic)
    words = [int.from_bytes(s.pack(values[s.name]), "little") for s in interface.scalars]
    patch = formulas.computed(term, np.dtype("f8"), 0, interface, {"n": 7})
    compiled = np.frombuffer(patch.formula.pack([0, *words], 8))[0]
    np.testing.assert_allclose([evaluate(term, values), compiled], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "expression",
    [
        lambda a, **_: a * 1.4427,
        lambda n, **_: 1.0 / n,
        lambda n, b, **_: -b * n**-0.5,
        lambda a, i, **_: 1 - a ** (i + 1),
        lambda a, u, **_: a / (u // 2),
    ],
)
def test_each_call_gives_the_kernel_its_own_result(device, expression):
    put = putting(expression)
    for n, a, b, i, u in [(4, 0.5, 3.0, 2, 9), (4, 0.75, -1.0, -3, 21), (9, 0.75, -1.0, 5, 21)] * 2:
        y = put(device.zeros(n), a, b, i, u)
        assert y.numpy()[0] == np.float32(expression(n=n, a=a, b=b, i=i, u=u))


def test_a_field_of_a_struct_may_be_computed(device):
    pair = np.dtype([("n", "i4"), ("value", "f4")])

    def plan(p, y, n, a):
        p.launch("put_pair", y, p.struct(pair, n=n, value=a / 2), grid=1, block=1)

    put = op_with(plan, a="float32").build()
    assert [put(device.zeros(3), a).numpy()[0] for a in (1, 5)] == [1.5, 7.5]


def test_only_a_scalar_that_shapes_the_program_is_keyed(best):
    def plan(p, y, a, b, i, u):
        p.require(b * 2 > 1)
        p.launch("put", y, a ** (i + 1) / (u // 2), grid=1, block=1)

    put, y = op_with(plan).build(), best.zeros(1)
    put(y, 1, 1, 1, 2)
    assert put._keyed == {"b", "u"}
    for a in range(50):
        assert put(y, a, 1, 1, 2).numpy()[0] == a * a
    with pytest.raises(kr.NoVariantError, match=r"needs b \* 2 > 1"):
        put(y, 1, 0.5, 1, 2)


def test_a_shipped_formula_serves_other_scalars_and_sizes(best, tmp_path):
    text = "KERNEL k(GLOBAL const float* x, GLOBAL float* y, float s) { y[ID] = s * x[ID]; }"
    args = {"x": kr.In("float32", "n"), "s": kr.Scalar("float32"), "y": kr.Out("float32", "n")}
    op = kr.Op("scaled", portable.source(text), args=args)
    op.plan()(lambda p, x, s, y, n: p.launch("k", x, y, s / n, grid=n, block=1))
    op.reference()(lambda x, s, n: x * s / max(n, 1))
    kr.tune.tune(op, {"n": 8, "s": 2}, results=tmp_path / "runs.db", device=best)
    kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig")
    scaled = kr.load(tmp_path / "ops.krig").scaled
    assert [scaled(best.array(np.ones(4, "f4")), s).numpy()[0] for s in (1, 6)] == [0.25, 1.5]
    (variant,) = scaled._entry.variants
    assert "s" not in {*scaled._keyed, *symbols_used(variant.plan)}
    assert _features.used_by(variant) == {"float arithmetic"}


def test_what_a_kernel_cannot_take_is_refused(best):
    with pytest.raises(kr.OpError, match="'value' is int, got the float `n / 2`"):
        putting(lambda n, **_: n / 2, "put_int", a="float32")(best.zeros(4), 1)
    with pytest.raises(kr.ArgumentError, match="float16 scalar 'a': declare it float32"):
        putting(lambda a, **_: a * 2, a="float16")(best.zeros(4), 1)
