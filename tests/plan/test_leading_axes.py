"""`"*rows"`, against NumPy's reshape."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelrig as kr
from kernelrig.plan.interface import ArrayLayout, ArraySpec
from kernelrig.plan.leading_axes import LeadingAxes

SPEC = ArraySpec("x", "in", "uint8", ("rows", "n"), ("pitch", 1), has_leading_axes=True)


def offsets(shape, strides):
    return [int(np.dot(index, strides)) for index in np.ndindex(shape)]


@pytest.fixture(scope="module")
def rows():
    op = kr.Op(
        "rows", args={"x": kr.In("uint8", "*m", 2, strides=("ld", 1)), "y": kr.Out("uint8", 1)}
    )
    op.plan()(lambda p, y: p.fill(y, 0))
    return op.build()


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 2, 4, 6, 12])), max_size=3))
def test_axes_collapse_exactly_where_one_stride_reaches_the_same_rows(best, rows, axes):
    shape, strides = zip(*axes, (2, 1), strict=True)
    array, leading = ArrayLayout(np.dtype("u1"), shape, strides), LeadingAxes()
    x = best.empty(128, "uint8").window(0, shape, "uint8", strides)
    if len(set(np.diff(offsets(shape, strides)[::2]))) > 1:
        with pytest.raises(kr.ArgumentError, match="must collapse to one stride"):
            rows(x)
        return
    collapsed = leading.collapsed(SPEC, array)
    assert collapsed.shape == (array.size // 2, 2)
    assert offsets(collapsed.shape, collapsed.strides) == offsets(shape, strides)
    _, m, ld = rows._read((x,), {}, None).selection.kind
    assert offsets((m, 2), (ld, 1)) == offsets(shape, strides)


def copying(**shapes):
    roles = {"y": kr.Out}
    args = {name: roles.get(name, kr.In)("float32", *shape) for name, shape in shapes.items()}
    op = kr.Op("copied", args=args)
    op.plan()(lambda p, x, y: p.copy(y, x))
    return op.build()


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3), (2, 0), (1,) * 9 + (2,)])
def test_an_output_gets_the_callers_axes(device, shape):
    copied, x = copying(x=["*n"], y=["*n"]), np.random.default_rng(0).random(shape, "f4")
    for out in (None, None, device.zeros(shape)):
        y = copied(device.array(x), out=out).numpy()
        assert (y.shape, y.tolist()) == (shape, x.tolist())


def test_only_starred_arrays_have_them(best):
    assert copying(x=["*n"], y=["n"])(best.zeros((2, 3))).shape == (6,)
    assert copying(x=["n"], y=["*n"])(best.zeros(6)).shape == (6,)
    assert copying(x=["n"], y=["*n"])(best.zeros(6), out=best.zeros((3, 2))).shape == (3, 2)


def test_they_must_agree_between_arrays(best):
    copied, x = copying(x=["*m", 4], z=["*m"], y=["*m", 4]), best.zeros((2, 3, 4))
    with pytest.raises(kr.ArgumentError, match=r"'z' must have the same \*m as 'x', \(2, 3\)"):
        copied(x, best.zeros((3, 2)))
    with pytest.raises(kr.ArgumentError, match="'y' must have the same"):
        copied(x, best.zeros((2, 3)), out=best.zeros((6, 4)))
    with pytest.raises(kr.ArgumentError, match=r"'x' must have shape \(\*m, 4\), got \(\)"):
        copied(best.zeros(()), best.zeros(()))


@pytest.mark.parametrize("shape", [("n", "*rows"), ("*a", "*b"), ("*",), ("**a",), ("*2",)])
def test_only_a_first_name_may_be_starred(shape):
    with pytest.raises(kr.ArgumentError, match=r"first size|is no name"):
        kr.In("float32", *shape)
