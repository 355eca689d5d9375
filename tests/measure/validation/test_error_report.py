"""A verdict of `wrong` says how wrong, what would pass, and where; `--dump` keeps the arrays."""

import re

import numpy as np
import pytest
from tune.runs import command

import kernelrig as kr
from kernelrig.measure.validation import error_report
from kernelrig.measure.validation.tolerance import Tolerance

ROWS, COLUMNS = np.indices((40, 64))


@pytest.mark.parametrize(
    ("wrong", "pattern"),
    [
        (ROWS >= 38, "the last 2 rows"),
        (COLUMNS == 0, "the first column"),
        (COLUMNS % 4 == 3, "every fourth column (3, 7, ...)"),
        (COLUMNS % 16 >= 12, "columns 12 to 15 of every 16"),
        ((ROWS == 5) & (COLUMNS >= 32), "row 5 and the last 32 columns"),
        (ROWS * 64 + COLUMNS >= 2400, "the last 160 elements"),
        (np.arange(999) % 32 == 0, "one in 32 of the elements (0, 32, ...)"),
        (np.indices((3, 8, 8))[0] == 2, "the last slice of axis 0"),
        (ROWS >= 0, None),
        ((ROWS == 3) & (COLUMNS == 3), None),
    ],
)
def test_a_pattern_is_named(wrong, pattern):
    assert error_report.pattern_of(wrong) == pattern


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5])
def test_scattered_errors_have_none(share):
    rng = np.random.default_rng(0)
    assert {error_report.pattern_of(rng.random((40, 64)) < share) for _ in range(20)} == {None}


def test_of_a_huge_output_the_part_around_the_first_error_is_described(monkeypatch):
    monkeypatch.setattr(error_report, "_MAX_ELEMENTS", 128)
    expected, got = np.ma.masked_array(np.ones((40, 64))), np.where(ROWS == 39, 3.0, 1.0)
    clauses = error_report.describe("y", [got], expected, Tolerance(0.1, 0, 0), [39, 0])
    assert clauses[:2] == ["within y[38:40, 0:64]", "greatest error 2, relative RMS error 1.41"]


def test_figures_that_leave_out_nan_say_so():
    expected, got = np.ma.masked_array(np.ones(3)), np.array([np.nan, 1.5, 1])
    clauses = error_report.describe("y", [got], expected, Tolerance(0.1, 0, 0), [0])
    assert clauses[0].startswith("of the finite ones, greatest error 0.5,")


OP = """
import kernelrig as kr

op = kr.Op("copy", args={{"x": kr.In("{0}", 40, 64), "y": kr.Out("{0}", 40, 64)}})
op.plan()(lambda p, x, y: p.copy(y, x))

@op.reference({1})
def expected(x):
    y = x.astype("float64")
    y[-2:] = y[-2:].clip({2})
    return y
"""


@pytest.fixture
def write_op(tmp_path):
    def write(dtype="float32", tolerance="", limits="-0.9, 0.9"):
        (tmp_path / "op.py").write_text(OP.format(dtype, tolerance, limits))
        return tmp_path / "op.py"

    return write


@pytest.mark.parametrize(("dtype", "limits"), [("bfloat16", "-0.8, 0.8"), ("int8", "-99, 99")])
def test_the_tolerance_that_it_names_passes_and_a_smaller_one_does_not(
    best, write_op, dtype, limits
):
    def verdict(tolerance=""):
        op = kr.load_op(write_op(dtype, tolerance, limits))
        return kr.tune.check(op, {}, device=best).problems[0].candidates[0]

    detail = verdict().detail
    assert re.search(r"greatest error [\d.]+, relative RMS error [\d.]+;", detail)
    assert detail.endswith("the errors are in the last 2 rows")
    rtol, atol = map(float, re.search(r"would pass with rtol=(\S+), atol=(\S+);", detail).groups())
    assert verdict(f"rtol={rtol}, atol={atol}").status == "ok"
    assert verdict(f"rtol={0.85 * rtol}, atol={0.85 * atol}").status == "wrong"


def test_a_dump_has_the_inputs_and_both_outputs(best, write_op, tmp_path):
    op = write_op("bfloat16", limits="-0.5, 0.5")
    done = command("check", op, "--device", best.id, "--dump", tmp_path / "new/folder")
    (file,) = (tmp_path / "new/folder").iterdir()
    assert (done.status, f"saved in {file}" in done.stdout) == (1, True)
    with np.load(file) as saved:
        assert sorted(saved) == ["expected_y", "got_y", "x"]
        assert np.array_equal(saved["got_y"], saved["x"])
        assert np.array_equal(saved["expected_y"][-1], saved["x"][-1].clip(-0.5, 0.5))


def test_only_strict_fails_for_a_warning(best, write_op):
    words = "check", write_op(limits="-6, 6"), "--device", best.id
    lenient, strict = command(*words), command(*words, "--strict")
    assert (lenient.status, strict.status) == (0, 1)
    assert "warning: <lambda>\n  on large values" in lenient.stdout
