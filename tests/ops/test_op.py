"""Describing an op, and calling one configuration of it."""

import numpy as np
import pytest
from portable import source

import kernelrig as kr

SOURCE = source("""
KERNEL scale(GLOBAL const T* x, GLOBAL T* y, float alpha, int m, int ld) {
    if (ID < m * H) y[ID] = alpha * x[ID / H * ld + ID % H];
}
""")


def make_op(plan, **tunables):
    m, ld = kr.symbols("m ld")
    args = {
        "x": kr.In("T", m, "H", strides=(ld, 1)),
        "alpha": kr.Scalar("float32", default=1.0),
        "y": kr.Out("T", m, "H"),
    }
    op = kr.Op("scale", SOURCE, args=args, static={"T": ["float32", "int32"], "H": int})
    op.plan(**tunables)(plan)
    return op


def through_scratch(p, x, y, alpha, m, ld, H, BLOCK):
    p.require(m <= 100, alpha != 13)
    early, late = p.scratch(y.dtype, m, H), p.scratch(y.dtype, m + 1, H)
    p.launch("scale", x, early, alpha, m, ld, grid=kr.cdiv(m * H, BLOCK), block=BLOCK)
    p.copy(y, early)
    p.fill(late, 7)
    p.copy(y[: kr.minimum(m, 1)], late[m:][: kr.minimum(m, 1)])


@pytest.fixture(scope="module")
def built():
    return make_op(through_scratch, BLOCK=[32, 64]).build(config={"BLOCK": 64})


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_it_binds_sizes_strides_statics_and_scalars(device, built, dtype):
    host = np.arange(80, dtype=dtype).reshape(10, 8)
    x = device.array(host)[:, :5]
    for alpha in (2, 3, 3):  # the repeat takes the cached way
        expected = alpha * host[:, :5]
        expected[0] = 7
        np.testing.assert_array_equal(built(x, alpha).numpy(), expected)
    out = device.zeros((10, 5), dtype)
    assert built(x=x, alpha=3, out=out) is out
    np.testing.assert_array_equal(out.numpy(), expected)
    assert built(x[:0]).shape == (0, 5)


def test_scratch_whose_lifetimes_do_not_meet_is_shared(best, built):
    x = best.zeros((64, 5))
    assert built.workspace_nbytes(x) == 65 * 20
    padding = -64 * 20 % best.info.base_alignment
    assert built.workspace_nbytes(x, shared=False) == 64 * 20 + padding + 65 * 20
    assert built(x, workspace=best.empty(65 * 20, "uint8")).numpy()[0, 0] == 7
    with pytest.raises(kr.ArgumentError, match="workspace must be 1300"):
        built(x, workspace=best.empty(1299, "uint8"))


def test_a_call_that_does_not_fit_is_refused(best, built):
    x = best.zeros((10, 5))
    built(x)
    for call, error, message in [
        (lambda: built(x.T), kr.ArgumentError, "'x' must have strides"),
        (lambda: built(x[0]), kr.ArgumentError, r"'x' must have shape \(m, H\), got"),
        (
            lambda: built(x, out=x[:9]),
            kr.ArgumentError,
            r"'y' must have shape \(m, H\) = \(10, 5\)",
        ),
        (lambda: built(x, out=best.zeros((10, 5), "int32")), kr.ArgumentError, "'y' is float32"),
        (lambda: built(best.zeros((10, 5), "int8")), kr.ArgumentError, "value of T 'int8'"),
        (lambda: built(x, alhpa=2), kr.ArgumentError, "did you mean 'alpha'"),
        (lambda: built(x, "2"), kr.ArgumentError, "'alpha' is float32, got str"),
        (lambda: built(x, 2, alpha=2), kr.ArgumentError, "given twice"),
        (lambda: built(x.numpy()), kr.ArgumentError, "host memory"),
        (built, kr.ArgumentError, "lacks x"),
        (lambda: built(x, 13), kr.NoVariantError, "needs alpha != 13"),
        (lambda: built(best.zeros((101, 5))), kr.NoVariantError, "needs m <= 100"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert built.supports(x)
    assert not built.supports(x, 13)


def branches(p, m):
    if m > 4:
        p.require(True)


def swaps(p, x, y, alpha, m, ld):
    p.launch("scale", x, y, m, alpha, ld, grid=1, block=1)


def writes_its_input(p, x):
    p.fill(x, 0)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (branches, "p.require"),
        (swaps, "parameter 'm' is int, got the float32 scalar 'alpha'"),
        (writes_its_input, "'x' is a kr.In"),
    ],
)
def test_a_fault_in_a_plan_is_reported_with_its_line(best, plan, message):
    line = plan.__code__.co_firstlineno + 1
    with pytest.raises(kr.OpError, match=rf"test_op\.py:{line}: .*{message}"):
        make_op(plan).build()(best.zeros((10, 5)))


def test_problems_are_completed_and_checked():
    op = make_op(through_scratch, BLOCK=[32])
    assert op.problem({"m": 3, "H": 5}).values == {
        "m": 3,
        "T": "float32",
        "H": 5,
        "alpha": 1,
        "ld": 5,
    }
    assert op.problem({"m": 3, "H": 5, "ld": 8}).shape == {"m": 3, "T": "float32", "H": 5, "ld": 8}
    for shape, message in [
        ({"M": 3, "H": 5}, "did you mean 'm'"),
        ({"H": 5}, "needs a value for m"),
        ({"m": -1, "H": 5}, "whole number"),
        ({"m": 1, "H": 5, "T": "float64"}, "did you mean 'float32'"),
    ]:
        with pytest.raises(kr.ArgumentError, match=message):
            op.problem(shape)
    with pytest.raises(kr.ArgumentError, match=r"'BLOK'.*did you mean 'BLOCK'"):
        make_op(lambda p, BLOK: None, BLOCK=[32])


def test_a_derived_size_is_solved_and_a_wide_value_filled(device):
    (n,) = kr.symbols("n")
    args = {"x": kr.In("float32", 2 * n + 16), "y": kr.Out("float64", n)}
    op = kr.Op("constant", args=args)
    op.plan()(lambda p, y: p.fill(y, 0.1))
    assert op.build()(device.zeros(38)).numpy().tolist() == [0.1] * 11
    with pytest.raises(kr.ArgumentError, match="'x' must have shape"):
        op.build()(device.zeros(39))


def test_symbols_structs_and_other_macros(gpu):
    text = """
    __constant__ float filter[8];
    struct Job { const float* x; int n; float scale; };
    KERNEL apply(Job job, float* y) { if (ID < job.n) y[ID] = job.scale * job.x[ID] * filter[1]; }
    KERNEL bump(float* y) { y[0] += STEP; }
    """
    args = {
        "x": kr.In("float32", "n"),
        "taps": kr.In("float32", 3),
        "scale": kr.Scalar("float32"),
        "y": kr.Out("float32", "n"),
    }
    op = kr.Op("apply", source(text), args=args)

    @op.plan(STEP=[1])
    def plan(p, x, taps, scale, y, n):
        p.copy(p.symbol("filter"), taps)
        p.launch("apply", p.struct("u8,i4,f4", f0=x[1:], f1=n - 1, f2=scale), y, grid=1, block=32)
        p.fill(y[-1:], 0)
        p.launch(p.kernel("bump", defines={"STEP": 100}), y, grid=1, block=1)

    call, x, taps = op.build(), gpu.array([1, 2, 3], "float32"), gpu.array([0, 5, 0], "float32")
    for _ in range(2):
        assert call(x, taps, 2.0).numpy().tolist() == [120, 30, 0]


Y = {"y": kr.Out("float32", "n")}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda op: op.reference(lambda n: n), r"@op.reference\(\) with its parentheses"),
        (lambda op: op.baseline("torch"), r"@op.baseline\(\) with .* keywords only"),
        (lambda op: op.inputs(lambda rng: {}), r"@op.inputs\(\) with its parentheses"),
        (lambda op: op.flops(lambda m: m), r"@op.flops\(\) with its parentheses"),
        (lambda op: op.nbytes(lambda m: m), r"@op.nbytes\(\) with its parentheses"),
        (lambda op: op.plan({"BLOCK": [64]}), "tunables are keywords"),
        (lambda op: op.plan("BLOCK < 99", BLOCK=[64]), "constraints are functions"),
        (lambda op: op.plan(archs="sm_90"), r"archs= takes a list: \['sm_90'\]"),
        (lambda op: op.build({"BLOCK": 64}), "tunables go in config="),
        (lambda op: [op.plan()(lambda p: None) for _ in "ab"], "two plans named"),
        (lambda _: kr.Op("a", ["a.cu", "a.cl"], args=Y), "one for each back end"),
        (lambda _: kr.Op("a", args=[Y["y"]]), "args= is a dict"),
        (lambda _: kr.Op("a", args={"y": kr.Out("n", "uint8")}), "comes before its sizes"),
        (lambda _: kr.Op("a", args={"y": kr.Out("T", "n")}), "one of static=, got 'T'"),
        (lambda _: kr.Out("float32", ("m", "n")), "one by one"),
    ],
)
def test_a_common_mistake_is_named(mistake, message):
    with pytest.raises(kr.ArgumentError, match=message):
        mistake(kr.Op("a", args=Y))


def test_a_notebook_may_define_a_plan_again(device):
    op = kr.Op("a", args={"y": kr.Out("float32", 1)})
    for value in (1, 2):
        exec(f"@op.plan()\ndef fill(p, y): p.fill(y, {value})", {"op": op})
    assert op.build()(out=device.zeros(1)).numpy().tolist() == [2]


def test_a_word_is_no_block_size(best):
    op = kr.Op("a", SOURCE, args={"y": kr.Out("float32", 1)})
    op.plan()(lambda p, y: p.launch("scale", y, grid=1, block="BLOCK"))
    with pytest.raises(kr.OpError, match="got 'BLOCK'"):
        op.build()(out=best.zeros(1))


def test_opencl_says_what_stands_for_a_symbol(device):
    if device.info.backend != "opencl":
        pytest.skip("this back end has symbols")
    op = kr.Op("a", SOURCE, args={"y": kr.Out("float32", 1)})
    op.plan()(lambda p, y: p.copy(y, p.symbol("taps")))
    with pytest.raises(kr.OpError, match="__constant pointer"):
        op.build()(out=device.zeros(1))


def test_a_kernel_is_no_op_file(tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void a() {}")
    with pytest.raises(kr.ArgumentError, match="is a kernel: give the Python file"):
        kr.load_op(tmp_path / "a.cu")
