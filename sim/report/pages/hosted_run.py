import re
from os.path import basename

from sim.report.page import Page, Table
from sim.report.pages.common import latency_table, misses_table
from sim.report.text import dollars, percent, seconds, span
from sim.studies.run.hosted import Summary
from sim.studies.run.score import Counters, Recorded
from sim.units import counted

_APART = {"warm_start": "on a warm cache", "server_tools": "with server tools"}


def page(summary: Summary) -> Page:
    times = {
        "first token, hits": summary.ttft_hit_s,
        "first token, misses": summary.ttft_miss_s,
        "whole call": summary.total_s,
    }
    tables = [_bill(summary), _routes(summary), latency_table(times), misses_table(summary.causes, summary.cost)]
    figures = [
        ("Bill", dollars(summary.cost)),
        ("Without caching", dollars(summary.cost_uncached, summary.cost)),
        ("Hit rate", percent(summary.hit_rate)),
        ("Median first token", seconds(summary.ttft_s.p50)),
    ]
    return Page(_answer(summary), tables + _score(summary.recorded), summary.assumptions, figures)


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


def _bill(summary: Summary) -> Table:
    bill, uncached, scale = summary.bill, summary.bill_uncached, summary.cost
    rows = [
        ("cache reads", summary.cache_read_input_tokens, bill.read, None),
        ("cache writes", summary.cache_creation_input_tokens, bill.write, None),
        ("plain input", summary.input_tokens, bill.input, uncached.input),
        ("output", summary.output_tokens, bill.output, uncached.output),
        *[("pings, warm-ups", None, bill.pings, None)] * bool(bill.pings),
        ("total", summary.prompt_tokens + summary.output_tokens, summary.cost, summary.cost_uncached),
    ]
    return Table(
        ["Bill", "tokens", "with caching", "without"],
        [
            [
                kind,
                "" if tokens is None else f"{tokens:,}",
                dollars(cost, scale),
                "" if without is None else dollars(without, scale),
            ]
            for kind, tokens, cost, without in rows
        ],
    )


def _routes(summary: Summary) -> Table:
    groups = summary.by_model_and_route
    rows = [
        [
            re.sub(r"-20\d{6}$", "", group.model) + (f" {group.route}" if group.route else ""),
            f"{group.requests:,}",
            percent(group.hit_rate),
            percent(group.eligible_hit_rate),
            "-" if group.read_to_write is None else f"{group.read_to_write:,.1f}",
            dollars(group.cost, summary.cost),
        ]
        for group in groups
    ]
    if len(groups) > 1:
        read, written = summary.cache_read_input_tokens, summary.cache_creation_input_tokens
        of_eligible = percent(read / summary.eligible_tokens if summary.eligible_tokens else None)
        per_write = f"{read / written:,.1f}" if written else "-"
        rows.insert(
            0,
            ["all", f"{summary.requests:,}", percent(summary.hit_rate), of_eligible, per_write, dollars(summary.cost)],
        )
    return Table(["Model, route", "requests", "hit rate", "eligible", "read:write", "cost"], rows, most_rows=6)


def _score(recorded: Recorded | None) -> list[Table]:
    if not recorded:
        return []

    def cells(counters: Counters) -> list[str]:
        tokens = (counters.cache_read_input_tokens, counters.cache_creation_input_tokens, counters.input_tokens)
        return [*(f"{count:,}" for count in tokens), dollars(counters.cost)]

    rows, notes = [], []
    for name, group in recorded.score.items():
        right = f"{group.in_right_class:,} of {group.requests:,}"
        if name == "ordinary":
            rows += [["simulated", *cells(group.simulated)], ["recorded", *cells(group.recorded)]]
            share = percent(group.in_right_class / group.requests)
            notes.append(f"{right} calls ({share}) in the right class: read, write, both, neither.")
        else:
            costs = " against ".join(cells(side)[-1] for side in (group.simulated, group.recorded))
            notes.append(f"Apart, {_APART[name]}: {right} right, {costs} recorded.")
    worst = [
        [
            f"{basename(case.file or '')}:{case.line}",
            *(" / ".join(cells(side)[:2]) for side in (case.simulated, case.recorded)),
        ]
        for case in recorded.disagreements
    ]
    return [
        Table(["Against the log", "read", "written", "plain", "cost"], rows, notes=notes),
        Table(["Furthest off", "simulated read / written", "recorded"], worst, most_rows=2),
    ]
