"""A chart as Plotly takes it, and the colours, each of which means one thing in every report."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sim.report.text import printable

Spec = dict[str, Any]

# Paul Tol's schemes, which colour-blind readers can tell apart. What has no colour here is drawn in INK or FAINT.
COLOURS = {
    "read": "#4477AA",
    "written": "#DDCC77",
    "plain input": "#BBBBBB",
    "output": "#555555",
    "pings": "#88CCEE",
    "race": "#CC6677",
    "expired": "#882255",
    "evicted": "#999933",
    "routed away": "#332288",
    "prompt changed": "#EE7733",
    "markers": "#44AA99",
    "unexplained": "#117733",
}
INK, FAINT = "#1A1A1A", "#9A9A9A"


@dataclass
class Chart:
    title: str
    caption: str
    series: Sequence[Spec]
    x: Spec
    y: Spec
    layout: Spec = field(default_factory=dict)
    height: int = 320


def colour_name(cause: str) -> str:
    """There are too many causes for a colour each."""
    if cause.endswith("_changed"):
        return "prompt changed"
    return (
        "markers"
        if cause in ("below_minimum", "no_marker", "lookback", "longer_ttl", "rejected")
        else cause.replace("_", " ")
    )


def axis(title: str, **more: Any) -> Spec:
    return {"title": {"text": title}, **more}


def share_axis(title: str) -> Spec:
    return axis(title, tickformat=".0%", hoverformat=".1%", rangemode="tozero")


def log_axis(title: str, tickformat: str = ",~r") -> Spec:
    ticks = [digit * 10.0**power for power in range(-4, 13) for digit in (1, 3)]
    return axis(title, type="log", tickvals=ticks, tickformat=tickformat, hoverformat=".3~" + tickformat[-1])


def duration_axis(title: str) -> Spec:
    ticks = {1: "1 s", 10: "10 s", 60: "1 min", 300: "5 min", 3600: "1 h", 86_400: "1 day", 30 * 86_400: "30 days"}
    return axis(
        title, type="log", tickvals=list(ticks), ticktext=list(ticks.values()), hoverformat=",.3~r", ticksuffix=" s"
    )


def line(name: str, x: Any, y: Any, colour: str = INK, dash: str = "solid", **more: Any) -> Spec:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": x,
        "y": y,
        "line": {"color": colour, "dash": dash},
        **more,
    }


def dots(name: str, x: Any, y: Any, colour: str = INK, symbol: str = "circle", size: int = 8, **more: Any) -> Spec:
    marker = {"color": colour, "symbol": symbol, "size": size, "line": {"color": colour, "width": 1.5}}
    return {"type": "scatter", "mode": "markers", "name": name, "x": x, "y": y, "marker": marker, **more}


def bars(name: str, x: Any, y: Any, colour: Any = None, **more: Any) -> Spec:
    return {
        "type": "bar",
        "name": name,
        "x": x,
        "y": y,
        "marker": {"color": COLOURS[name] if colour is None else colour},
        **more,
    }


def rules(direction: str, marks: dict[str, float], logarithmic: bool = False) -> Spec:
    """Labelled lines across a chart, at these values of x or of y."""
    other = "y" if direction == "x" else "x"
    spanning = {
        f"{other}ref": "paper",
        f"{other}0": 0,
        f"{other}1": 1,
        "line": {"color": INK, "dash": "dot", "width": 1},
    }
    anchored = {f"{other}ref": "paper", other: 1 if direction == "x" else 0.01, "showarrow": False, "yanchor": "bottom"}
    return {
        "shapes": [{"type": "line", f"{direction}0": at, f"{direction}1": at, **spanning} for at in marks.values()],
        "annotations": [
            {"text": name, direction: float(np.log10(at)) if logarithmic else at, **anchored}
            for name, at in marks.items()
        ],
    }


def label(name: str, width: int = 30) -> str:
    """Text from a log. Plotly would take tags in it for markup."""
    text = printable(name)
    return html.escape(text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}", quote=False)
