"""`sim run` on one screen."""

import re
from collections.abc import Iterable, Sequence
from os.path import basename

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from sim.report.text import dollars, percent, printable, seconds, span
from sim.studies.run import Summary
from sim.studies.score import Counters, Recorded
from sim.units import counted

_MOST_ROUTES = 8
_APART = {"warm_start": "on a warm cache", "server_tools": "with server tools"}
_CAUSES = {
    "rejected": "the provider refuses these",
    "below_minimum": "the prefix is too short to cache",
    "no_marker": "no marker ends the shared prefix",
    "race": "the entry was still being written",
    "expired": "the entry had lapsed",
    "evicted": "pushed out for space",
    "lookback": "too far behind every marker",
    "longer_ttl": "a later marker has a longer TTL",
    "unexplained": "missed, though rules allow a hit",
}


def show_run(summary: Summary, console: Console) -> None:
    console.print(_headline(summary))
    for table in (_bill(summary), _routes(summary), _latency(summary), _misses(summary)):
        if table.row_count:
            console.print()
            console.print(table)
    if summary.recorded:
        console.print()
        console.print(_score(summary.recorded))
    console.print()
    console.print(Text("Assumptions", "bold"))
    notes = Table.grid(padding=(0, 1))
    notes.add_column()
    notes.add_column(overflow="fold")
    for sentence in summary.assumptions:
        notes.add_row("-", Text(printable(sentence)))
    console.print(notes)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Sequence[int] = (0,)) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        is_text = index in text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _headline(summary: Summary) -> Text:
    costs = f"{dollars(summary.cost)} with caching, {dollars(summary.cost_uncached, summary.cost)} without"
    text = Text.assemble(f"{counted(summary.requests, 'request')} over {span(summary.duration_s)}: ", (costs, "bold"))
    if summary.saving is None or not summary.prefix_saving:
        return text + ".\nCaching makes no difference."
    verb, colour = ("saves", "green") if summary.saving > 0 else ("adds", "red")
    effect = f"{verb} {percent(abs(summary.saving))}"
    rest = f" on the whole bill and {percent(abs(summary.prefix_saving))} on the cached prefix."
    return Text.assemble(text, ".\nCaching ", (effect, f"bold {colour}"), rest)


def _bill(summary: Summary) -> Table:
    bill, uncached, scale = summary.bill, summary.bill_uncached, summary.cost
    rows = [
        ("cache reads", summary.cache_read_input_tokens, bill.read, None),
        ("cache writes", summary.cache_creation_input_tokens, bill.write, None),
        ("plain input", summary.input_tokens, bill.input, uncached.input),
        ("output", summary.output_tokens, bill.output, uncached.output),
        ("total", summary.prompt_tokens + summary.output_tokens, summary.cost, summary.cost_uncached),
    ]
    return _table(
        ["Bill", "tokens", "with caching", "without"],
        [
            [kind, f"{tokens:,}", dollars(cost, scale), "" if without is None else dollars(without, scale)]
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
        for group in groups[:_MOST_ROUTES]
    ]
    if rest := groups[_MOST_ROUTES:]:
        cost = dollars(sum(group.cost for group in rest), summary.cost)
        rows.append([f"{len(rest):,} more in --json", f"{sum(group.requests for group in rest):,}", "", "", "", cost])
    if len(groups) > 1:
        read, written = summary.cache_read_input_tokens, summary.cache_creation_input_tokens
        of_eligible = percent(read / summary.eligible_tokens if summary.eligible_tokens else None)
        per_write = f"{read / written:,.1f}" if written else "-"
        rows.append(
            ["all", f"{summary.requests:,}", percent(summary.hit_rate), of_eligible, per_write, dollars(summary.cost)]
        )
    return _table(["Model, route", "requests", "hit rate", "eligible", "read:write", "cost"], rows)


def _latency(summary: Summary) -> Table:
    times = {
        "first token, hits": summary.ttft_hit_s,
        "first token, misses": summary.ttft_miss_s,
        "whole call": summary.total_s,
    }
    return _table(
        ["Latency", "requests", "mean", "p50", "p90", "p99"],
        [
            [name, f"{time.requests:,}", *map(seconds, (time.mean, time.p50, time.p90, time.p99))]
            for name, time in times.items()
            if time.requests
        ],
    )


def _misses(summary: Summary) -> Table:
    return _table(
        ["Misses", "requests", "tokens", "cost", ""],
        [
            [cause, f"{loss.requests:,}", f"{loss.tokens:,}", dollars(loss.cost, summary.cost), _CAUSES[cause]]
            for cause, loss in summary.causes.items()
            if cause != "none"
        ],
        text_columns=(0, 4),
    )


def _score(recorded: Recorded) -> Group:
    def cells(counters: Counters) -> list[str]:
        tokens = (counters.cache_read_input_tokens, counters.cache_creation_input_tokens, counters.input_tokens)
        return [*(f"{count:,}" for count in tokens), "-" if counters.cost is None else dollars(counters.cost)]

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
        for case in recorded.disagreements[:3]
    ]
    tables = (
        _table(["Against the log", "read", "written", "plain", "cost"], rows),
        _table(["Furthest off", "simulated read / written", "recorded"], worst),
    )
    totals, disagreements = ([table] if table.row_count else [] for table in tables)
    return Group(*totals, *map(Text, notes), *disagreements)
