"""The page's charts, as Plotly figures: plain data, which the browser draws when it is in view."""

import collections
import html
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelrig.measure.timing.result import Timing
from kernelrig.plan import scratch
from kernelrig.plan.model import CallStep, FillStep, LaunchStep, Plan, Step
from kernelrig.tune.results import Candidate, ProblemResult

Figure: TypeAlias = dict[str, Any]
_Won: TypeAlias = Sequence[tuple[ProblemResult, Timing]]

_COLOURS = ("#2f6fde", "#e8873a", "#1b9e77", "#8e62c9", "#d6567f", "#2aa7c4", "#a58a2d")
_GOOD, _BAD, _RULE = "#1b9e77", "#d95f4b", "#5b6678"
_MAX_LABELS = 16  # along an axis; past that, only hovering names things
_MAX_LABEL = 36  # characters
_ROOFS_APART = 1.6  # each run measures the peaks anew, but those of two types differ twofold


class _Roof(NamedTuple):
    name: str
    x: tuple[float, float]
    y: tuple[float, float]


def _text(*lines: object) -> str:
    """Plotly reads tags in every label."""
    return "<br>".join(html.escape(str(line), quote=False) for line in lines)


def _label(name: object) -> str:
    text = str(name)
    return _text(text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 1]}…")


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _axis(title: str, **more: object) -> dict[str, object]:
    return {"title": {"text": _label(title)}, **more}


def _log_axis(title: str, values: Sequence[float]) -> dict[str, object]:
    """It spans `values` with a margin, so that charts of the same values have the same scale."""
    low, high = math.log10(min(values)), math.log10(max(values))
    decades = high - low
    margin = max(0.1 * decades, 0.02)
    step = {"nticks": 6} if decades < 0.8 else {"dtick": 1 if decades > 2.5 else "D2"}
    return _axis(title, type="log", range=[low - margin, high + margin], tickformat=",.3~r", **step)


def _ticks(names: Sequence[object], most: int = _MAX_LABELS) -> dict[str, object]:
    """For things placed at 0, 1, 2 and so on, as their names may repeat."""
    shown = range(0, len(names), math.ceil(len(names) / most))
    labels = [_label(names[index]) for index in shown]
    return {"tickvals": list(shown), "ticktext": labels, "showgrid": False}


def _rule(axis: str, at: float, label: str) -> dict[str, object]:
    """A dashed line across the chart."""
    across = "y" if axis == "x" else "x"
    ends = {f"{axis}0": at, f"{axis}1": at, f"{across}0": 0, f"{across}1": 1}
    return {
        "type": "line",
        f"{across}ref": "paper",
        **ends,
        "line": {"color": _RULE, "width": 1.25, "dash": "dash"},
        "label": {"text": label, "textposition": "end", "font": {"size": 11}},
    }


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
    speedups, few = [speedup for _, speedup in raced], len(raced) <= _MAX_LABELS
    bars = {
        "type": "bar",
        "orientation": "h",
        "base": 1,
        "x": [speedup - 1 for speedup in speedups],
        "y": list(range(len(raced))),
        "width": min(0.6, 0.15 * len(raced)) if few else 1,
        "marker": {"color": [_GOOD if speedup >= 1 else _BAD for speedup in speedups]},
        "hovertext": [_text(p.op, p, p.best, f"{ratio:.2f}x the baseline") for p, ratio in raced],
    }
    names = _ticks(_names([p for p, _ in raced])) if few else _axis("problems", tickvals=[])
    layout = {
        "xaxis": _log_axis("speedup over the baseline", [*speedups, 0.9, 1.1]),
        "yaxis": names | {"range": [len(raced) - 0.5, -0.5]},
        "shapes": [_rule("x", 1, "")],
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
    line = {"mode": "lines", "line": {"color": _RULE, "width": 1.5}, "hoverinfo": "skip"}
    dots = {
        "x": xs,
        "y": ys,
        "mode": "markers",
        "marker": {"color": _colour(0), "size": 9, "opacity": 0.8},
        "hovertext": [_text(p.op, p, p.best, f"{timing.time_us:,.2f} µs") for p, timing in won],
    }
    labels = [
        {"x": np.log10(roof.x).mean(), "y": np.log10(roof.y).mean(), "text": roof.name}
        | {"xanchor": "right", "yanchor": "bottom", "showarrow": False}
        for roof in roofs
    ]
    layout = {
        "xaxis": _log_axis(across, [*xs, *(x for roof in roofs for x in roof.x)]),
        "yaxis": _log_axis(up, [*ys, *(y for roof in roofs for y in roof.y)]),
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
            "name": _label(plan),
            "mode": "markers",
            "x": [rank for rank, _, _ in timed],
            "y": [round(time_us, 4) for _, time_us, _ in timed],
            "marker": {"color": _colour(index), "size": 4 if many else 9},
            "hovertext": [_text(each, f"{time_us:,.2f} µs") for _, time_us, each in timed],
        }
        for index, (plan, timed) in enumerate(plans.items())
    ]
    baselines = [problem.baseline_us] if problem.baseline_us else []
    layout = {
        "xaxis": _axis("rank", showgrid=False, **({"dtick": 1} if len(times_us) < 12 else {})),
        "yaxis": _log_axis("µs", times_us + baselines),
        "shapes": [_rule("y", time_us, "baseline") for time_us in baselines],
        "showlegend": True,
    }
    return {"data": data, "layout": layout}


def effects(problem: ProblemResult) -> list[Figure]:
    """For each tunable that varied within a plan, the times at each of its values."""
    figures = []
    for index, (plan, timed) in enumerate(_timed_by_plan(problem).items()):
        axis = _log_axis("µs", [time_us for _, time_us, _ in timed])
        for name in timed[0][2].config:
            by_value = collections.defaultdict(list)
            for _, time_us, candidate in timed:
                by_value[candidate.config[name]].append(time_us)
            if len(by_value) > 1:
                values = sorted(by_value, key=lambda value: (isinstance(value, str), value))
                layout = {"xaxis": _axis(f"{name} in {plan}", **_ticks(values, 8)), "yaxis": axis}
                data = _boxes(values, [by_value[value] for value in values], _colour(index))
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
        _text(value, f"best {row[0]:,.2f} µs", f"median {row[2]:,.2f} µs")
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
        "text": [_label(buffer.name) for buffer in buffers],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textfont": {"color": "white"},
        "hovertext": [
            _text(buffer.name, f"{buffer.nbytes:,} bytes at {offset:,}")
            for buffer, offset in zip(buffers, offsets, strict=True)
        ],
    }
    colours = [_colour(index) for index in range(len(buffers))]
    # The outline keeps a buffer visible that is less than a pixel high.
    blocks["marker"] = {"color": colours, "opacity": 0.88, "line": {"color": colours, "width": 1.5}}
    steps = _ticks([_step_name(step) for step in plan.steps], 2 * _MAX_LABELS)
    axes = {
        "xaxis": _axis("step", range=[-0.5, len(plan.steps) - 0.5], **steps),
        "yaxis": _axis(f"offset, {unit}", rangemode="tozero"),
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
