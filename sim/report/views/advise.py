"""`sim advise`."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

from sim.report.chart import FAINT, INK, Chart, Guide, Spec, axis, bars, guide_lines
from sim.report.page import Item, Page, Table
from sim.report.text import cents, dollars, percent, set_options, span
from sim.report.views.common import bill_chart, gaps_chart, token_shares_chart
from sim.report.views.explain import headline

if TYPE_CHECKING:
    from sim.studies.advise import Advice, AdviceSummary
    from sim.studies.advise.series import AdviseSeries
    from sim.studies.advise.summary import Step
    from sim.studies.apply.preview import BeforeAndAfter
    from sim.studies.explain.findings import Finding


def page(summary: AdviceSummary) -> Page:
    bill = summary.baseline.cost
    figures = [("Bill", dollars(bill))]
    if summary.advice:
        best = summary.advice[0]
        answer = _recommendation(summary)
        figures += [("With the best change", dollars(best.cost, bill)), ("Saving", percent(best.share))]
    else:
        now = f", as the traffic has been since {summary.changed_at}" if summary.changed_at else ""
        answer = [f"No change that was tried lowers the {dollars(bill)} bill{now}."]
    outside = [finding for finding in summary.not_replayed if finding.evidence or finding.cause == "unexplained"]
    best_saving = max((advice.saving for advice in summary.advice), default=0)
    if larger := [finding for finding in outside if (finding.cost_at_most or finding.cost) > best_saving]:
        answer.insert(0, f"Look first at what no replay can try: {headline(larger[0])}, {_costing(larger[0], bill)}.")
        answer.insert(1, larger[0].fix)
    floor = dollars(summary.floor.cost, bill)
    answer.append(f"The floor is {floor}, for {summary.floor.covers}.")
    figures.append(("Floor", floor))
    if summary.agents:
        answer.append("On a subscription nothing is billed by the token, and these dollars are list-price equivalents.")
    items: list[Table | Item] = [_advice_item(number, summary) for number in range(1, len(summary.advice) + 1)]
    if summary.example:
        own = next(number for number, advice in enumerate(summary.advice, 1) if not advice.agent)
        items.insert(own, _example_table(summary.example))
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


def _recommendation(summary: AdviceSummary) -> list[str]:
    bill, best = summary.baseline.cost, summary.advice[0]
    saves = f"{_worth(best, summary)}, {percent(best.share)} of the {dollars(bill)} bill"
    if summary.changed_at:
        saves = f"{_worth(best, summary)}, as the traffic has been since {summary.changed_at}"
    sentences = [f"{best.title} {'save' if _is_plural(best) else 'saves'} {saves}."]
    if best.changes_prompt:
        plain = [
            f"the best that does not is number {number}, which saves {_worth(other, summary)}"
            for number, other in enumerate(summary.advice, 1)
            if not other.changes_prompt and other.agent == best.agent
        ]
        sentences.append(f"It changes what the model sees; {plain[0] if plain else 'nothing else pays'}.")
    return sentences


def _worth(advice: Advice, summary: AdviceSummary) -> str:
    """Once the traffic has changed, the saving on the whole trace is not the one to expect."""
    if summary.changed_at:
        return f"{cents(advice.monthly_saving)} a month"
    return dollars(advice.saving, summary.baseline.cost)


def _is_plural(advice: Advice) -> bool:
    """A combination lists its steps, in brackets if it is called after one edit."""
    lists_steps = advice.name.startswith("combination") and len(advice.steps) > 1 and "(" not in advice.title
    return lists_steps or advice.name == "keep_alive"


def _loses(step: Step, bill: float) -> bool:
    return step.saving_alone is not None and step.saving_alone < -0.001 * bill


def _step(step: Step, bill: float) -> str:
    values = f" Today: {step.today}. New: {step.new}." if step.today else ""
    alone = f" On its own this loses {dollars(-(step.saving_alone or 0), bill)}." if _loses(step, bill) else ""
    return f"{step.title}.{values}{alone}"


def _advice_item(number: int, summary: AdviceSummary) -> Item:
    advice, bill = summary.advice[number - 1], summary.baseline.cost
    first = 1 + [other.agent for other in summary.advice].index(advice.agent)
    role = {"part": f"a part of {first}", "alternative": f"an alternative to {first}"}.get(advice.role, advice.role)
    if len({other.agent for other in summary.advice}) > 1:
        role += f", for {advice.agent or 'your application'}"
    lines = [("Saves", _savings(advice, summary))]
    lines += [("Change", _step(step, bill)) for step in advice.steps if step.today or _loses(step, bill)]
    lines += [("How", edit) for edit in advice.edits]
    if advice.changes_prompt:
        lines.append(("Check", "The model will see a different prompt, so evaluate its answers."))
    said = {sentence for earlier in summary.advice[: number - 1] for sentence in earlier.assumes}
    lines += [("Assumes", sentence) for sentence in advice.assumes if sentence not in said]
    if round(advice.ttft_change_s, 3):
        lines.append(("TTFT", f"{advice.ttft_change_s:+.3f} s in the mean"))
    return Item(f"{number}. {advice.title}: {role}", [*lines, ("Replay", set_options(advice.set))])


def _savings(advice: Advice, summary: AdviceSummary) -> str:
    bill = summary.baseline.cost
    saves = [f"{dollars(advice.saving, bill)} ({percent(advice.share)})"]
    if summary.changed_at:
        saves = [_worth(advice, summary), f"{saves[0]} on the whole trace"]
    elif advice.monthly_saving is not None:
        saves.append(f"{cents(advice.monthly_saving)} a month")
    if advice.held_out_share is not None:
        saves.append(f"{percent(advice.held_out_share)} on later traffic")
    if advice.undiscounted_saving is not None and abs(advice.undiscounted_saving - advice.saving) > 0.001 * bill:
        saves.append(f"{dollars(advice.undiscounted_saving, bill)} if no entry is dropped before its TTL")
    return "; ".join(saves)


def _example_table(example: BeforeAndAfter) -> Table:
    rows = [[before, after] for before, after in zip_longest(example.before, example.after, fillvalue="")]
    return Table([f"Request {example.request}, before", "after"], rows, text_columns=(0, 1))


def _not_advised_table(summary: AdviceSummary) -> Table:
    bill, changes = summary.baseline.cost, summary.not_advised
    header = ["Not advised", "saving", "of the bill", "why not"]
    rows = [
        [
            change.title + ("*" if change.is_estimate else ""),
            dollars(change.saving, bill),
            percent(change.share),
            str(change.reason),
        ]
        for change in changes
    ]
    notes = ["* Estimated from a sample."] if any(change.is_estimate for change in changes) else []
    notes += [
        f"Not replayed: {headline(finding)}, {_costing(finding, bill)}. "
        + (finding.fix if summary.agents else "See sim explain.")
        for finding in summary.not_replayed
    ]
    return Table(header, rows, text_columns=(0, 3), notes=notes)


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
        caption=("Each is a replay, with the change's own costs counted. None can pass the floor."),
        series=[_savings_bars(name, changes, colour) for name, changes, colour in groups if changes],
        x=axis("dollars saved", tickformat="$,~r", hoverformat="$,.4~r"),
        y={"autorange": "reversed"},
        layout=guide_lines(Guide("floor", "x", most_saving)),
        height=150 + 30 * (len(summary.advice) + len(not_advised)),
    )


def _savings_bars(name: str, changes: list[Advice], colour: str) -> Spec:
    names = [change.name.replace("_", " ") for change in changes]
    return bars(name, [change.saving for change in changes], names, colour, orientation="h")
