"""A rerun that is cut short does not replace a better winner."""

import shutil

import pytest
import shipped

import kernelrig as kr

pytestmark = pytest.mark.slow

DELAYS = [0, *range(20_000, 20_008)]  # the first is far the fastest


def delayed():
    op = shipped._op("delayed", "n")

    @op.plan(DELAY=DELAYS)
    def spinning(p, x, y, factor, DELAY):
        shipped._careful(p, x, y, factor, DELAY)

    @op.plan()
    def other(p, x, y, factor):
        shipped._careful(p, x, y, factor, 30_000)

    return op


@pytest.fixture(scope="module")
def first_run(best, tmp_path_factory):
    results = tmp_path_factory.mktemp("reruns") / "runs.db"
    kr.tune.tune(delayed(), {"n": 4096}, device=best, config={"DELAY": 0}, results=results)
    return results


@pytest.fixture
def rerun(best, first_run, tmp_path):
    results = shutil.copy(first_run, tmp_path)

    def run(**how):
        kr.tune.tune(delayed(), {"n": 4096}, device=best, results=results, **how)
        return kr.tune.load_results(results).problems[0]

    return run


@pytest.mark.parametrize(
    "how",
    [
        {"max_candidates": 1},
        {"budget": 0.001},
        {"search": "random", "max_candidates": 2, "seed": 5},
    ],
    ids=str,
)
def test_the_stored_winner_takes_part(rerun, how):
    problem = rerun(**how)
    assert problem.best.config == {"DELAY": 0}
    assert len(problem.candidates) == 1 + how.get("max_candidates", len(problem.candidates) - 1)


@pytest.mark.parametrize("how", [{"plan": "other"}, {"config": {"DELAY": 20_001}}], ids=str)
def test_unless_it_was_ruled_out(rerun, how):
    assert [each.config.get("DELAY") != 0 for each in rerun(**how).candidates] == [True]
