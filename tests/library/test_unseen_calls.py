"""Calls of a kind that tuning never saw: in place, overlapping, broadcast, and very large."""

import warnings

import numpy as np
import pytest
import shipped
from portable import source

import kernelrig as kr
from kernelrig.memory.array import DeviceArray

pytestmark = pytest.mark.slow

KERNELS = source("""
KERNEL reverse(GLOBAL const float* x, GLOBAL float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[n - 1 - i];
}
KERNEL rows(GLOBAL const float* x, GLOBAL float* y, int n, long ld) {
    if (!ld && CARELESS) ld = n;
    for (int j = 0; j < n; ++j) y[ID * n + j] = x[ID * ld + j];
}
""")


def library_of(device, folder, op, shape):
    kr.tune.tune(op, shape, device=device, results=folder / "runs.db")
    return kr.load(kr.ship.ship(folder / "runs.db", folder / "ops.krig").files[0])[op.name]


def reversing():
    op = kr.Op("reverse", KERNELS, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
    op.reference()(lambda x: x[::-1])

    @op.plan(CARELESS=[0])
    def only(p, x, y, n):
        p.launch("reverse", x, y, n, grid=1, block=1)

    return op


def test_a_variant_that_is_wrong_in_place_does_not_serve_such_calls(best, tmp_path):
    reverse, x = library_of(best, tmp_path, reversing(), {"n": 64}), best.array(np.ones(64, "f4"))
    for _ in range(2):
        reverse(x, out=best.empty(64))  # the same kind of call, but for the overlap
        with pytest.raises(
            kr.NoVariantError, match=r"write y in place of x: at n=.* differ \(.*\)$"
        ):
            reverse(x, out=x)
    assert reversing().build()(x, out=x) is x


def test_one_that_is_wrong_in_place_in_a_later_call_does_not_either(best, tmp_path):
    """A race is left to chance, so this kernel tells a later call by a mark that it leaves."""
    code = source("""
    KERNEL k(GLOBAL const float* x, GLOBAL float* y, GLOBAL int* mark, int n) {
        for (int i = 0; i < n; ++i) y[i] = x[i] + (x == y && *mark == 7);
        *mark = 7;
    }""")
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n"), "mark": kr.Out("int32", 1)}
    op = kr.Op("marking", code, args=args)
    op.plan()(lambda p, x, y, mark, n: p.launch("k", x, y, mark, n, grid=1, block=1))
    op.reference()(lambda x: (x, 7))
    marking, x = library_of(best, tmp_path, op, {"n": 64}), best.zeros(64)
    with pytest.raises(kr.NoVariantError, match=r"in place of x: .*in some calls only"):
        marking(x, out=(x, best.empty(1, "int32")))


def test_one_that_is_right_in_place_serves_them_without_a_word(best):
    x = best.array(np.ones((128, 128), np.float32))
    with warnings.catch_warnings(action="error"):
        assert (shipped.library(best).scale(x, out=x).numpy() == 2).all()


def test_any_other_overlap_warns_once(best, tmp_path):
    scale = kr.load(kr.ship.ship(shipped.results(best), tmp_path / "ops.krig").files[0]).scale
    memory = best.zeros((12, 256))
    with warnings.catch_warnings(action="always", record=True) as seen:
        scale(memory[:4], out=memory[4:8])
        assert not seen
        for _ in range(2):
            scale(memory[:4], out=memory[2:6])
            scale(memory[2:6], out=memory[:4])
    assert [("'y' is written and overlaps 'x'" in str(w.message), w.filename) for w in seen] == [
        (True, __file__)
    ]


def test_interleaved_views_do_not_overlap(best):
    args = {
        "x": kr.In("float32", "m", 4, strides="any"),
        "y": kr.Out("float32", "m", 4, strides="any"),
    }
    op, memory = kr.Op("first", args=args), best.zeros((5, 512))
    op.plan()(lambda p, y: None)
    assert "overlaps" not in op.build().explain(memory[:, :4], out=memory[:, 256:260])
    assert "overlaps" in op.build().explain(memory[:, :4], out=memory[:, 2:6])


@pytest.mark.parametrize("careless", [0, 1])
def test_a_stride_of_0_has_its_own_probe(best, tmp_path, careless):
    args = {"x": kr.In("float32", "m", "n", strides=("ld", 1)), "y": kr.Out("float32", "m", "n")}
    op = kr.Op("rows", KERNELS, args=args)
    op.reference()(lambda x: x)

    @op.plan(CARELESS=[careless])
    def only(p, x, y, m, n, ld):
        p.launch("rows", x, y, n, ld, grid=m, block=1)

    rows, memory = library_of(best, tmp_path, op, {"m": 8, "n": 16}), best.zeros(256)
    assert rows.supports(memory.window(0, (8, 16), "float32", (20, 1)))
    said = rows.explain(memory.window(0, (8, 16), "float32", (0, 1)))
    assert ("failed the probe of broadcast" in said) == bool(careless)


@pytest.mark.parametrize(
    ("tuned", "called", "bits"),
    [(64, 2**31, None), (64, 2**31 + 1, 31), (2**32, 2**32, None), (2**32, 2**33, 32)],
)
def test_an_array_past_a_32_bit_index_warns_unless_one_was_tuned(
    best, tmp_path, tuned, called, bits
):
    last = library_of(best, tmp_path, last_element(), {"n": 64})
    last._entry.rows[0].values["n"] = tuned
    never_read = DeviceArray(best, best.zeros(1)._span, (called,), np.dtype(np.uint8))
    doubts = last.explain(never_read).split("; ")[1:]
    assert [f"over 2^{bits} elements" in each for each in doubts] == [True] * bool(bits)


def last_element():
    text = "KERNEL last(GLOBAL const unsigned char* x, GLOBAL int* y, long n) { *y = x[n - 1]; }"
    op = kr.Op("last", source(text), args={"x": kr.In("uint8", "n"), "y": kr.Out("int32", 1)})
    op.reference()(lambda x: x[-1])

    @op.plan()
    def only(p, x, y, n):
        p.require(n > 0)
        p.launch("last", x, y, n, grid=1, block=1)

    return op


def test_a_real_call_past_2_to_the_31_warns_once(gpu, tmp_path):
    last = library_of(gpu, tmp_path, last_element(), {"n": 64})
    x = gpu.zeros(2**31 + 9, "uint8")
    with pytest.warns(RuntimeWarning, match="tune the op at such a size") as seen:
        assert [last(each).numpy()[0] for each in (x, x, x[1:])] == [0, 0, 0]
    assert len(seen) == 1
