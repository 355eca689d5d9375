import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from kernelrig import ArgumentError
from kernelrig.report import compare
from kernelrig.tune import Results
from kernelrig.tune.ranges.problems import RangeRecord, SizeRange

quick = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def compared(old, new, **options):
    return compare(Results(tuple(old)), Results(tuple(new)), **options)


def verdict(old, new, **options):
    (change,) = compared([old], [new], **options).changes
    return change.verdict


@pytest.mark.parametrize(
    ("new_us", "spread", "threshold", "expected"),
    [
        (100, 0.002, 0.05, "same"),
        (104, 0.002, 0.05, "same"),
        (106, 0.002, 0.05, "unclear"),
        (110, 0.002, 0.05, "slower"),
        (90, 0.002, 0.05, "faster"),
        (110, 0.08, 0.05, "unclear"),
        (100, 0.08, 0.05, "unclear"),
        (110, 0.002, 0.2, "same"),
        (104, 0.002, 0.01, "slower"),
        (0, 0, 0.05, "unclear"),
    ],
)
def test_the_verdict_follows_intervals_and_threshold(make, new_us, spread, threshold, expected):
    timing = replace(
        make.timing(1), time_us=new_us, interval_us=(new_us * (1 - spread), new_us * (1 + spread))
    )
    new = make.problem(replace(make.ok(1), timing=timing))
    assert verdict(make.problem(make.ok(100)), new, threshold=threshold) == expected


@quick
@given(st.lists(st.tuples(st.floats(50, 200), st.floats(0, 0.2)), min_size=2, max_size=2))
def test_swapping_the_runs_mirrors_the_verdict(make, runs):
    first, second = (make.problem(make.ok(*run), baseline_us=100 + 500 * run[1]) for run in runs)
    forward = verdict(first, second)
    assert verdict(second, first) == {"slower": "faster", "faster": "slower"}.get(forward, forward)


@pytest.mark.parametrize(("new_us", "expected"), [(125, "unclear"), (200, "slower")])
def test_a_cpu_needs_more_evidence(make, new_us, expected):
    old, new = (make.problem(make.ok(us), device=make.cpu) for us in (100, new_us))
    assert verdict(old, new) == expected


@pytest.mark.parametrize(
    ("new_us", "baseline_us", "expected"),
    [(130, 130, "unclear"), (130, 100, "slower"), (100, 50, "same"), (500, 5000, "slower")],
)
def test_the_baselines_drift_may_excuse_but_never_accuses(make, new_us, baseline_us, expected):
    old = make.problem(make.ok(100), baseline_us=100)
    assert verdict(old, make.problem(make.ok(new_us), baseline_us=baseline_us)) == expected


def test_a_narrow_interval_among_wide_ones_is_luck(make):
    new = make.problem(make.ok(115), make.ok(120, 0.2), make.ok(125, 0.2))
    assert verdict(make.problem(make.ok(100)), new) == "unclear"


def test_the_same_binary_is_no_regression_unless_the_driver_changed(make):
    def run(time_us, binary, **more):
        return make.problem(make.ok(time_us, plan_digest="p", binaries=(binary,)), **more)

    assert verdict(run(100, "a"), run(150, "a")) == "unclear"
    assert verdict(run(100, "a"), run(150, "b")) == "slower"
    assert verdict(run(100, "a"), run(150, "a", device=replace(make.gpu, driver="14"))) == "slower"


def test_losing_the_winner_is_a_regression_though_the_rest_is_unchanged(make):
    best, other = (make.ok(us, plan_digest="p", binaries=(str(us),)) for us in (100, 150))
    broken = make.failed(plan_digest="p", binaries=best.binaries)
    assert verdict(make.problem(best, other), make.problem(other, broken)) == "slower"


def test_what_cannot_be_compared_is_unclear(make):
    old = make.problem(make.ok(100))
    assert verdict(old, make.problem(make.ok(20, cold=False))) == "unclear"
    assert verdict(old, make.problem(note="interrupted")) == "unclear"


def test_only_a_new_failure_is_a_regression(make):
    good, bad = make.problem(make.ok(100)), make.problem(make.failed())
    outcomes = [compared([old], [new]) for old, new in ((good, bad), (bad, good), (bad, bad))]
    assert [each.changes[0].verdict for each in outcomes] == ["failing", "fixed", "same"]
    assert [each.regressed for each in outcomes] == [True, False, False]
    assert verdict(replace(good, note="interrupted"), bad) == "failing"


def test_problems_are_matched_by_op_and_shape(make):
    old = [make.problem(make.ok(100), n=1), make.problem(make.ok(10), n=2)]
    new = [make.problem(make.ok(20), n=2, label="renamed"), make.problem(make.ok(1), n=1, op="x")]
    comparison = compared(old, new)
    assert [(c.verdict, c.problem.op, c.ratio) for c in comparison.changes] == [
        ("slower", "total", 2),
        ("added", "x", None),
        ("removed", "total", None),
    ]
    assert not comparison.warnings
    for strangers in (new, []):
        with pytest.raises(ArgumentError, match="no problem is in both runs"):
            compared(old[:1], strangers)


def in_range(make, last, sizes, time_us=1, **more):
    record = RangeRecord(SizeRange("n", 1, last, {}), "", {})
    return [make.problem(make.ok(time_us), n=n, _range=record, **more) for n in sizes]


def test_the_sizes_that_each_run_chose_within_a_range_are_not_added_or_removed(make):
    old, new = in_range(make, 64, [1, 24, 64]), in_range(make, 99, [1, 40, 64, 99])
    broken = replace(*in_range(make, 99, [50]), candidates=(make.failed(),))
    by_itself = make.problem(make.ok(1), n=7)
    changes = compared(old, [*new, broken, by_itself]).changes
    assert {each.problem.shape["n"]: each.verdict for each in changes} == {
        **dict.fromkeys([1, 64], "same"),
        **dict.fromkeys([7, 50, 99], "added"),
    }
    elsewhere = in_range(make, 64, [1, 40, 64], device=make.cpu)
    assert [each.verdict for each in compared(old, elsewhere).changes] == ["same"] * 2


def test_a_size_of_a_range_is_not_set_against_another_device_that_chose_it(make):
    old = in_range(make, 64, [1, 24, 64]) + in_range(make, 64, [1, 64], 100, device=make.cpu)
    new = in_range(make, 64, [1, 64]) + in_range(make, 64, [1, 24, 64], 100, device=make.cpu)
    assert [each.verdict for each in compared(old, new).changes] == ["same"] * 4


def test_a_device_meets_itself_before_any_other(make):
    gpu, cpu = make.problem(make.ok(1)), make.problem(make.ok(100), device=make.cpu)
    assert [each.verdict for each in compared([gpu, cpu], [cpu, gpu]).changes] == ["same"] * 2
    assert [each.verdict for each in compared([gpu], [cpu, gpu]).changes] == ["same", "added"]
    assert "n=1024 on Some CPU" in compared([gpu, cpu], [cpu, gpu]).to_markdown()
    (warning,) = compared([gpu], [cpu]).warnings
    assert "Some GPU" in warning
    assert "Some CPU" in warning


@pytest.mark.parametrize("threshold", [-0.1, math.nan, math.inf])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ArgumentError, match="threshold"):
        compared([], [], threshold=threshold)


@quick
@given(st.text("a`|\\<>*[]()&;@\n\r ", min_size=1).filter(str.strip))
def test_names_stay_text_in_markdown(make, name):
    problem = make.problem(make.ok(1), label=name)
    elsewhere = replace(problem, device=replace(make.gpu, name=name))
    tokens = MarkdownIt().enable("table").parse(compared([problem], [elsewhere]).to_markdown())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert [c.content for c in inline if c.type == "code_inline"][-1] == " ".join(name.split())
    assert [token.type for token in tokens].count("td_open") == 7
