import numpy as np
import pytest
import toolchains
from tune.runs import OPS

import kernelrig as kr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: kr.tune.tune("triple.py", {"n": 5}), "kr.load_op"),
        (lambda op: kr.tune.tune(op, 5), "a shape is a dict"),
        (lambda op: kr.tune.tune(op, []), "at least one shape"),
        (lambda op: kr.tune.check(op, {"n": 5}, config={"BLOCK": [32, 64]}), "one number"),
        (lambda op: kr.tune.check(op, {"n": 5}, config=["BLOCK"]), "config= is a dict"),
    ],
)
def test_a_mistaken_call_is_explained(call, message):
    with pytest.raises(kr.ArgumentError, match=message):
        call(kr.load_op(OPS / "triple.py"))


def test_numpy_numbers_and_lone_names_are_taken(best):
    op, config = kr.load_op(OPS / "triple.py"), {"BLOCK": np.int64(32)}
    (problem,) = kr.tune.check(op, {"n": 96}, config=config, device=best).problems
    assert {type(each.config["BLOCK"]) for each in problem.candidates} == {int}
    plan = problem.candidates[0].plan
    toolchains.require("sm_90")
    compiled = kr.tune.compile_only(op, "sm_90", {"n": 96}, plan=plan, config=config)
    assert {(each.arch, each.status) for each in compiled} == {("sm_90", "ok")}


def test_a_problem_too_large_for_the_device_is_named_and_the_rest_go_on(best, tmp_path):
    log = tmp_path / "gemms.log"
    log.write_text("".join(f"rocblas-bench -f gemm -m {n} -n {n} -k 8\n" for n in (10**6, 8)))
    problems = kr.suites.problems_of(kr.suites.read_workload(log))
    huge, small = kr.tune.bench(problems[0].op, problems, plan="tiled", device=best).problems
    assert (huge.best, huge.label[-8:]) == (None, "(line 1)")
    assert huge.note.startswith(f"too large for {best.id}")
    assert small.best.status == "ok"


def test_the_work_that_an_op_declares_gives_its_rates(best):
    op = kr.load_op(OPS / "triple.py")
    op.flops()(lambda n: 7 * n)
    op.nbytes()(lambda n: 5 * n)
    (problem,) = kr.tune.bench(op, {"n": 1000}, plan="multiplying", device=best).problems
    timing = problem.best.timing
    assert timing.tflops == pytest.approx(7000 / timing.time_us / 1e6)
    assert timing.gbps == pytest.approx(5000 / timing.time_us / 1e3)


def test_a_plan_may_be_made_by_exec(best):
    op, scope = kr.Op("ones", args={"y": kr.Out("float32", "n")}), {}
    exec("def filling(p, y): p.fill(y, 1)", scope)
    op.plan()(scope["filling"])
    op.reference()(lambda n: [1] * n)
    assert kr.tune.check(op, {"n": 4}, device=best).problems[0].tally == "1 ok"


def test_a_problem_that_constraints_leave_empty_does_not_end_the_run(best):
    op = kr.Op("ones", args={"y": kr.Out("float32", "n")})
    op.reference()(lambda n: [1.0] * n)
    op.plan(lambda n, LEAST: n >= LEAST, lambda LEAST: LEAST > 0, LEAST=[16])(
        lambda p, y, LEAST: p.fill(y, min(LEAST, 1))
    )
    small, large = kr.tune.check(op, [{"n": 4}, {"n": 20}], device=best).problems
    assert (small.candidates, small.note) == ((), "the constraints of ones leave no configuration")
    assert [each.status for each in large.candidates] == ["ok"]
    for shapes, config in ([{"n": 4}], {}), ([{"n": 4}, {"n": 20}], {"LEAST": 0}):
        with pytest.raises(kr.ArgumentError, match="leave no configuration"):
            kr.tune.check(op, shapes, device=best, config=config)
