"""`sim run` on a hosted API."""

from __future__ import annotations

import re
from os.path import basename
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
from sim.units import counted

if TYPE_CHECKING:
    from sim.studies.run.hosted import Summary
    from sim.studies.run.hosted_series import HostedSeries
    from sim.studies.run.score import Counters, Recorded

_SCORED_APART = {"warm_start": "on a warm cache", "server_tools": "with server tools"}


def page(summary: Summary) -> Page:
    times = {
        "first token, hits": summary.ttft_hit_s,
        "first token, misses": summary.ttft_miss_s,
        "whole call": summary.total_s,
    }
    tables = [
        _bill_table(summary),
        _routes_table(summary),
        latency_table(times),
        misses_table(summary.causes, summary.cost),
    ]
    figures = [
        ("Bill", dollars(summary.cost)),
        ("Without caching", dollars(summary.cost_uncached, summary.cost)),
        ("Hit rate", percent(summary.hit_rate)),
        ("Median first token", seconds(summary.ttft_s.p50)),
    ]
    return Page(_answer(summary), tables + _score_tables(summary.recorded), summary.assumptions, figures)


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
    costs = f"{dollars(summary.cost)} with caching, {dollars(summary.cost_uncached, summary.cost)} without"
    first = f"{counted(summary.requests, 'request')} over {span(summary.duration_s)}: {costs}."
    if summary.saving is None or not summary.prefix_saving:
        return [first, "Caching makes no difference."]
    effect = f"{'saves' if summary.saving > 0 else 'adds'} {percent(abs(summary.saving))}"
    return [
        first,
        f"Caching {effect} on the whole bill and {percent(abs(summary.prefix_saving))} on the cached prefix.",
    ]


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


def _score_tables(recorded: Recorded | None) -> list[Table]:
    """How near the simulation comes to the log's own counters, and where it is furthest off."""
    if not recorded:
        return []
    rows, notes = [], []
    for name, group in recorded.score.items():
        right = f"{group.in_right_class:,} of {group.requests:,}"
        if name == "ordinary":
            rows += [_counters_row("simulated", group.simulated), _counters_row("recorded", group.recorded)]
            share = percent(group.in_right_class / group.requests)
            notes.append(f"{right} calls ({share}) in the right class: read, write, both, neither.")
        else:
            costs = f"{dollars(group.simulated.cost)} against {dollars(group.recorded.cost)}"
            notes.append(f"Apart, {_SCORED_APART[name]}: {right} right, {costs} recorded.")
    worst = [
        [
            f"{basename(case.file or '')}:{case.line}",
            _read_and_written(case.simulated),
            _read_and_written(case.recorded),
        ]
        for case in recorded.disagreements
    ]
    return [
        Table(["Against the log", "read", "written", "plain", "cost"], rows, notes=notes),
        Table(["Furthest off", "simulated read / written", "recorded"], worst, most_rows=2),
    ]


def _counters_row(name: str, counters: Counters) -> list[str]:
    tokens = (counters.cache_read_input_tokens, counters.cache_creation_input_tokens, counters.input_tokens)
    return [name, *(f"{count:,}" for count in tokens), dollars(counters.cost)]


def _read_and_written(counters: Counters) -> str:
    return f"{counters.cache_read_input_tokens:,} / {counters.cache_creation_input_tokens:,}"


def _against_the_log_chart(series: HostedSeries) -> Chart:
    time, lines = time_axis(series.period), []
    for name, totals in series.against_the_log.items():
        x = time.at(totals.middles_s)
        lines.append(line(f"{name}, simulated", x, totals.simulated, COLOURS[name], width=5))
        lines.append(line(f"{name}, recorded", x, totals.recorded, INK, "dot" if name == "read" else "dash"))
    caption = "Running totals, each pair against its larger end. Where the rules are right, the lines lie together."
    return Chart("Simulated beside recorded", caption, lines, time.spec, share_axis("share so far"))
