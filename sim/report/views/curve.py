"""`sim curve`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.report.chart import (
    COLOURS,
    FAINT,
    INK,
    Chart,
    Guide,
    dots,
    duration_axis,
    guide_lines,
    line,
    log_axis,
    share_axis,
)
from sim.report.page import Page, Table
from sim.report.text import percent, span, tokens
from sim.units import Duration, counted

if TYPE_CHECKING:
    from sim.studies.curve import AtCapacity, Curve

_POLICY_SYMBOLS = ("x-thin", "triangle-up-open", "square-open", "circle-open")


def page(curve: Curve) -> Page:
    answer = [
        f"An unlimited cache hits {percent(curve.ceiling)} of the tokens of {counted(curve.requests, 'request')}."
    ]
    figures = [("Ceiling", percent(curve.ceiling)), ("Distinct tokens", tokens(curve.distinct_tokens))]
    if curve.knee:
        answer.append(
            f"LRU reaches 90% of that with {_size(curve.reaches['90'])}. "
            f"The knee is at {_size(curve.knee)}, with {percent(curve.knee.hit_rate)}."
        )
        figures += [("90% of the ceiling", _size(curve.reaches["90"])), ("Knee", _size(curve.knee))]
    return Page(answer, _tables(curve), curve.assumptions, figures)


def charts(curve: Curve) -> list[Chart]:
    ttls_s, hit_rates, mean_tokens = zip(*curve.ttl_curve, strict=True)
    listed = [point for point in curve.ttl if point.seconds > 0]  # a log axis has no place for 0
    peaks = dots("peak", [point.seconds for point in listed], [point.peak_tokens for point in listed])
    return [
        capacity_chart(curve),
        Chart(
            title="Hit rate at every TTL",
            caption="With unlimited memory.",
            series=[line("hit rate", ttls_s, hit_rates, COLOURS["read"])],
            x=duration_axis("TTL"),
            y=share_axis("hit rate"),
        ),
        Chart(
            title="Memory held at every TTL",
            caption="What that TTL needs.",
            series=[line("mean", ttls_s, mean_tokens, FAINT), peaks],
            x=duration_axis("TTL"),
            y=log_axis("tokens held", abbreviated=True),
        ),
    ]


def capacity_chart(curve: Curve, *guides: Guide) -> Chart:
    """LRU as a line, and each other policy as dots at the sizes where it was replayed."""
    sizes, hit_rates = zip(*curve.lru_curve, strict=True)
    series = [line("lru", sizes, hit_rates, COLOURS["read"])]
    policies = dict.fromkeys(point.policy for point in curve.capacity if point.policy != "lru")
    for policy, symbol in zip(policies, _POLICY_SYMBOLS, strict=False):
        points = [point for point in curve.capacity if point.policy == policy and point.tokens]
        series.append(
            dots(policy, [point.tokens for point in points], [point.hit_rate for point in points], INK, symbol)
        )
    caption = "One cache that serves all the traffic. Past the knee, more memory buys little."
    if knee := curve.knee:
        series.append(dots("knee", [knee.tokens], [knee.hit_rate], INK, "circle-open", size=13))
        if knee.gib:
            caption += f" A million tokens take {knee.gib / knee.tokens * 1e6:,.0f} GiB."
    return Chart(
        title="Hit rate at every cache size",
        caption=caption,
        series=series,
        x=log_axis("tokens of cache", abbreviated=True),
        y=share_axis("hit rate"),
        layout=guide_lines(Guide("ceiling", "y", curve.ceiling), *guides),
    )


def _tables(curve: Curve) -> list[Table]:
    has_gib = any(point.gib is not None for point in curve.capacity)  # as it has for a model of known shape
    header = ["tokens", "GiB", "hit rate", "GPU time saved"] if has_gib else ["tokens", "hit rate"]
    landmarks = [("knee", curve.knee)] if curve.knee else []
    landmarks += [(f"{share}% of the ceiling", point) for share, point in curve.reaches.items()]
    return [
        Table(["LRU size", *header], [[name, *_capacity_cells(point)] for name, point in landmarks]),
        Table(["Policy", *header], [[point.policy, *_capacity_cells(point)] for point in curve.capacity]),
        _ttl_table(curve, has_gib),
    ]


def _capacity_cells(point: AtCapacity) -> list[str]:
    if point.gib is None:
        return [tokens(point.tokens), percent(point.hit_rate)]
    return [tokens(point.tokens), f"{point.gib:,.1f}", percent(point.hit_rate), span(point.gpu_seconds_saved or 0)]


def _ttl_table(curve: Curve, has_gib: bool) -> Table:
    header = ["TTL", "hit rate", "mean tokens held", "peak"]
    rows = [
        [str(Duration(point.seconds)), percent(point.hit_rate), tokens(point.mean_tokens), tokens(point.peak_tokens)]
        for point in curve.ttl
    ]
    if has_gib:
        header.append("peak GiB")
        for row, point in zip(rows, curve.ttl, strict=True):
            row.append(f"{point.peak_gib or 0:,.1f}")
    return Table(header, rows)


def _size(point: AtCapacity) -> str:
    return f"{tokens(point.tokens)} tokens" + ("" if point.gib is None else f" ({point.gib:,.1f} GiB)")
