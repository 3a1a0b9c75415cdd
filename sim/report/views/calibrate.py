"""`sim calibrate`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sim.latency.profile import DeviceProfile
from sim.report.chart import FAINT, Chart, dots, line, log_axis
from sim.report.page import Page, Table
from sim.report.text import percent, seconds

if TYPE_CHECKING:
    from sim.studies.calibrate import Calibration, Series

_MOST_POINTS_DRAWN = 3000


def page(result: Calibration) -> Page:
    profile = result.profile
    errors = " and ".join(f"{percent(series.error)} on {what}" for what, series in result.series.items())
    answer = [f"The profile is off by {errors}, on points that the fit did not see.", f"Source: {profile.source}."]
    if isinstance(profile, DeviceProfile):
        rates = [
            ("attention", f"{profile.attention.flops_per_s / 1e9:,.0f} GFLOP/s"),
            ("matrix products", f"{profile.matmul.flops_per_s / 1e9:,.0f} GFLOP/s"),
            ("fetching weights", f"{profile.matmul.bytes_per_s / 1e9:,.0f} GB/s"),
            ("overhead of a request", seconds(profile.overhead.request_s)),
            ("scale on linear layers", f"{profile.overhead.linear_scale:.2f}"),
            ("scale on attention", f"{profile.overhead.attention_scale:.2f}"),
        ]
    else:
        rates = [
            ("overhead of a request", seconds(profile.overhead_s)),
            ("a million new tokens", seconds(profile.prefill_s)),
            ("and their square", seconds(profile.attention_s)),
            ("a million cached tokens", seconds(profile.read_s)),
        ]
    first_tokens = [[f"{cached:,}", f"{new:,}", seconds(ttft_s)] for cached, new, ttft_s in result.examples]
    tables = [
        Table(["Fitted", ""], rates),
        Table(["Cached tokens", "new", "first token"], first_tokens, text_columns=()),
    ]
    figures = [(f"Error on {what}", percent(series.error)) for what, series in result.series.items()]
    return Page(answer, tables, result.assumptions, figures)


def charts(result: Calibration) -> list[Chart]:
    return [_fit_chart(what, series) for what, series in result.series.items()]


def _fit_chart(what: str, series: Series) -> Chart:
    step = math.ceil(len(series.sizes) / _MOST_POINTS_DRAWN)
    names = [", ".join(f"{count:,} {name}" for name, count in sizes.items()) for sizes in series.sizes[::step]]
    measured_ms = [1000 * time_s for time_s in series.measured_s[::step]]
    fitted_ms = [1000 * time_s for time_s in series.predicted_s[::step]]
    ends = [min(measured_ms), max(measured_ms)]
    return Chart(
        title=f"Measured against fitted: {what}",
        caption="Each point as predicted by a fit that did not see it.",
        series=[
            line("exact", ends, ends, FAINT, "dot"),
            dots(what, measured_ms, fitted_ms, symbol="circle-open", text=names),
        ],
        x=log_axis("measured, in milliseconds"),
        y=log_axis("fitted, in milliseconds"),
        height=400,
    )
