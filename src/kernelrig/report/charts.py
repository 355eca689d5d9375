"""The page's charts, as Plotly figures: plain data, which the browser draws when it is in view."""

import collections
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelrig.measure.timing.result import Timing
from kernelrig.plan import scratch
from kernelrig.plan.model import CallStep, FillStep, LaunchStep, Plan, Step
from kernelrig.report.figures import (
    MAX_LABELS,
    RULE_COLOUR,
    Figure,
    colour_at,
    label_of,
    log_axis,
    rule_at,
    text_of,
    ticks_for,
    titled_axis,
)
from kernelrig.tune.results import Candidate, ProblemResult

_Won: TypeAlias = Sequence[tuple[ProblemResult, Timing]]

_GOOD, _BAD = "#1b9e77", "#d95f4b"
_ROOFS_APART = 1.6  # each run measures the peaks anew, but those of two types differ twofold


class _Roof(NamedTuple):
    name: str
    x: tuple[float, float]
    y: tuple[float, float]


def _names(problems: Sequence[ProblemResult]) -> list[str]:
    several = len({problem.op for problem in problems}) > 1
    return [f"{problem.op} {problem}" if several else str(problem) for problem in problems]


def speedup(problem: ProblemResult) -> float | None:
    time_us = problem.best.time_us if problem.best else None
    return problem.baseline_us / time_us if problem.baseline_us and time_us else None


def winners(problems: Sequence[ProblemResult]) -> Figure | None:
    """Each winner's speedup over its baseline."""
    raced = [(problem, ratio) for problem in problems if (ratio := speedup(problem))]
    if not raced:
        return None
    raced.sort(key=lambda pair: -pair[1])
    speedups, few = [speedup for _, speedup in raced], len(raced) <= MAX_LABELS
    bars = {
        "type": "bar",
        "orientation": "h",
        "base": 1,
        "x": [speedup - 1 for speedup in speedups],
        "y": list(range(len(raced))),
        "width": min(0.6, 0.15 * len(raced)) if few else 1,
        "marker": {"color": [_GOOD if speedup >= 1 else _BAD for speedup in speedups]},
        "hovertext": [text_of(p.op, p, p.best, f"{ratio:.2f}x the baseline") for p, ratio in raced],
    }
    names = (
        ticks_for(_names([p for p, _ in raced])) if few else titled_axis("problems", tickvals=[])
    )
    layout = {
        "xaxis": log_axis("speedup over the baseline", [*speedups, 0.9, 1.1]),
        "yaxis": names | {"range": [len(raced) - 0.5, -0.5]},
        "shapes": [rule_at("x", 1, "")],
    }
    return {"data": [bars], "layout": layout}


def rooflines(problems: Sequence[ProblemResult]) -> dict[str, Figure]:
    """By title: one for the ops that count their flops, and one for those that do not."""
    won = [(p, p.best.timing) for p in problems if p.best and p.best.timing and p.best.timing.gbps]
    counted = [(problem, timing) for problem, timing in won if timing.tflops]
    uncounted = [(problem, timing) for problem, timing in won if not timing.tflops]
    gbps = max((timing.peak_gbps or 0 for _, timing in won), default=0)
    kinds = (("Roofline", _flops, counted), ("Memory roofline", _bytes, uncounted))
    return {title: draw(some, gbps) for title, draw, some in kinds if some}


def _flops(won: _Won, gbps: float) -> Figure:
    points = [((p.flops or 0) / p.nbytes, timing.tflops or 0) for p, timing in won]
    tops: list[float] = []
    for peak in sorted((t.peak_tflops for _, t in won if t.peak_tflops), reverse=True):
        if not tops or peak * _ROOFS_APART < tops[-1]:
            tops.append(peak)
    slope = gbps / 1e3
    ridges = {top: top / slope for top in tops if slope}
    left, right = _around([x for x, _ in points] + list(ridges.values()))
    roofs = [_Roof(f"{t:,.3g} TFLOP/s", (ridges.get(t, left), right), (t, t)) for t in tops]
    if slope:
        end = max(ridges.values(), default=right)
        roofs.append(_Roof(f"{gbps:,.0f} GB/s", (left, end), (left * slope, end * slope)))
    return _under_roofs(won, points, roofs, "flops per byte", "TFLOP/s")


def _bytes(won: _Won, gbps: float) -> Figure:
    points = [(problem.nbytes / 2**20, timing.gbps or 0) for problem, timing in won]
    roof = _Roof(f"{gbps:,.0f} GB/s", _around([x for x, _ in points]), (gbps, gbps))
    return _under_roofs(won, points, [roof] if gbps else [], "MiB moved", "GB/s")


def _around(values: Sequence[float]) -> tuple[float, float]:
    return min(values) / 3, max(values) * 3


def _under_roofs(
    won: _Won, points: Sequence[tuple[float, float]], roofs: Sequence[_Roof], across: str, up: str
) -> Figure:
    xs, ys = zip(*points, strict=True)
    line = {"mode": "lines", "line": {"color": RULE_COLOUR, "width": 1.5}, "hoverinfo": "skip"}
    dots = {
        "x": xs,
        "y": ys,
        "mode": "markers",
        "marker": {"color": colour_at(0), "size": 9, "opacity": 0.8},
        "hovertext": [text_of(p.op, p, p.best, f"{timing.time_us:,.2f} µs") for p, timing in won],
    }
    labels = [
        {"x": np.log10(roof.x).mean(), "y": np.log10(roof.y).mean(), "text": roof.name}
        | {"xanchor": "right", "yanchor": "bottom", "showarrow": False}
        for roof in roofs
    ]
    layout = {
        "xaxis": log_axis(across, [*xs, *(x for roof in roofs for x in roof.x)]),
        "yaxis": log_axis(up, [*ys, *(y for roof in roofs for y in roof.y)]),
        "annotations": labels,
    }
    return {"data": [*(line | {"x": r.x, "y": r.y} for r in roofs), dots], "layout": layout}


def _timed_by_plan(problem: ProblemResult) -> dict[str, list[tuple[int, float, Candidate]]]:
    """Each with its rank and its time."""
    plans = collections.defaultdict(list)
    for rank, candidate in enumerate(problem.candidates, 1):
        if candidate.time_us:
            plans[candidate.plan].append((rank, candidate.time_us, candidate))
    return plans


def spread(problem: ProblemResult) -> Figure | None:
    """Every timed candidate, by rank."""
    if not (plans := _timed_by_plan(problem)):
        return None
    times_us = [time_us for timed in plans.values() for _, time_us, _ in timed]
    many = len(times_us) > 100
    data = [
        {
            "name": label_of(plan),
            "mode": "markers",
            "x": [rank for rank, _, _ in timed],
            "y": [round(time_us, 4) for _, time_us, _ in timed],
            "marker": {"color": colour_at(index), "size": 4 if many else 9},
            "hovertext": [text_of(each, f"{time_us:,.2f} µs") for _, time_us, each in timed],
        }
        for index, (plan, timed) in enumerate(plans.items())
    ]
    baselines = [problem.baseline_us] if problem.baseline_us else []
    layout = {
        "xaxis": titled_axis(
            "rank", showgrid=False, **({"dtick": 1} if len(times_us) < 12 else {})
        ),
        "yaxis": log_axis("µs", times_us + baselines),
        "shapes": [rule_at("y", time_us, "baseline") for time_us in baselines],
        "showlegend": True,
    }
    return {"data": data, "layout": layout}


def effects(problem: ProblemResult) -> list[Figure]:
    """For each tunable that varied within a plan, the times at each of its values."""
    figures = []
    for index, (plan, timed) in enumerate(_timed_by_plan(problem).items()):
        axis = log_axis("µs", [time_us for _, time_us, _ in timed])
        for name in timed[0][2].config:
            by_value = collections.defaultdict(list)
            for _, time_us, candidate in timed:
                by_value[candidate.config[name]].append(time_us)
            if len(by_value) > 1:
                values = sorted(by_value, key=lambda value: (isinstance(value, str), value))
                layout = {
                    "xaxis": titled_axis(f"{name} in {plan}", **ticks_for(values, 8)),
                    "yaxis": axis,
                }
                data = _boxes(values, [by_value[value] for value in values], colour_at(index))
                figures.append({"data": data, "layout": layout})
    return figures


def _boxes(values: Sequence[object], times_us: Sequence[list[float]], colour: str) -> list[Figure]:
    """Quartiles and extremes, with a line through the best: that is what a search would keep."""
    quantiles = np.array([np.percentile(each, [0, 25, 50, 75, 100]) for each in times_us]).round(4)
    names = ("lowerfence", "q1", "median", "q3", "upperfence")
    places = list(range(len(values)))
    boxes = dict(zip(names, quantiles.T.tolist(), strict=True))
    boxes |= {"type": "box", "x": places, "width": 0.35, "hoverinfo": "skip", "opacity": 0.55}
    best = {"x": places, "y": boxes["lowerfence"], "mode": "lines+markers"}
    best["hovertext"] = [
        text_of(value, f"best {row[0]:,.2f} µs", f"median {row[2]:,.2f} µs")
        for value, row in zip(values, quantiles, strict=True)
    ]
    return [trace | {"line": {"color": colour, "width": 1.5}} for trace in (boxes, best)]


def workspace(plan: Plan, buffers: Sequence[scratch.Lifetime]) -> Figure:
    """Each scratch buffer as a block: across, the steps that it lives for; up, its bytes."""
    layout = scratch.shared_layout(buffers)
    offsets = [layout.offsets[buffer.name] or 0 for buffer in buffers]
    unit, unit_nbytes = unit_of(layout.size)
    blocks = {
        "type": "bar",
        "x": [(buffer.first + buffer.last) / 2 for buffer in buffers],
        "width": [buffer.last - buffer.first + 0.94 for buffer in buffers],
        "base": [offset / unit_nbytes for offset in offsets],
        "y": [buffer.nbytes / unit_nbytes for buffer in buffers],
        "text": [label_of(buffer.name) for buffer in buffers],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textfont": {"color": "white"},
        "hovertext": [
            text_of(buffer.name, f"{buffer.nbytes:,} bytes at {offset:,}")
            for buffer, offset in zip(buffers, offsets, strict=True)
        ],
    }
    colours = [colour_at(index) for index in range(len(buffers))]
    # The outline keeps a buffer visible that is less than a pixel high.
    blocks["marker"] = {"color": colours, "opacity": 0.88, "line": {"color": colours, "width": 1.5}}
    steps = ticks_for([_step_name(step) for step in plan.steps], 2 * MAX_LABELS)
    axes = {
        "xaxis": titled_axis("step", range=[-0.5, len(plan.steps) - 0.5], **steps),
        "yaxis": titled_axis(f"offset, {unit}", rangemode="tozero"),
    }
    return {"data": [blocks], "layout": axes}


def _step_name(step: Step) -> str:
    if isinstance(step, LaunchStep):
        return step.kernel
    if isinstance(step, CallStep):
        return step.function
    return "fill" if isinstance(step, FillStep) else "copy"


def unit_of(nbytes: int) -> tuple[str, int]:
    """The unit that suits a size, and its bytes."""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 3)
    return ("bytes", "KiB", "MiB", "GiB")[power], 1024**power
