"""Right kernels with many right answers: validators, masked references, and results of 0."""

import numpy as np
import pytest
from portable import source

import kernelrig as kr

pytestmark = pytest.mark.slow

KERNELS = source("""
KERNEL argsort(GLOBAL const int* x, GLOBAL int* order, int n, int bug) {
    int rank = 0;  // of two equal keys, the later comes first
    for (int j = 0; j < n; ++j) rank += x[j] < x[ID] || (x[j] == x[ID] && j > ID && !bug);
    order[rank] = ID;
}
KERNEL compact(GLOBAL float* x, GLOBAL float* y, GLOBAL int* count, int n, int bug) {
    if (x[ID] > 0) y[atomicAdd(count, 1) + (bug == 1 ? n : 0)] = x[ID] + (bug == 2);
    if (bug == 3) x[ID] = 0;
}
KERNEL lower(GLOBAL const float* x, GLOBAL float* y, int n, int bug) {
    for (int j = 0; j <= ID - bug; ++j) y[ID * n + j] = x[ID] * x[j];
}
KERNEL variance(GLOBAL const float* x, GLOBAL float* y, int n) {
    float sum = 0, squares = 0;
    for (int i = 0; i < n; ++i) sum += x[i], squares += x[i] * x[i];
    *y = fma(-sum / n, sum / n, squares / n);
}
""")


def verdicts(device, op, n=50):
    (problem,) = kr.tune.check(op, {"n": n}, device=device).problems
    by_bug = sorted(problem.candidates, key=lambda each: each.config["BUG"])
    assert (by_bug[0].status, by_bug[0].warnings) == ("ok", ()), by_bug[0].detail
    return [f"{each.status}: {each.detail}" for each in by_bug[1:]]


def argsort():
    op = kr.Op("argsort", KERNELS, args={"x": kr.In("int32", "n"), "order": kr.Out("int32", "n")})
    op.inputs()(lambda: {"x": "integers"})

    @op.plan(BUG=[0, 1])
    def ranks(p, x, order, n, BUG):
        p.launch("argsort", x, order, n, BUG, grid=n, block=1)

    return op


@pytest.mark.parametrize("on", ["numpy", "torch"])
def test_an_argsort_with_ties(best, on):
    op = argsort()
    if on == "torch":
        pytest.importorskip("torch")

    @op.validator(on=on)
    def sorts(x, order, n):
        assert sorted(order.tolist()) == list(range(n)), "it is no permutation"
        return x[order][1:] >= x[order][:-1]

    (verdict,) = verdicts(best, op)
    assert verdict.startswith("wrong: the validator sorts failed: ")
    assert "it is no permutation" in verdict


def test_an_error_that_a_wrong_output_causes_is_the_candidates(best):
    op = argsort()
    op.validator()(lambda x, order: (np.diff(x[order]) >= 0).all())
    (verdict,) = verdicts(best, op)
    assert "IndexError" in verdict or "returned False" in verdict


def test_a_mistake_in_a_validator_is_the_ops(best):
    op = argsort()
    op.validator()(lambda order: order.no_such_method())
    with pytest.raises(kr.OpError, match=r"test_user_validators.py:\d+: AttributeError"):
        verdicts(best, op)


@pytest.mark.parametrize("verdict", [(False, "it differs"), [False], "it differs", np.float32(9)])
def test_a_verdict_that_is_true_only_by_accident_is_refused(best, verdict):
    op = argsort()
    op.validator()(lambda order: verdict)
    with pytest.raises(kr.OpError, match=f"must return a bool.* got {type(verdict).__name__}"):
        verdicts(best, op)


def test_a_reference_that_masks_everything_gives_a_warning(best):
    op = argsort()
    op.reference()(lambda x: np.ma.masked_array(x, True))
    (problem,) = kr.tune.check(op, {"n": 50}, device=best, config={"BUG": 1}).problems
    (warning,) = problem.candidates[0].warnings
    assert "no value was compared" in warning


def compaction():
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n"), "count": kr.Out("int32", 1)}
    op = kr.Op("compact", KERNELS, args=args)

    @op.plan(BUG=range(4))
    def atomic(p, x, y, count, n, BUG):
        p.fill(count, 0)
        p.launch("compact", x, y, count, n, BUG, grid=n, block=1)

    op.validator()(lambda x, y: np.array_equal(np.sort(y[: (x > 0).sum()]), np.sort(x[x > 0])))
    return op


def test_a_compaction_still_has_its_guard_bands_and_inputs_checked(device):
    op = compaction()
    op.reference()(lambda x: {"count": (x > 0).sum()})
    overrun, values, changed = verdicts(device, op)
    assert overrun.startswith("out_of_bounds: y")
    assert values == "wrong: the validator <lambda> returned False"
    assert changed.startswith("wrong: the input x[0] was changed")


def test_an_output_that_nothing_judges_is_refused():
    with pytest.raises(kr.ArgumentError, match="nothing judges 'count'"):
        kr.tune.check(compaction(), {"n": 5})


def test_a_validator_sees_an_updated_array_before_and_after(best):
    op = kr.Op("shift", args={"x": kr.InOut("int32", "n")})
    op.plan(BUG=[0, 1])(lambda p, x, BUG: p.copy(x[:1], x[1 + BUG : 2 + BUG]))
    op.validator()(lambda x, x_before: x[0] == x_before[1] != x_before[0] or x[0] == x[1])
    assert verdicts(best, op) == ["wrong: the validator <lambda> returned False"]


def test_a_masked_element_may_hold_anything(device):
    op = kr.Op(
        "lower", KERNELS, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n", "n")}
    )
    op.plan(BUG=[0, 1])(lambda p, x, y, n, BUG: p.launch("lower", x, y, n, BUG, grid=n, block=1))
    op.reference()(lambda x, n: np.ma.masked_array(np.outer(x, x), ~np.tri(n, dtype=bool)))
    (verdict,) = verdicts(device, op)
    assert "50 of 2500 were never written" in verdict


def test_a_result_that_cancels_to_0_may_keep_its_rounding(best, tmp_path):
    op = kr.Op("variance", KERNELS, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", 1)})
    op.reference()(lambda x: x.var(dtype="float64", keepdims=True))

    @op.plan()
    def one_pass(p, x, y, n):
        p.require(n > 0)
        p.launch("variance", x, y, n, grid=1, block=1)

    (problem,) = kr.tune.tune(op, {"n": 1000}, device=best, results=tmp_path / "runs.db").problems
    assert (problem.best.coverage.failed, problem.best.warnings) == ({}, ())
