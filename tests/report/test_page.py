"""The page, in a real browser."""

import itertools
import shutil

import pytest
from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.backends.protocol import Resources
from kernelrig.report import write
from kernelrig.tune.ranges.problems import RangeRecord, SizeRange
from kernelrig.tune.ranges.tiles import Tiles

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)><b>&amp;{{7*7}}"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("plotly")
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, make, tmp_path):
    """Opens the report of some problems offline. Any error, dialog or request fails the test."""
    page, trouble = browser.new_page(offline=True), []
    for event in ("pageerror", "console"):
        page.on(event, lambda message: trouble.append(str(message)))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda each: each.is_navigation_request() or trouble.append(each.url))

    def open_report(*problems):
        page.goto(write(make.file(*problems), tmp_path / "report.html")[0].as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def card(page, title):
    return page.locator(".card:visible", has=page.locator("h3", has_text=title))


def drawn(page, title):
    return card(page, title).locator(".chart").first.evaluate("chart => chart.data")


def test_a_range_is_drawn_against_its_size_with_the_baseline(opened, make):
    low = {"plan": MARKUP, "plan_digest": digest_of(make.plan)}
    high = {**low, "plan": "wide", "binaries": ("other",)}
    record = RangeRecord(SizeRange("n", 8, 64, {}), "", {low["plan_digest"]: Tiles(((24, 24),))})
    page = opened(
        make.problem(make.ok(2, **low), make.ok(3, **high), n=8, baseline_us=4, _range=record),
        make.problem(make.ok(5, **high), make.ok(9, **low), n=64, baseline_us=4.5, _range=record),
    )
    baseline, winners = drawn(page, "Time against n")
    assert (baseline["x"], baseline["y"]) == ([8, 64], [4, 4.5])
    assert (winners["x"], winners["y"]) == ([8, 64], [2, 5])
    bands = card(page, "Time against n").locator(".chart").evaluate("chart => chart.layout.shapes")
    assert [(each["x0"], each["x1"]) for each in bands] == [(7.5, 24.5), (24.5, 64.5)]


def test_every_part_is_drawn_from_the_results(opened, make):
    winner = make.ok(10, config={"BLOCK": 128}, plan_digest=digest_of(make.plan))
    failure = make.failed(reproduce="kernelrig bench total.py --config BLOCK=32")
    page = opened(
        make.problem(winner, make.ok(15), failure, baseline_us=20),
        make.problem(failure, n=7),
        make.problem(make.ok(3), n=7, device=make.cpu),
    )
    (bars,) = drawn(page, "against the baseline")
    assert bars["base"] + bars["x"][0] == 2
    flat, slope, points = drawn(page, "Roofline")
    assert (points["x"], points["y"]) == ([10], [0.1])
    assert (slope["x"][1], slope["y"][1]) == pytest.approx((flat["x"][0], 50))
    assert drawn(page, "Spread")[0]["y"] == [10, 15]
    assert drawn(page, "effect")[0]["median"] == [15, 10]
    (blocks,) = drawn(page, "workspace")
    assert (blocks["text"], blocks["base"]) == (["kept", "early", "late"], [0, 4, 4])
    assert "8 KiB; 12 KiB without sharing" in card(page, "workspace").inner_text()
    assert page.locator(".command").all_inner_texts() == [failure.reproduce] * 2
    assert "Some CPU" in page.inner_text("#environment")

    page.click("a[href='#problem-2']")
    page.get_by_text("No valid candidate: 1 wrong").wait_for()
    page.select_option("#chosen", "problem-1")
    assert card(page, "Spread").locator(".point").count() == 2


def cells(page, table):
    rows = page.locator(f"table.{table}:visible tr").all()
    return [row.locator("th, td").all_inner_texts() for row in rows]


def test_each_kernel_has_its_resources_and_each_candidate_the_worst(opened, make):
    kernels = Resources("partial", 168, 49152, 0, 0.1875), Resources("final", 16, 128, 24, 1.0)
    page = opened(
        make.problem(make.ok(10, kernels=kernels), make.ok(15)),
        make.problem(make.ok(3, kernels=(Resources("cl", None, 256, None),)), n=2),
        make.problem(make.ok(3), n=3),
    )
    assert cells(page, "kernels") == [
        ["The winner's kernels", "Registers", "Spilled", "Shared", "Occupancy"],
        ["partial", "168", "0", "48 KiB", "19%"],
        ["final", "16", "24 bytes", "128 bytes", "100%"],
    ]
    _, winner, other = cells(page, "ranking")
    assert (winner[7:11], other[7:11]) == (["168", "24 bytes", "48 KiB", "19%"], [""] * 4)
    page.select_option("#chosen", "problem-2")
    assert cells(page, "kernels") == [["The winner's kernels", "Shared"], ["cl", "256 bytes"]]
    page.select_option("#chosen", "problem-3")
    assert cells(page, "kernels") == []
    assert cells(page, "ranking")[0][-2:] == ["Roofline", "Samples"]


def test_warnings_stand_by_the_winner_and_in_the_ranking(opened, make):
    page = opened(
        make.problem(make.ok(10, warnings=("it overflows",)), make.ok(15, warnings=("it stalls",)))
    )
    assert "see remarks" in page.inner_text("#winners")
    assert page.locator("article .remark").all_inner_texts() == [
        "The winner has a warning: it overflows"
    ]
    assert page.locator(".ranking .warning").all_inner_texts() == ["it overflows", "it stalls"]


def test_names_and_logs_stay_text(opened, make):
    named = {"plan": MARKUP, "config": {"<i>K</i>": "<b>v</b>"}}
    page = opened(
        make.problem(
            make.ok(1, warnings=(MARKUP,), kernels=(Resources(MARKUP, 1, 2, 3, 1.0),), **named),
            make.ok(2, plan=MARKUP, config={"<i>K</i>": MARKUP}),
            make.failed("compile_error", MARKUP, reproduce=MARKUP, **named),
            baseline_us=2,
            label="<b>label</b>",
            op=MARKUP,
            note=MARKUP,
            device=replace(make.gpu, name=MARKUP),
            environment={MARKUP: MARKUP},
        )
    )
    assert page.locator("img, i").count() == 0
    assert page.locator("pre").all_inner_texts() == [MARKUP] * 2
    assert {"<b>label</b>", "<b>v</b>"} <= set(page.locator("svg text").all_text_contents())
    card(page, "against the baseline").locator(".point").hover(force=True)
    assert MARKUP in page.locator(".hovertext").text_content()


def test_a_large_run_draws_only_the_problem_on_show(opened, make):
    configs = [dict(zip("ABCD", v, strict=True)) for v in itertools.product(range(10), repeat=4)]
    large = make.problem(*(make.ok(1 + i, config=c) for i, c in enumerate(configs)), n=0)
    small = [
        make.problem(
            make.ok(n), *(make.failed(detail=f"{n} {i}") for i in "ab"), n=n, baseline_us=9
        )
        for n in range(1, 150)
    ]
    page = opened(large, *small)
    assert card(page, "Spread").locator(".point").count() == 10_000
    assert page.locator(".js-plotly-plot").count() == 2 + 1 + 4
    assert page.locator("#winners tbody tr").count() == 150
    assert "And 98 more causes" in page.inner_text("#failures")
    page.select_option("#chosen", "problem-150")
    assert drawn(page, "Spread")[0]["y"] == [149]
    assert page.locator(".js-plotly-plot").count() == 2 + 1
