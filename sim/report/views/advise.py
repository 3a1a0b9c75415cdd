"""`sim advise`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.report.chart import FAINT, INK, Chart, Guide, Spec, axis, bars, guide_lines
from sim.report.page import Item, Page, Table
from sim.report.text import cents, dollars, percent, set_options, span
from sim.report.views.common import bill_chart, gaps_chart, token_shares_chart
from sim.report.views.explain import headline

if TYPE_CHECKING:
    from sim.studies.advise import Advice, AdviceSummary
    from sim.studies.advise.series import AdviseSeries
    from sim.studies.explain.findings import Finding


def page(summary: AdviceSummary) -> Page:
    bill = summary.baseline.cost
    figures = [("Bill", dollars(bill))]
    if summary.advice:
        best = summary.advice[0]
        answer = [
            f"{best.title} saves {dollars(best.saving, bill)}, {percent(best.share)} of the {dollars(bill)} bill."
        ]
        figures += [("With the best change", dollars(best.cost, bill)), ("Saving", percent(best.share))]
    else:
        answer = [f"No change that was tried lowers the {dollars(bill)} bill."]
    outside = [finding for finding in summary.not_replayed if finding.evidence or finding.cause == "unexplained"]
    best_saving = summary.advice[0].saving if summary.advice else 0
    if larger := [finding for finding in outside if (finding.cost_at_most or finding.cost) > best_saving]:
        answer.insert(0, f"Look first at what no replay can try: {headline(larger[0])}, {_costing(larger[0], bill)}.")
        answer.insert(1, larger[0].fix)
    floor = dollars(summary.floor.cost, bill)
    answer.append(f"No policy could take it below {floor}.")
    figures.append(("Floor", floor))
    items = [_advice_item(number, advice, bill) for number, advice in enumerate(summary.advice, 1)]
    tables = [_not_advised_table(summary), _break_even_table(summary), _peak_minutes_table(summary)]
    return Page(answer, [*items, *tables], summary.assumptions, figures)


def charts(summary: AdviceSummary, series: AdviseSeries) -> list[Chart]:
    return [
        _savings_chart(summary),
        bill_chart(series.bill, series.bill_uncached),
        token_shares_chart(series.token_shares, series.period),
        gaps_chart(series.gaps),
    ]


def _costing(finding: Finding, bill: float) -> str:
    if finding.cost_at_most is None:
        return f"which cost {dollars(finding.cost, bill)}"
    return f"which cost at most {dollars(finding.cost_at_most, bill)}"


def _advice_item(number: int, advice: Advice, bill: float) -> Item:
    saves = [f"{dollars(advice.saving, bill)} ({percent(advice.share)})"]
    if advice.monthly_saving is not None:
        saves.append(f"{cents(advice.monthly_saving)} a month")
    if advice.held_out_share is not None:
        saves.append(f"{percent(advice.held_out_share)} on later traffic")
    if advice.undiscounted_saving is not None:
        saves.append(f"{dollars(advice.undiscounted_saving, bill)} if no kept entry is lost")
    lines = [
        ("Saves", "; ".join(saves)),
        ("TTFT", f"{advice.ttft_change_s:+z.3f} s in the mean"),
        *(("Edit", edit) for edit in advice.edits),
        ("Replay", set_options(advice.set)),
    ]
    return Item(f"{number}. {advice.title}", lines)


def _not_advised_table(summary: AdviceSummary) -> Table:
    bill, changes = summary.baseline.cost, summary.not_advised
    header = ["Does not pay", "saving", "of the bill"]
    rows = [[change.title, dollars(change.saving, bill), percent(change.share)] for change in changes]
    if any(change.undiscounted_saving is not None for change in changes):
        header.append("undiscounted")
        for row, change in zip(rows, changes, strict=True):
            row.append(dollars(change.undiscounted_saving, bill))
    notes = [
        f"Not replayed: {headline(finding)}, {_costing(finding, bill)}. See sim explain."
        for finding in summary.not_replayed
    ]
    return Table(header, rows, notes=notes)


def _break_even_table(summary: AdviceSummary) -> Table:
    header = ["Break-even", "tokens", "reuses", "median gap", "reads per write (reads needed)"]
    rows = [
        [
            prefix.prefix,
            f"{prefix.tokens:,}",
            f"{prefix.reuses:,}",
            span(prefix.median_gap_s),
            "; ".join(f"{at.ttl}: {at.reads_per_write:,.1f} ({at.reads_needed or '-'})" for at in prefix.ttls),
        ]
        for prefix in summary.break_even
    ]
    return Table(header, rows, text_columns=(0, 4), most_rows=5)


def _peak_minutes_table(summary: AdviceSummary) -> Table:
    rows = []
    for peak in summary.peak_minutes:
        minutes = (peak.uncached, peak.cached, peak.with_advice)
        cells = [f"{tokens:,} over" if tokens > peak.limit else f"{tokens:,}" for tokens in minutes]
        rows.append([peak.model, f"{peak.limit:,}", *cells])
    return Table(["Peak minute", "limit", "without caching", "with", "with the advice"], rows)


def _savings_chart(summary: AdviceSummary) -> Chart:
    most_saving = summary.baseline.cost - summary.floor.cost
    # One that loses far more than could be won would flatten the rest.
    not_advised = [change for change in summary.not_advised if change.saving > -2 * most_saving]
    groups = (("advised", summary.advice, INK), ("not advised", not_advised, FAINT))
    return Chart(
        title="What each change saves",
        caption=(
            "Each is a replay of the whole trace, with the change's own costs counted. No policy can pass the floor."
        ),
        series=[_savings_bars(name, changes, colour) for name, changes, colour in groups if changes],
        x=axis("dollars saved", tickformat="$,~r", hoverformat="$,.4~r"),
        y={"autorange": "reversed"},
        layout=guide_lines(Guide("floor", "x", most_saving)),
        height=150 + 30 * (len(summary.advice) + len(not_advised)),
    )


def _savings_bars(name: str, changes: list[Advice], colour: str) -> Spec:
    names = [change.name.replace("_", " ") for change in changes]
    return bars(name, [change.saving for change in changes], names, colour, orientation="h")
