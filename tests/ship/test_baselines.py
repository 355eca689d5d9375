"""What `ship` says and records where the op's baseline beat a winner."""

import json
import shutil

import pytest
import shipped
from msgspec.structs import replace
from tune.runs import command

import kernelrig as kr
from kernelrig.tune.storage.store import Store


@pytest.fixture(scope="module")
def results(best, tmp_path_factory):
    """The baseline of `scale` wins the tall problem, and comes within 2% of winning the square."""
    path = shutil.copy(shipped.results(best), tmp_path_factory.mktemp("baselines"))
    with Store(path, writable=True) as store:
        for problem in (each for each in store.records() if each.op == "scale"):
            time_us = problem.best.time_us * {"tall": 0.74, "square": 0.99}[problem.best.plan]
            store.record(replace(problem, baseline=replace(problem.best.timing, time_us=time_us)))
    return path


def test_the_table_says_where_a_winner_is_slower(results, tmp_path):
    lines = command("ship", results, "-o", tmp_path / "ops.krig").stdout.splitlines()
    assert [line.split()[1] for line in lines if "slower: 0.74x" in line] == ["m=1024,n=16"]
    assert ["slower" in line for line in lines if "0.99x" in line] == [False]
    assert lines[-1].startswith(
        "scale is slower than its baseline on 1 of 2 problem(s), at worst 0.74x at m=1024,n=16."
    )


def test_so_does_the_json(results, tmp_path):
    document = json.loads(command("ship", results, "-o", tmp_path / "ops.krig", "--json").stdout)
    assert [(p["speedup"], p["loses_to_baseline"]) for p in document["problems"]] == [
        (None, False),
        (pytest.approx(0.99), False),
        (pytest.approx(0.74), True),
    ]


def test_the_bundle_has_the_lead_of_the_baseline_over_winners_and_fallbacks(
    best, results, tmp_path
):
    (path,) = kr.ship.ship(results, tmp_path / "ops.krig").files
    scale = kr.inspect(path)["ops"][1]
    leads = {
        scale["variants"][row["variant"]]["plan"]: row.get("baseline_speedup")
        for row in scale["table"]
    }
    assert leads.pop("general") > 2
    assert leads == {"square": None, "tall": pytest.approx(1 / 0.74)}
    op = kr.load(path).scale
    op.otherwise = lambda x: "passed on"
    assert op(best.zeros((1000, 16))) == "passed on"
    assert op(best.zeros((128, 128))).shape == (128, 128)
