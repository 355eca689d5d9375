"""Each fault is planted in a kernel, and must be caught and named."""

import re

import numpy as np
import pytest
from portable import source

import kernelrig as kr
from kernelrig.measure.validation import device_checks, patterns
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data
from kernelrig.measure.validation.validator import validate
from kernelrig.tune import check

FAULTS = [
    "none", "skip", "after", "before", "padding", "input", "input_after", "scratch_after",
    "zeroed", "not_a_number", "infinity", "tail", "zeros", "unsteady", "few",
]  # fmt: skip
DOUBLING = source(
    f"enum {{ {', '.join(FAULTS)} }};"
    """
KERNEL twice(GLOBAL T* x, GLOBAL T* y, GLOBAL T* scratch, GLOBAL int* runs, int m, int n, int ld,
             int fault) {
    if (ID >= m * n) return;
    const int at = ID / n * ld + ID % n, last = ID == m * n - 1;
    T value = 2 * x[ID];
    if (fault == zeroed) value += scratch[ID];
    if (fault == zeros || (fault == tail && ID >= m * n / 64 * 64)) value = 0;
    if (fault == few && ID % 100 == 7) value += 1000;
    if (fault == unsteady) value *= runs[0] == -1 ? 1.009f : 0.991f;
    if (fault == not_a_number && ID == 40) value = as_float(0x7fc00000u);
    if (fault == infinity && ID == 40) value = as_float(0x7f800000u);
    if (fault != skip || ID != 40) y[at] = value;
    if (fault == after && last) y[at + 3] = 1;
    if (fault == before && ID == 0) y[-2] = 1;
    if (fault == padding && ID == 2 * n - 1) y[at + 2] = 1;
    if (fault == input && ID == 40) x[ID] = -x[ID];  // which a second run would undo
    if (fault == input_after && last) x[ID + 1] = 1;
    if (fault == scratch_after && last) scratch[ID + 1] = x[ID + 1];
}
"""
)
SHAPE = {"m": 9, "n": 33, "ld": 40}


def doubling(inputs=None, **tolerance):
    m, n, ld = kr.symbols("m n ld")
    args = {"x": kr.In("T", m, n), "y": kr.Out("T", m, n, strides=(ld, 1))}
    op = kr.Op("twice", DOUBLING, args=args, static={"T": ["float32", "int32"]})

    @op.plan(FAULT=FAULTS)
    def plan(p, x, y, m, n, ld, FAULT):
        scratch, runs = p.scratch(x.dtype, m * n, name="tmp"), p.scratch("int32", 1)
        fault = FAULTS.index(FAULT)
        p.launch("twice", x, y, scratch, runs, m, n, ld, fault, grid=kr.cdiv(m * n, 64), block=64)

    op.reference(**tolerance)(lambda x: 2 * x)
    if inputs:
        op.inputs()(inputs)
    return op


def judge(device, op, shape, *configs, data=None):
    """The verdict on each configuration, one after another on the same buffers."""
    values = op.problem(shape).values
    fixture = Fixture(device, op._criteria, values, data or Data())
    statics = tuple(op._interface.statics_in(values).items())
    executables = (op.build(config=config)._executable(device, statics)[0] for config in configs)
    return [validate(fixture, executable) for executable in executables]


def planted(device, op, fault, **shape):
    right, wrong = judge(device, op, SHAPE | shape, {"FAULT": "none"}, {"FAULT": fault})
    assert right.status == "ok", right.detail
    return wrong


@pytest.mark.parametrize(
    ("fault", "status", "detail"),
    [
        ("skip", "wrong", r"y\[1, 7\]: got nothing, expected .*; 1 of 297 were never written"),
        ("after", "out_of_bounds", "y: 4 bytes written, from 9 to 12 bytes after its end"),
        ("before", "out_of_bounds", "y: 4 bytes written, from 5 to 8 bytes before its start"),
        ("padding", "out_of_bounds", r"y: 1 elements .* padding .* first 2 after y\[1, 32\]"),
        ("input", "wrong", r"the input x\[1, 7\] was changed: got .*, expected .*; 1 of 297"),
        ("input_after", "out_of_bounds", "x: 4 bytes written, from 1 to 4 bytes after its end"),
        ("scratch_after", "out_of_bounds", "scratch 'tmp': 4 bytes written"),
        ("zeroed", "wrong", "it is right only if scratch starts as zeros"),
        ("tail", "wrong", r"y\[7, 25\]: got 0, expected .*; 41 of 297 differ"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_planted_fault_is_caught(device, dtype, fault, status, detail):
    verdict = planted(device, doubling(), fault, T=dtype)
    assert verdict.status == status
    assert re.match(detail, verdict.detail), verdict.detail


@pytest.mark.parametrize(("fault", "place"), [("tail", "y[7, 25]"), ("input", "x[1, 7]")])
def test_a_huge_buffer_is_checked_in_chunks(best, monkeypatch, fault, place):
    whole = planted(best, doubling(), fault).detail
    monkeypatch.setattr(device_checks, "_CHUNK", 32)
    assert place in whole
    assert planted(best, doubling(), fault).detail == whole


def test_an_unwritten_integer_is_caught_even_where_the_poison_is_right(device):
    op = doubling()
    op.reference()(lambda x: np.where(np.arange(297).reshape(9, 33) == 40, -1, 2 * x))
    (verdict,) = judge(device, op, SHAPE | {"T": "int32"}, {"FAULT": "skip"})
    assert "never written" in verdict.detail


@pytest.mark.parametrize(("fault", "shown"), [("not_a_number", "nan"), ("infinity", "inf")])
def test_nan_and_infinity_are_never_among_the_allowed_mismatches(device, fault, shown):
    detail = planted(device, doubling(mismatches=5), fault).detail
    assert re.match(rf"y\[1, 7\]: got {shown}, .* are NaN or infinite", detail)


def test_zeros_do_not_pass_for_small_values(device):
    def tiny(rng):
        x = 1e-20 * rng.standard_normal((9, 33))
        return {"x": np.where(np.arange(33) == 0, 1e-10, x)}

    assert "297 of 297 differ" in planted(device, doubling(tiny), "zeros").detail


def test_runs_that_each_pass_may_still_disagree(device):
    detail = planted(device, doubling(rtol=0.01, atol=0), "unsteady").detail
    assert re.search("in one run and .* in another.*differ between two runs", detail)


@pytest.mark.parametrize(("allowed", "status"), [(2, "wrong"), (3, "ok"), (0.02, "ok")])
def test_some_mismatches_may_be_allowed(best, allowed, status):
    assert planted(best, doubling(mismatches=allowed), "few").status == status


@pytest.mark.parametrize("pattern", patterns.NAMES)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_right_kernel_passes_on_every_pattern(best, pattern, dtype):
    shape, data = SHAPE | {"T": dtype}, Data(pattern)
    assert judge(best, doubling(), shape, {"FAULT": "none"}, data=data)[0].status == "ok"


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int64", "bfloat16", "float8_e4m3fn", "complex64"]
)
def test_patterns_are_seeded_and_of_the_type(dtype):
    for name in patterns.NAMES:
        a, b, c = (
            patterns.generate(name, np.random.default_rng(seed), 200, np.dtype(dtype))
            for seed in (1, 1, 2)
        )
        assert (a.dtype, a.shape, a.tobytes()) == (dtype, (200,), b.tobytes())
        assert (a.tobytes() == c.tobytes()) == (name in ("serial", "zeros"))


@pytest.mark.parametrize("strides", [(4096, 1), (1, 1024), (4104, 1)])
def test_a_long_pattern_repeats_out_of_step_with_its_rows_as_the_reference_sees(device, strides):
    x, y = kr.In("float16", 1024, 4096, strides="any"), kr.Out("float16", 1024, 4096)
    op = kr.Op("same", args={"x": x, "y": y})
    op.reference()(lambda x: x)
    values = op.problem({"x.stride0": strides[0], "x.stride1": strides[1]}).values
    fixture = Fixture(device, op._criteria, values, Data(narrowed=True))
    rows = fixture.input("x").numpy()
    assert np.array_equal(rows, fixture.expected_on_host("y"))
    assert len({row.tobytes() for row in rows}) == 1024
    assert 0.49 < abs(rows).max() < 0.51


@pytest.mark.parametrize(
    "dtype", ["bool", "int64", "float16", "float8_e5m2", "float64", "complex64"]
)
def test_every_type_is_compared(best, dtype):
    op = kr.Op("copy", args={"x": kr.In(dtype, "n"), "y": kr.InOut(dtype, "n")})
    op.plan(SHORT=[0, 1])(lambda p, x, y, n, SHORT: p.copy(y[: n - SHORT], x[: n - SHORT]))
    op.inputs()(lambda n: {"x": np.ones(n), "y": "zeros"})
    op.reference()(lambda x: x)
    right, wrong = judge(best, op, {"n": 100}, {"SHORT": 0}, {"SHORT": 1})
    assert (right.status, wrong.detail[:6]) == ("ok", "y[99]:")


def test_an_output_that_is_added_to_is_named_as_such(best):
    text = "KERNEL count(GLOBAL int* y) { y[ID] += ID; }"
    op = kr.Op("count", source(text), args={"y": kr.Out("int32", 64)})
    op.plan()(lambda p, y: p.launch("count", y, grid=1, block=64))
    op.reference()(lambda: np.arange(64))
    assert judge(best, op, {}, {})[0].detail.endswith("read before it is written, p.fill it")


def test_a_reference_with_nan_proves_nothing(best):
    op = doubling()
    op.reference()(lambda x: np.where(x < 0, np.nan, x))
    with pytest.raises(kr.OpError, match="reference gives NaN in 'y'"):
        judge(best, op, SHAPE)


SUMS = source("""
KERNEL total(GLOBAL const float* x, GLOBAL float* y, int n) {
    float sum = 0;
    for (int i = 0; i < n; ++i) sum += x[i];
    y[0] = sum;
}
#define WIDEN(v) as_float((unsigned)(v) << 16)
KERNEL product(GLOBAL const void* left, GLOBAL const void* right, GLOBAL void* out, int k, int ld) {
    GLOBAL const unsigned short *a = (GLOBAL const unsigned short*)left + ID / 16 * ld;
    GLOBAL const unsigned short *b = (GLOBAL const unsigned short*)right + ID % 16;
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += WIDEN(a[i]) * WIDEN(b[16 * i]);
    ((GLOBAL unsigned short*)out)[ID] = (as_uint(sum) + 0x8000) >> 16;
}
""")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "dropped"), [(1000, 1), (4_000_000, 100_000)])
def test_a_long_float32_sum_passes_but_not_without_its_tail(device, n, dropped, seed):
    op = kr.Op("total", SUMS, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", 1)})
    op.plan(DROP=[0])(lambda p, x, y, n, DROP: p.launch("total", x, y, n - DROP, grid=1, block=1))
    op.reference()(lambda x: x.sum(dtype="float64"))
    verdicts = judge(device, op, {"n": n}, {"DROP": 0}, {"DROP": dropped}, data=Data(seed=seed))
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]


@pytest.mark.parametrize(("k", "dropped"), [(1024, 1), (65536, 64)])
def test_a_bfloat16_product_with_large_k_passes_but_not_without_its_tail(device, k, dropped):
    args = {
        "a": kr.In("bfloat16", 16, "k"),
        "b": kr.In("bfloat16", "k", 16),
        "c": kr.Out("bfloat16", 16, 16),
    }
    op = kr.Op("product", SUMS, args=args)

    @op.plan(DROP=[0])
    def plan(p, a, b, c, k, DROP):
        p.launch("product", a, b, c, k - DROP, k, grid=4, block=64)

    op.reference()(lambda a, b: a.astype("float64") @ b.astype("float64"))
    verdicts = judge(device, op, {"k": k}, {"DROP": 0}, {"DROP": dropped})
    assert [verdict.status for verdict in verdicts] == ["ok", "wrong"]


def test_a_plan_may_be_the_reference(best):
    op = doubling()
    del op._criteria.references["numpy"]

    @op.reference(on="plan")
    def trusted(p, x, y, m, n, ld):
        p.launch("twice", x, y, None, None, m, n, ld, 0, grid=m * n, block=1)

    (problem,) = check(op, SHAPE, device=best).problems
    assert {c.config["FAULT"] for c in problem.candidates if c.status == "ok"} == {"none"}


def test_torch_may_be_the_reference(device):
    pytest.importorskip("torch")
    op = doubling()
    del op._criteria.references["numpy"]
    op.reference(on="torch")(lambda x: x.double().mul_(2))
    assert planted(device, op, "tail").status == "wrong"


def test_guard_pages_catch_stray_reads_at_either_end(cuda):
    text = "KERNEL k(const float* x, float* y, int at) { y[0] = x[at] == 123.f ? 1 : x[0]; }"
    op = kr.Op("peek", source(text), args={"x": kr.In("float32", 1001), "y": kr.Out("float32", 1)})
    op.plan(AT=[-1, 1000, 1001])(lambda p, x, y, AT: p.launch("k", x, y, AT, grid=1, block=1))
    op.reference()(lambda x: x[:1])
    kr.testing.assert_valid(op, {}, device=cuda)
    (problem,) = check(op, {}, device=cuda, guard_pages=True).problems
    assert {c.config["AT"]: (c.status, c.detail) for c in problem.candidates} == {
        -1: ("out_of_bounds", "it touched the guard page at the start of a buffer"),
        1000: ("ok", ""),
        1001: ("out_of_bounds", "it touched the guard page at the end of a buffer"),
    }


@pytest.mark.parametrize(("step", "status"), [(1e-5, "wrong"), (0.0, "ok"), (5e-8, "ok")])
def test_a_skipped_update_does_not_pass_for_a_small_one(device, step, status):
    text = "KERNEL add(GLOBAL float* x, float step, int n) { if (ID < n) x[ID] += step; }"
    args = {"x": kr.InOut("float32", "n"), "step": kr.Scalar("float32")}
    op = kr.Op("add", source(text), args=args)
    op.reference()(lambda x, step: x.astype("float64") + step)

    @op.plan(SKIP=[0, 1])
    def plan(p, x, step, n, SKIP):
        p.launch("add", x, step, 0 if SKIP else n, grid=kr.cdiv(n, 64), block=64)

    done, skipped = judge(device, op, {"n": 1000, "step": step}, {"SKIP": 0}, {"SKIP": 1})
    assert (done.status, skipped.status) == ("ok", status)
    assert ("x was left as it was" in skipped.detail) == (status == "wrong")


@pytest.mark.parametrize(("given", "is_advised"), [({}, True), ({"at": [0, 9]}, False)])
def test_a_reference_that_indexes_by_drawn_integers_names_the_cure(best, given, is_advised):
    args = {"x": kr.In("float32", 4), "at": kr.In("int32", 2), "y": kr.Out("float32", 2)}
    op = kr.Op("gather", args=args)
    op.inputs()(lambda: given)
    op.reference()(lambda x, at: x[at])
    with pytest.raises(kr.OpError, match="IndexError") as raised:
        Fixture(best, op._criteria, {}, Data())
    assert (". at got arbitrary integers: give indices with" in str(raised.value)) == is_advised
