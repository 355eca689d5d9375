"""The parts of a Plotly figure that the charts share: labels, colours, axes and rules."""

import html
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

Figure: TypeAlias = dict[str, Any]

RULE_COLOUR = "#5b6678"
MAX_LABELS = 16  # along an axis; past that, only hovering names things
_MAX_LABEL = 36  # characters
_COLOURS = ("#2f6fde", "#e8873a", "#1b9e77", "#8e62c9", "#d6567f", "#2aa7c4", "#a58a2d")


def text_of(*lines: object) -> str:
    """Plotly reads tags in every label."""
    return "<br>".join(html.escape(str(line), quote=False) for line in lines)


def label_of(name: object) -> str:
    text = str(name)
    return text_of(text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 1]}…")


def colour_at(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def titled_axis(title: str, **more: object) -> dict[str, object]:
    return {"title": {"text": label_of(title)}, **more}


def log_axis(title: str, values: Sequence[float]) -> dict[str, object]:
    """It spans `values` with a margin, so that charts of the same values have the same scale."""
    low, high = math.log10(min(values)), math.log10(max(values))
    decades = high - low
    margin = max(0.1 * decades, 0.02)
    step = {"nticks": 6} if decades < 0.8 else {"dtick": 1 if decades > 2.5 else "D2"}
    return titled_axis(
        title, type="log", range=[low - margin, high + margin], tickformat=",.3~r", **step
    )


def ticks_for(names: Sequence[object], most: int = MAX_LABELS) -> dict[str, object]:
    """For things placed at 0, 1, 2 and so on, as their names may repeat."""
    shown = range(0, len(names), math.ceil(len(names) / most))
    labels = [label_of(names[index]) for index in shown]
    return {"tickvals": list(shown), "ticktext": labels, "showgrid": False}


def rule_at(axis: str, at: float, label: str) -> dict[str, object]:
    """A dashed line across the chart."""
    across = "y" if axis == "x" else "x"
    ends = {f"{axis}0": at, f"{axis}1": at, f"{across}0": 0, f"{across}1": 1}
    return {
        "type": "line",
        f"{across}ref": "paper",
        **ends,
        "line": {"color": RULE_COLOUR, "width": 1.25, "dash": "dash"},
        "label": {"text": label, "textposition": "end", "font": {"size": 11}},
    }
