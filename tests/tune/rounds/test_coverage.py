"""Probes are affordable, obey their deadline, are announced, and are never run twice."""

import logging
import time

import pytest
import shipped
from portable import source

import kernelrig as kr
from kernelrig.tune.rounds.probe_costs import ProbeCosts

pytestmark = pytest.mark.slow


def test_a_probe_is_affordable_if_it_would_be_so_for_a_quadratic_op():
    costs = ProbeCosts(["m", "n"], {"m": 10, "n": 100}, 1e-4)
    problems = [{"m": 1, "n": 7000}, {"m": 20, "n": 7000}, {"m": 10, "n": 100_000}]
    assert [*map(costs.is_affordable, problems)] == [True, False, False]
    costs.add(problems[0] | {"m": 10}, 2e-4)
    assert [*map(costs.is_affordable, problems)] == [True, True, True]
    assert ProbeCosts(["n"], {"n": 100}, 60).is_affordable({"n": 200})


def with_reference(seconds, log, op=None):
    """Its reference takes `seconds(n)`, and writes each n to `log`."""
    op = op or shipped.capped(1 << 30)

    @op.reference()
    def slowly(x, factor, n):
        with log.open("a") as file:
            print(n, file=file)
        time.sleep(seconds(n))
        return factor * x

    return op


def sizes_in(log):
    return [int(word) for word in log.read_text().split()]


def test_a_quadratic_op_gets_small_probes_and_serves_other_sizes(best, tmp_path):
    op = with_reference(lambda n: 1e-7 * n * n, tmp_path / "log")
    (problem,) = kr.tune.tune(op, {"n": 256}, device=best, results=tmp_path / "runs.db").problems
    assert problem.best.coverage.failed == {}
    assert 256 < max(sizes_in(tmp_path / "log")) < 2000


def test_a_reference_that_misses_its_deadline_gets_smaller_probes(best, tmp_path):
    op = with_reference(lambda n: 600 * (n > 70_000), tmp_path / "log")
    how = {"device": best, "results": tmp_path / "runs.db", "timeout": 2}
    assert kr.tune.tune(op, {"n": 256}, **how).problems[0].best.coverage.failed == {}
    assert sum(n > 70_000 for n in sizes_in(tmp_path / "log")) <= 2


def test_the_same_probe_of_the_same_binary_runs_once_and_is_announced(best, tmp_path, caplog):
    op, shapes = shipped.capped(1 << 30), [{"n": 100}, {"n": 200}]
    with caplog.at_level(logging.INFO, "kernelrig.tune"):
        kr.tune.tune(op, shapes, device=best, results=tmp_path / "runs.db")
    sizes = [record.detail for record in caplog.records if record.detail.startswith("sizes")]
    assert "sizes at n=1" in sizes
    assert len(sizes) == len(set(sizes))


def test_a_winner_and_its_fallback_share_the_reference_of_a_probe(best, tmp_path, caplog):
    op = with_reference(lambda n: 0, tmp_path / "log", shipped.forgetful())
    with caplog.at_level(logging.INFO, "kernelrig.tune"):
        kr.tune.tune(op, {"n": 256}, device=best, results=tmp_path / "runs.db")
    assert [record.detail for record in caplog.records].count("sizes at n=1") == 2
    assert sizes_in(tmp_path / "log").count(1) == 1


SLOW_AT_3 = source("""
KERNEL k(GLOBAL float* y, int n, long laps) {
    unsigned odd = 2 * n + 1;
    for (long i = 0; i < (n == 3) * laps; ++i) odd = odd * odd + 2;
    y[ID] = odd != (unsigned)n << 31;
}
""")


def test_a_probe_that_timed_out_is_tried_again_under_a_longer_timeout(best, tmp_path):
    op = kr.Op("ones", SLOW_AT_3, args={"y": kr.Out("float32", "n")})
    op.reference()(lambda n: [1] * n)
    laps = 10**9 if best.info.kind == "cpu" else 2 * 10**8  # about a second
    op.plan()(lambda p, y, n: p.launch("k", y, n, laps, grid=n, block=1))

    def tune(timeout):
        kr.tune.tune(op, {"n": 8}, device=best, timeout=timeout, results=tmp_path / "runs.db")
        return kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").files[0]).ones

    with pytest.raises(kr.NoVariantError, match=r"at n=3, it did not finish in 1\.5 s"):
        tune(1.5)(out=best.zeros(9))
    assert tune(120).supports(out=best.zeros(9))
