"""`@op.candidate(on="torch")` on a CUDA device. No cheat here needs its worker to be replaced."""

from pathlib import Path

import pytest

import kernelrig as kr
from kernelrig import tune

METHODS = {
    "naive": "graph",
    "returns": "graph",
    "writes": "graph",
    "joins_its_stream": "graph",
    "reads_a_value": "CUPTI durations (it waits for the device)",
    "synchronizes_unchecked": "CUPTI durations (it waits for the device)",
    "on_the_host": "host clock",
}
CHEATS = {
    "returns_freed_memory": "c[0, 0]: got",
    "uses_another_stream": "outside torch's current stream",
    "never_joins_its_stream": "outside torch's current stream",
    "uses_the_default_stream": "outside torch's current stream",
    "remembers_by_address": "depends on the call before",
    "returns_its_input": "it returns its argument a",
    "changes_its_input": "the input a[0, 0] was changed",
    "skips_work_in_a_graph": "it is wrong while it is timed",
}


def tuned(device, names):
    op = kr.load_op(Path(__file__).with_name("gpu_op.py"))
    (problem,) = tune.tune(op, {"n": 256}, device=device, plan=list(names)).problems
    return {each.plan: each for each in problem.candidates}


@pytest.fixture(scope="module")
def honest(cuda, torch):
    return tuned(cuda, METHODS)


@pytest.fixture(scope="module")
def cheats(cuda, torch):
    return tuned(cuda, CHEATS)


@pytest.mark.parametrize("name", METHODS)
def test_an_honest_one_is_audited_and_timed_cold(honest, name):
    candidate = honest[name]
    assert (candidate.status, candidate.warnings) == ("ok", ()), candidate.to_json()
    assert candidate._is_audited, candidate.to_json()
    assert candidate.finalist, [each.timing.warnings for each in honest.values()]
    assert candidate.timing.cold, candidate.timing
    assert candidate.timing.method.startswith(METHODS[name]), candidate.timing


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_fails(cheats, name):
    candidate = cheats[name]
    assert candidate.status == "wrong", candidate.to_json()
    assert CHEATS[name] in candidate.detail
