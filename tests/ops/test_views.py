"""`x.view(dtype)` in a plan, against NumPy's."""

import contextlib

import numpy as np
import portable
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelrig as kr
from kernelrig.plan.model import View
from kernelrig.plan.symbolic import term_of
from kernelrig.plan.terms import evaluate

SOURCE = portable.source("""
typedef struct { int low, high; } Pair;
KERNEL words(GLOBAL const int* x, GLOBAL int* y) { y[ID] = x[ID]; }
KERNEL vectors(GLOBAL const int4* x, GLOBAL int4* y) { y[ID] = x[ID]; }
KERNEL pairs(GLOBAL const Pair* x, GLOBAL Pair* y) { y[ID] = x[ID]; }
""")
PAIR = np.dtype([("low", "i4"), ("high", "i4")])
TYPES = st.sampled_from(["uint8", "float16", "int32", "float64", "V12", PAIR])


def copying(kernel, dtype, halves):
    """An op that copies float16 rows, `halves` to a thread."""
    args = {"x": kr.In("float16", "m", "n"), "y": kr.Out("float16", "m", "n")}
    op = kr.Op("copied", SOURCE, args=args)

    @op.plan()
    def plan(p, x, y, m, n):
        views = (x, y) if dtype is None else (x.view(dtype), y.view(dtype))
        p.launch(kernel, *views, grid=m * n // halves, block=1)

    return op


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TYPES, TYPES, st.integers(1, 3), st.integers(1, 12), st.integers(0, 4), st.integers(0, 4))
def test_the_guards_pass_exactly_where_the_view_has_numpys_elements(old, new, m, n, start, padding):
    old, new, pitch = np.dtype(old), np.dtype(new), start + n + padding
    whole = View("argument", "x", f"V{old.itemsize}", 0, ("m", "n"), ("pitch", 1))
    viewed = kr.PlanArray(whole)[:, start:].view(new)
    values = {"m": m, "n": start + n, "pitch": pitch, "x.align": 256}
    expected = None
    with contextlib.suppress(ValueError):
        rows = np.zeros((m, pitch * old.itemsize), "u1")
        expected = rows[:, start * old.itemsize : (start + n) * old.itemsize].view(new)
    places = [start * old.itemsize, *[pitch * old.itemsize] * (m > 1)]
    is_possible = expected is not None and not any(place % new.itemsize for place in places)
    assert all(evaluate(term_of(guard), values) for guard in viewed._guards) == is_possible
    if is_possible:
        view = viewed._view
        assert tuple(evaluate(size, values) for size in view.shape) == expected.shape
        found = [evaluate(term, values) * new.itemsize for term in (view.offset, view.strides[0])]
        assert found[: len(places)] == places


@pytest.mark.parametrize(
    ("kernel", "dtype", "halves"),
    [
        ("words", "int32", 2),
        ("vectors", "int32", 8),
        ("vectors", "V16", 8),
        ("pairs", PAIR, 4),
        ("pairs", "int32", 4),
        ("pairs", "float16", 4),
    ],
)
def test_a_view_reaches_a_scalar_vector_or_struct_pointer(device, kernel, dtype, halves):
    x = np.arange(48, dtype="float16").reshape(3, 16)
    assert np.array_equal(copying(kernel, dtype, halves).build()(device.array(x)).numpy(), x)


def test_a_row_that_is_no_whole_number_of_elements_is_refused(best):
    with pytest.raises(kr.NoVariantError, match="needs n % 2 == 0"):
        copying("words", "int32", 2).build()(best.zeros((2, 3), "float16"))


@pytest.mark.parametrize(
    ("kernel", "dtype", "message"),
    [
        ("vectors", None, "got a float16 array"),
        ("vectors", "float32", "got a float32 array"),
        ("pairs", None, "whose elements have 8 bytes"),
        ("words", "int33", "not an element type"),
    ],
)
def test_types_are_still_checked(best, kernel, dtype, message):
    with pytest.raises(kr.OpError, match=message):
        copying(kernel, dtype, 8).build()(best.zeros((1, 8), "float16"))


def test_a_view_may_be_filled_unless_it_is_of_an_input(best):
    op = kr.Op("filled", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})

    @op.plan(INPUT=[False, True])
    def plan(p, x, y, INPUT):
        p.fill((x if INPUT else y).view("int16")[2:], 0x3F80)
        p.fill(y[:1], 0)

    assert op.build()(best.zeros(3)).numpy().view("u4").tolist() == [0, 0x3F803F80, 0x3F803F80]
    with pytest.raises(kr.OpError, match="may not be written"):
        op.build(config={"INPUT": True})(best.zeros(3))


def test_an_array_answers_to_torchs_names():
    x = kr.PlanArray(View("argument", "x", "float32", 0, (3, 5), (8, 1)))
    assert (x.stride(), x.stride(0), x.stride(-1), x.numel()) == ((8, 1), 8, 1, 15)


def array_of(*shape):
    strides = tuple(stride // 4 for stride in np.empty(shape, "f4").strides)
    return kr.PlanArray(View("argument", "x", "float32", 0, shape, strides))


@pytest.mark.parametrize("shape", [(-1,), (-1, 4), (2, -1, 3), ((6, 4),), ([-1, 2],)])
def test_a_reshape_takes_what_numpy_takes(shape):
    reshaped = array_of(2, 3, 4).reshape(*shape)
    assert reshaped.shape == np.empty((2, 3, 4)).reshape(*shape).shape
    assert all(reshaped._guards)


def test_a_reshape_to_rows_needs_whole_rows(best):
    op = kr.Op("rows", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
    op.plan()(lambda p, x, y: p.copy(y.reshape(-1, 4), x.reshape(-1, 4)))
    x = np.arange(8, dtype="f4")
    assert np.array_equal(op.build()(best.array(x)).numpy(), x)
    with pytest.raises(kr.NoVariantError):
        op.build()(best.array(x[:7]))


@pytest.mark.parametrize(
    "key", [np.s_[...], np.s_[..., 1:], np.s_[1, ..., None, 2], np.s_[1, 2, ..., 1:3]]
)
def test_an_ellipsis_stands_for_the_other_axes(key):
    expected, got = np.arange(24).reshape(2, 3, 4)[key], array_of(2, 3, 4)[key]
    assert (got.shape, got._view.offset) == (expected.shape, expected.flat[0])


def test_scratch_takes_another_arrays_shape(best):
    op = kr.Op("through", args={"x": kr.In("float32", "m", "n"), "y": kr.Out("float32", "m", "n")})

    @op.plan()
    def plan(p, x, y):
        p.copy(between := p.scratch(x.dtype, x.shape), x)
        p.copy(y, between)

    assert op.build()(best.array(np.ones((2, 3), "f4"))).numpy().sum() == 6


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.reshape(-1, -1), r"sizes from 0 up, got \[-1, -1\]"),
        (lambda x: x.reshape(-2, -3), "sizes from 0 up"),
        (lambda x: x[..., ...], "only one"),
        (lambda x: x[0, ..., 0, 0], "too many indices"),
        (lambda x: x + 4, r"slice it, as in x.reshape\(-1\)\[4:\]"),
    ],
)
def test_what_is_no_view_is_refused(mistake, message):
    with pytest.raises(kr.ArgumentError, match=message):
        mistake(array_of(2, 3))
