import pytest
from tune.runs import OPS

import kernelrig as kr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: kr.tune.tune("triple.py", {"n": 5}), "kr.load_op"),
        (lambda op: kr.tune.tune(op, 5), "a shape is a dict"),
        (lambda op: kr.tune.tune(op, []), "at least one shape"),
        (lambda op: kr.tune.check(op, {"n": 5}, config={"BLOCK": [32, 64]}), "one number"),
    ],
)
def test_a_mistaken_call_is_explained(call, message):
    with pytest.raises(kr.ArgumentError, match=message):
        call(kr.load_op(OPS / "triple.py"))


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
