"""`sim run` on a hosted API."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from sim.report.chart import COLOURS, INK, Chart, line, share_axis
from sim.report.page import Page, Table
from sim.report.text import dollars, percent, seconds, span
from sim.report.views.common import (
    bill_chart,
    first_tokens_chart,
    gaps_chart,
    latency_table,
    misses_table,
    prefixes_chart,
    time_axis,
    token_shares_chart,
)
from sim.report.views.recorded import beside_the_log, bill_figures, score_tables
from sim.units import counted

if TYPE_CHECKING:
    from sim.studies.run.hosted import Summary
    from sim.studies.run.hosted_series import HostedSeries


def page(summary: Summary) -> Page:
    times = {
        "first token, hits": summary.ttft_hit_s,
        "first token, misses": summary.ttft_miss_s,
        "whole call": summary.total_s,
    }
    tables = [
        _bill_table(summary),
        *([] if summary.basis == "sizes_only" else [_routes_table(summary)]),
        latency_table(times),
        misses_table(summary.causes, summary.cost),
    ]
    figures = [
        *bill_figures(summary.basis, summary.recorded, summary.cost),
        ("Without caching", dollars(summary.cost_uncached, summary.cost)),
        ("Hit rate", "not known" if summary.basis == "sizes_only" else percent(summary.hit_rate)),
        ("Median first token", seconds(summary.ttft_s.p50)),
    ]
    return Page(_answer(summary), tables + score_tables(summary.recorded), summary.assumptions, figures)


def charts(summary: Summary, series: HostedSeries) -> list[Chart]:
    return [
        bill_chart(summary.bill, summary.bill_uncached),
        token_shares_chart(series.token_shares, series.period),
        prefixes_chart(series.prefixes, series.period),
        gaps_chart(series.gaps),
        first_tokens_chart(series.first_tokens),
        _against_the_log_chart(series),
    ]


def _answer(summary: Summary) -> list[str]:
    bill, uncached = dollars(summary.cost), dollars(summary.cost_uncached, summary.cost)
    costs = f"{bill} with caching, {uncached} without"
    if summary.basis == "recorded":
        costs = f"{bill} as recorded, {uncached} without caching"
    elif summary.basis == "sizes_only":
        costs = f"{bill} if nothing was cached"
    first = f"{counted(summary.requests, 'request')} over {span(summary.duration_s)}: {costs}."
    if summary.basis == "what_if" and (refused := summary.causes.get("rejected")):
        first += f" That leaves out {counted(refused.requests, 'request')} that would be refused."
    return [first, *beside_the_log(summary.basis, summary.recorded, summary.requests, summary.cost), _effect(summary)]


def _effect(summary: Summary) -> str:
    if summary.basis == "sizes_only":
        return "The log has only the sizes of its prompts, so what caching saves is not known."
    if summary.saving is None or not summary.prefix_saving:
        return "Caching makes no difference."
    effect = f"{'saves' if summary.saving > 0 else 'adds'} {percent(abs(summary.saving))}"
    return f"Caching {effect} on the whole bill and {percent(abs(summary.prefix_saving))} on the cached prefix."


def _bill_table(summary: Summary) -> Table:
    def row(kind: str, tokens: int | None, cost: float, cost_uncached: float | None = None) -> list[str]:
        return [
            kind,
            "" if tokens is None else f"{tokens:,}",
            dollars(cost, summary.cost),
            "" if cost_uncached is None else dollars(cost_uncached, summary.cost),
        ]

    bill, uncached = summary.bill, summary.bill_uncached
    rows = [
        row("cache reads", summary.cache_read_input_tokens, bill.read),
        row("cache writes", summary.cache_creation_input_tokens, bill.write),
        row("plain input", summary.input_tokens, bill.input, uncached.input),
        row("output", summary.output_tokens, bill.output, uncached.output),
    ]
    if bill.pings:
        rows.append(row("pings, warm-ups", None, bill.pings))
    if bill.other:
        rows.append(row("fees, other passes", None, bill.other, uncached.other))
    rows.append(row("total", summary.prompt_tokens + summary.output_tokens, summary.cost, summary.cost_uncached))
    return Table(["Bill", "tokens", "with caching", "without"], rows)


def _routes_table(summary: Summary) -> Table:
    groups = summary.by_model_and_route
    rows = [_all_routes_row(summary)] if len(groups) > 1 else []
    for group in groups:
        model = re.sub(r"-20\d{6}$", "", group.model)  # without the date of its release
        rows.append(
            [
                f"{model} {group.route}" if group.route else model,
                f"{group.requests:,}",
                percent(group.hit_rate),
                percent(group.eligible_hit_rate),
                "-" if group.read_to_write is None else f"{group.read_to_write:,.1f}",
                dollars(group.cost, summary.cost),
            ]
        )
    return Table(["Model, route", "requests", "hit rate", "eligible", "read:write", "cost"], rows, most_rows=6)


def _all_routes_row(summary: Summary) -> list[str]:
    read, written = summary.cache_read_input_tokens, summary.cache_creation_input_tokens
    of_eligible = percent(read / summary.eligible_tokens if summary.eligible_tokens else None)
    per_write = f"{read / written:,.1f}" if written else "-"
    return ["all", f"{summary.requests:,}", percent(summary.hit_rate), of_eligible, per_write, dollars(summary.cost)]


def _against_the_log_chart(series: HostedSeries) -> Chart:
    time, lines = time_axis(series.period), []
    for name, totals in series.against_the_log.items():
        x = time.at(totals.middles_s)
        lines.append(line(f"{name}, simulated", x, totals.simulated, COLOURS[name], width=5))
        lines.append(line(f"{name}, recorded", x, totals.recorded, INK, "dot" if name == "read" else "dash"))
    caption = "Running totals, each pair against its larger end. Where the rules are right, the lines lie together."
    return Chart("Simulated beside recorded", caption, lines, time.spec, share_axis("share so far"))
