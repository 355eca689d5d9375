"""`@op.candidate` functions are ranked, resumed and reported with the plans, and never ship."""

import json
import shlex
import shutil
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from tune.runs import command, copy_of_ops, edit

import kernelrig as kr
from kernelrig import tune
from kernelrig.ship import ship

pytestmark = pytest.mark.slow


def tuned(folder, device, *more):
    words = "--shape", "n=1000", "--device", device.id, "--results", folder / "runs.db"
    return command("tune", folder / "ops" / "functions.py", *words, *more)


@pytest.fixture(scope="module")
def folder(best, tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    copy_of_ops(folder)
    done = tuned(folder, best)
    assert done.status == 0, done.stderr
    (folder / "printed.txt").write_text(done.stdout)
    return folder


@pytest.fixture
def problem(folder):
    return tune.load_results(folder / "runs.db").problems[0]


def test_they_are_ranked_with_the_plans(problem):
    names = [each.plan for each in problem.candidates]
    assert names == ["theirs"] * 2 + ["repeating"] * 2 + ["sleepy", "doubles"]
    assert {each.config["PARTS"] for each in problem.candidates[:2]} == {1, 2}
    assert [each.to_json()["can_ship"] for each in problem.candidates] == [
        name == "repeating" for name in names
    ]


def test_the_best_of_each_is_audited_and_timed_well_however_far_behind(problem):
    for best in (problem.candidates[place] for place in (0, 2, 4)):
        assert best._is_audited, best
        assert best.finalist, best
        assert best.timing.cold, best
    assert [each.plan for each in problem.candidates if each.coverage] == ["repeating"]


def test_ship_takes_the_best_plan_and_says_what_that_loses(folder, problem, best, tmp_path):
    with pytest.warns(UserWarning, match=r"theirs PARTS=\d, is a Python function and cannot ship"):
        shipment = ship(folder / "runs.db", tmp_path / "ops.krig", max_loss=0.01)
    (served,), plan = shipment.served, problem.candidates[2]
    assert (str(served.candidate), shipment.variants) == (str(plan), 1)
    assert served.loss == pytest.approx(plan.time_us / problem.best.time_us - 1)
    assert f"takes {served.loss:.1%} longer" in shipment.warnings[0]
    x = np.arange(77, dtype=np.float32)
    assert (kr.load(tmp_path / "ops.krig").triple(best.array(x)).numpy() == 3 * x).all()


def test_the_table_says_what_would_ship(folder, problem):
    printed = " ".join((folder / "printed.txt").read_text().split())
    assert f"which cannot ship. The best plan is {problem.candidates[2]}" in printed


def test_the_reports_mark_them(folder, tmp_path):
    pytest.importorskip("plotly")
    for name in ("page.html", "rows.csv"):
        assert command("report", folder / "runs.db", "-o", tmp_path / name).status == 0
    assert ">cannot ship</span>" in (tmp_path / "page.html").read_text()
    assert "can_ship" in (tmp_path / "rows.csv").read_text()


def test_a_failure_comes_with_a_command_that_repeats_it(problem):
    done = command(*shlex.split(problem.candidates[-1].reproduce)[1:], "--json")
    assert done.status == 1
    assert [(each["plan"], each["status"]) for each in done.candidates] == [("doubles", "wrong")]


def test_the_file_names_the_feature_and_holds_no_python(folder):
    with closing(sqlite3.connect(folder / "runs.db")) as db:
        assert ("python functions",) in db.execute("SELECT name FROM features").fetchall()
    assert b"cloudpickle" not in (folder / "runs.db").read_bytes()


def test_only_an_edited_function_runs_again(folder, best, tmp_path):
    shutil.copy(folder / "runs.db", tmp_path)
    edit(copy_of_ops(tmp_path) / "functions.py", "x * 2", "x + x + x")
    done = tuned(tmp_path, best, "--json")
    found = {e["plan"]: (e["status"], e["cached"]) for e in done.candidates if not e["can_ship"]}
    assert found == {"theirs": ("ok", True), "sleepy": ("ok", True), "doubles": ("ok", False)}


def test_they_are_not_compiled_or_built(folder):
    op = kr.load_op(folder / "ops" / "functions.py")
    (entry,) = tune.compile_only(op, "sm_90", plan="sleepy")
    assert (entry.status, entry.detail) == ("skipped", "a Python function is not compiled")
    with pytest.raises(kr.ArgumentError, match="sleepy has no plan to build"):
        op.build("sleepy")


def scaling():
    args = {
        "x": kr.InOut("float32", "m", "n", strides="any"),
        "bias": kr.In("float32", "n", optional=True),
        "scale": kr.Scalar("float32", default=2),
        "total": kr.Out("float32", "m"),
    }
    op = kr.Op("scaling", args=args)

    @op.reference(rtol=1e-4, atol=1e-4)
    def expected(x, bias, scale):
        return x * scale + (0 if bias is None else bias), x.sum(1)

    return op


def test_an_op_may_have_only_functions_but_cannot_ship(best, tmp_path):
    op = scaling()

    @op.candidate()
    def updating(x, bias, scale):
        total = x.sum(1)
        x *= scale
        x += 0 if bias is None else bias
        return total

    @op.candidate()
    def returning(x, bias, scale):
        return {"total": x.sum(1), "x": x * scale + (0 if bias is None else bias)}

    shapes = [{"m": 30, "n": 50}, {"m": 3, "n": 5, "bias": "none"}]
    results = tune.tune(op, shapes, device=best, results=tmp_path / "runs.db")
    assert [p.tally for p in results.problems] == ["2 ok"] * 2, json.dumps(results.to_json())
    with pytest.raises(kr.ArgumentError, match=r"that can ship, which an @op\.candidate cannot"):
        ship(tmp_path / "runs.db", tmp_path / "ops.krig")


def test_assert_valid_names_one_that_hangs(best):
    op = scaling()
    op.candidate()(lambda x: time.sleep(1000))
    with pytest.raises(AssertionError, match="timeout: it did not finish in 1 s"):
        kr.testing.assert_valid(op, {"m": 3, "n": 5}, device=best, timeout=1)


TORCH_OP = """
import torch
import kernelrig as kr

op = kr.Op("gate", args={"x": kr.In("bfloat16", "n"), "y": kr.Out("bfloat16", "n")})
op.reference(on="torch")(lambda x: x.float() * x.float().sigmoid())


@op.candidate(on="torch")
def eager(x):
    return torch.nn.functional.silu(x)


@op.candidate(on="torch")
@torch.compile(backend="eager")
def compiled(x):
    return torch.nn.functional.silu(x)


@op.candidate(on="torch")
def lowers_the_precision(x):
    torch.set_float32_matmul_precision("medium")
    return torch.nn.functional.silu(x)
"""


def test_torch_functions_also_compiled_ones(best, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "gate.py").write_text(TORCH_OP)
    results = tune.tune(kr.load_op(tmp_path / "gate.py"), {"n": 1000}, device=best, timeout=120)
    found = {each.plan: (each.status, each.detail) for each in results.problems[0].candidates}
    assert found["eager"] == found["compiled"] == ("ok", "")
    assert "changes torch's float32 matmul precision" in found["lowers_the_precision"][1]
