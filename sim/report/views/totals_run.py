"""`sim run` on daily or hourly totals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.report.chart import COLOURS, INK, Chart, axis, bars, line, share_axis
from sim.report.page import Page, Table
from sim.report.text import dollars, percent, span, tokens

if TYPE_CHECKING:
    from sim.studies.run.totals import PeriodSums, Summary, Sums

_KINDS = {"read": "read", "write": "written", "input": "plain input", "output": "output", "web_search": "web searches"}
_HEADER = ("prompt tokens", "hit rate", "read:write", "cost")


def page(summary: Summary) -> Page:
    def row(name: str, sums: Sums) -> list[str]:
        cost = dollars(sums.cost, summary.cost)
        return [name, tokens(sums.prompt_tokens), percent(sums.hit_rate), _per_write(sums), cost]

    tables = [
        _bill_table(summary),
        Table(["Model", *_HEADER], [row(sums.model or "not named", sums) for sums in summary.by_model], most_rows=10),
        Table([f"{summary.period.title()} (UTC)", *_HEADER], [row(_when(summary, s), s) for s in summary.over_time]),
    ]
    figures = [
        ("Bill", dollars(summary.cost)),
        ("Without caching", dollars(summary.cost_uncached, summary.cost)),
        ("Hit rate", percent(summary.hit_rate)),
        ("Reads for each write", _per_write(summary)),
    ]
    return Page(_answer(summary), tables, summary.assumptions, figures)


def charts(summary: Summary) -> list[Chart]:
    periods, time = summary.over_time, axis("time (UTC)", type="date")
    x = [sums.start.removesuffix("Z") for sums in periods]  # Plotly knows no time zones

    def course(name: str, values: list[float | None], colour: str) -> list[dict[str, object]]:
        return [line(name, x, values, colour, mode="lines+markers")] if any(v is not None for v in values) else []

    costs = {name: [sums.bill[kind] for sums in periods] for kind, name in _KINDS.items()}
    return [
        Chart(
            f"The bill by {summary.period}",
            "By kind of token, at list prices.",
            [bars(name, x, cost, COLOURS.get(name, INK)) for name, cost in costs.items() if any(cost)],
            time,
            axis("dollars", tickprefix="$", hoverformat=",.4~r"),
            {"barmode": "stack"},
        ),
        Chart(
            "Hit rate over time",
            "The share of prompt tokens that was read from the cache.",
            course("hit rate", [sums.hit_rate for sums in periods], COLOURS["read"]),
            time,
            share_axis("share of prompt tokens"),
        ),
        Chart(
            "Reads for each write",
            "It falls when entries lapse or prompts change before they are used again.",
            course("read:write", [sums.read_to_write for sums in periods], INK),
            time,
            axis("tokens read for each one written", rangemode="tozero", hoverformat=",.1f"),
        ),
    ]


def _answer(summary: Summary) -> list[str]:
    cost = "the bill is not known" if summary.cost is None else f"{dollars(summary.cost)} as recorded"
    if summary.cost_uncached is not None and summary.hit_rate is not None:
        cost += f", {dollars(summary.cost_uncached, summary.cost)} without caching"
    first = f"Totals over {span(summary.duration_s)}: {cost}."
    if summary.hit_rate is None:
        return [first, "They have no cache counters, so the hit rate is not known."]
    second = f"The hit rate is {percent(summary.hit_rate)}"
    known = [sums for sums in summary.over_time if sums.hit_rate is not None]
    lowest = min(known, key=lambda sums: sums.hit_rate or 0)
    if percent(lowest.hit_rate) != percent(summary.hit_rate):
        second += f" ({percent(lowest.hit_rate)} in the worst {summary.period}, {_when(summary, lowest)})"
    if summary.read_to_write is not None:
        second += f", with {_per_write(summary)} tokens read for each one written"
    return [first, f"{second}."]


def _bill_table(summary: Summary) -> Table:
    kinds = {
        "cache reads": (summary.cache_read_input_tokens, summary.bill["read"]),
        "cache writes": (summary.cache_creation_input_tokens, summary.bill["write"]),
        "plain input": (summary.input_tokens, summary.bill["input"]),
        "output": (summary.output_tokens, summary.bill["output"]),
    }
    rows = [[kind, f"{count:,}", dollars(cost, summary.cost)] for kind, (count, cost) in kinds.items()]
    if summary.web_searches:
        fees = dollars(summary.bill["web_search"] or None, summary.cost)
        rows.append([f"web searches ({summary.web_searches:,})", "", fees])
    rows.append(["total", f"{summary.prompt_tokens + summary.output_tokens:,}", dollars(summary.cost)])
    return Table(["Bill", "tokens", "cost"], rows)


def _per_write(sums: Sums) -> str:
    return "-" if sums.read_to_write is None else f"{sums.read_to_write:,.1f}"


def _when(summary: Summary, sums: PeriodSums) -> str:
    day, _, clock = sums.start.removesuffix("Z").partition("T")
    return f"{day} {clock}" if summary.period == "hour" else day
