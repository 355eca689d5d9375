"""A kernel or a driver changes between runs. What is older ships only with a warning."""

import shutil
import warnings

import numpy as np
import pytest
from msgspec.structs import replace
from portable import DIALECT, source
from tune.runs import command

import kernelrig as kr
from kernelrig.tune.storage.store import Store

KERNEL = "KERNEL k(GLOBAL const float* x, GLOBAL float* y, int n) { if (ID < n) y[ID] = %s; }"
# No test data gets near the limit, so both versions pass.
UNFIXED, FIXED = KERNEL % "x[ID]", KERNEL % "fmin(x[ID], 1e30f)"

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*tuned with an older")]


def limited(code, *, named_in_plan=False):
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("limited", None if named_in_plan else code, args=args)
    op.reference()(lambda x: x.clip(max=1e30))

    @op.plan(BLOCK=[32, 64])
    def only(p, x, y, n, BLOCK):
        p.launch(p.kernel("k", source=code), x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)

    return op


def tune(device, op, n, results, block=32):
    kr.tune.tune(op, {"n": n}, device=device, config={"BLOCK": block}, results=results)
    return results


@pytest.fixture(scope="module")
def edited(best, tmp_path_factory):
    results = tmp_path_factory.mktemp("edited") / "runs.db"
    tune(best, limited(source(UNFIXED)), 1000, results)
    return tune(best, limited(source(FIXED)), 1024, results)


def rewritten(results, path, change):
    """A copy in which each record has been through `change`, which gives those to store."""
    with Store(shutil.copy(results, path), writable=True) as store:
        records = store.records()
        store._db.execute("DELETE FROM problems")
        for record in change(*records):
            store.record(record)
    return path


def ship(*results, folder):
    shipment = kr.ship.ship(results, folder / "ops.krig")
    return kr.load(shipment.files[0]).limited, shipment


def is_fixed(op, device, n):
    return op(device.array(np.full(n, 1e35, np.float32))).numpy()[0] < 1e31


def test_an_unfixed_binary_is_named_and_serves_only_its_own_problem(best, edited, tmp_path):
    with pytest.warns(UserWarning, match="n=1000 was tuned with an older source"):
        op, _ = ship(edited, folder=tmp_path)
    assert [is_fixed(op, best, n) for n in (500, 999, 1000, 1024)] == [True, True, False, True]
    assert op.explain(best.zeros(1000)).endswith("with an older source or driver")


def test_the_command_prints_the_warning_once(edited, tmp_path):
    with warnings.catch_warnings(action="always"):
        done = command("ship", edited, "-o", tmp_path / "ops.krig")
    assert (done.status, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("warning: limited on ")


def test_tuning_again_replaces_it(best, edited, tmp_path):
    results = tune(best, limited(source(FIXED)), 1000, shutil.copy(edited, tmp_path))
    op, shipment = ship(results, folder=tmp_path)
    assert (shipment.warnings, shipment.binaries, is_fixed(op, best, 1000)) == ((), 1, True)
    assert kr.inspect(shipment.files[0])["format"] == 1


def test_the_latest_run_is_found_by_date_and_not_by_the_order_of_files(best, edited, tmp_path):
    def old(unfixed, fixed):
        return [replace(unfixed, values=fixed.values, environment={"date": "2001-01-01"})]

    files = [rewritten(edited, tmp_path / "new.db", lambda unfixed, fixed: [fixed])]
    op, shipment = ship(*files, rewritten(edited, tmp_path / "old.db", old), folder=tmp_path)
    assert (shipment.warnings, is_fixed(op, best, 1024)) == ((), True)


def test_records_of_format_1_are_told_apart_by_their_binaries(edited, tmp_path):
    def without_sources(*records):
        for record in records:
            candidates = tuple(replace(each, _source_digest=None) for each in record.candidates)
            yield replace(record, candidates=candidates, _source_digests=None)

    _, shipment = ship(rewritten(edited, tmp_path / "runs.db", without_sources), folder=tmp_path)
    assert "n=1000 was tuned with an older source" in shipment.warnings[0]


def test_an_interrupted_run_shows_that_the_source_has_changed(edited, tmp_path):
    def interrupted(unfixed, fixed):
        return [unfixed, replace(fixed, values=unfixed.values, note="interrupted")]

    results = rewritten(edited, tmp_path / "runs.db", interrupted)
    assert [problem.note for problem in kr.tune.load_results(results).problems] == [None]
    assert "n=1000 was tuned" in ship(results, folder=tmp_path)[1].warnings[0]


def test_after_a_driver_upgrade_the_new_winner_is_served(best, edited, tmp_path):
    def upgraded(unfixed, fixed):
        old, new = (replace(unfixed.device, driver=name) for name in ("1.0", "2.0"))
        small = {"shape": {"n": 8}, "values": {"n": 8}}
        (winner,) = fixed.candidates
        before = replace(fixed, device=old, candidates=(replace(winner, config={"BLOCK": 7}),))
        return [replace(before, **small), before, replace(fixed, device=new)]

    op, shipment = ship(rewritten(edited, tmp_path / "runs.db", upgraded), folder=tmp_path)
    assert [(s.problem.device.driver, s.candidate.config["BLOCK"]) for s in shipment.served] == [
        ("1.0", 7),
        ("2.0", 32),
    ]
    assert "n=8 was tuned with an older driver" in shipment.warnings[0]
    assert "tuned at n=8 " in op.explain(best.zeros(8))
    assert "tuned at n=1024 " in op.explain(best.zeros(9))


@pytest.mark.parametrize(("named_in_plan", "block"), [(True, 32), (False, 64)])
def test_an_edit_is_seen_in_any_file_and_with_any_config(best, tmp_path, named_in_plan, block):
    old, new = (limited(source(each), named_in_plan=named_in_plan) for each in (UNFIXED, FIXED))
    results = tune(best, new, 64, tune(best, old, 32, tmp_path / "runs.db"), block)
    assert "n=32 was tuned" in ship(results, folder=tmp_path)[1].warnings[0]


def test_a_move_and_a_comment_outdate_nothing(best, tmp_path):
    for n, name in [(32, "here.h"), (64, "there.h")]:
        (tmp_path / name).write_text(f"// {name}\n{DIALECT}{FIXED}")
        results = tune(best, limited(tmp_path / name), n, tmp_path / "runs.db")
    assert ship(results, folder=tmp_path)[1].warnings == ()


OP_FILE = """
from pathlib import Path
import kernelrig as kr

FILE = Path(__file__).with_name("k.h")
args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
op = kr.Op("limited", args=args, static={"H": int})
op.reference()(lambda x: x)

@op.plan(BLOCK=[32, 64])
def only(p, x, y, n, BLOCK):
    p.launch(p.kernel("k", source=FILE), x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)
"""


@pytest.mark.parametrize(("static", "block"), [(2, 32), (1, 64)])
@pytest.mark.parametrize(
    ("old", "new", "is_outdated"),
    [
        (UNFIXED, FIXED, True),
        ("cdiv(n, BLOCK)", "cdiv(n + 1, BLOCK)", True),
        ("    p.launch", "    # A comment.\n    p.launch", False),
    ],
    ids=["kernel", "function", "comment"],
)
def test_an_edit_is_seen_though_nothing_is_built_again(
    best, tmp_path, static, block, old, new, is_outdated
):
    """The second run is in another folder, with another static or configuration."""
    for n, H, BLOCK, text in [(32, 1, 32, old), (64, static, block, new)]:
        (folder := tmp_path / str(n)).mkdir()
        (folder / "op.py").write_text(OP_FILE.replace(old, text))
        (folder / "k.h").write_text((DIALECT + UNFIXED).replace(old, text))
        how = {"device": best, "config": {"BLOCK": BLOCK}, "results": tmp_path / "runs.db"}
        kr.tune.tune(kr.load_op(folder / "op.py"), {"n": n, "H": H}, **how)
    said = ship(tmp_path / "runs.db", folder=tmp_path)[1].warnings
    assert ["n=32" in text and "older source" in text for text in said] == [True] * is_outdated
