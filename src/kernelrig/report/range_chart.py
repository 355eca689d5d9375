"""A range's times against its size, with the baseline's."""

from kernelrig.report.figures import RULE_COLOUR, Figure, colour_at, log_axis, text_of
from kernelrig.tune.ranges.results import RangeResult

_BAND = {"yref": "paper", "y0": 0, "y1": 1, "opacity": 0.1, "line": {"width": 0}, "layer": "below"}


def time_against_size(found: RangeResult) -> Figure | None:
    """Each variant has a colour, for its times and for the band of sizes that it serves."""
    identities = list(dict.fromkeys(each.winner.identity for each in found.intervals))
    colours = [colour_at(identities.index(each.winner.identity)) for each in found.intervals]
    points = [
        (size, time_us, colour, text_of(candidate, f"serves {each.first}..{each.last}"))
        for each, colour in zip(found.intervals, colours, strict=True)
        for size, candidate in each.timed.items()
        if (time_us := candidate.time_us)
    ]
    if not points:
        return None
    sizes, times_us, marks, names = zip(*points, strict=True)
    baseline = {p.values[found.size]: p.baseline_us for p in found.problems if p.baseline_us}

    def at(size: object, time_us: float) -> str:
        return text_of(f"{found.size}={size}: {time_us:,.2f} µs")

    winners = {
        "name": "winner",
        "x": sizes,
        "y": times_us,
        "mode": "lines+markers",
        "line": {"color": colour_at(0), "width": 1},
        "marker": {"color": marks, "size": 8},
        "hovertext": [f"{at(s, t)}<br>{n}" for s, t, n in zip(sizes, times_us, names, strict=True)],
    }
    library = {
        "name": "baseline",
        "x": list(baseline),
        "y": list(baseline.values()),
        "mode": "lines+markers",
        "line": {"color": RULE_COLOUR, "width": 1.25, "dash": "dash"},
        "marker": {"size": 4},
        "hovertext": [f"{at(*point)}<br>baseline" for point in baseline.items()],
    }
    bands = [
        {"type": "rect", "x0": each.first - 0.5, "x1": each.last + 0.5, "fillcolor": colour} | _BAND
        for each, colour in zip(found.intervals, colours, strict=True)
    ]
    layout = {
        "xaxis": log_axis(found.size, [found.first, found.last]),
        "yaxis": log_axis("µs", [*times_us, *baseline.values()]),
        "shapes": bands,
        "showlegend": True,
    }
    return {"data": [library, winners] if baseline else [winners], "layout": layout}
