from sim.report.page import Item, Page, Table
from sim.report.pages.explain import headline
from sim.report.text import dollars, options, percent, span
from sim.studies.advise import Advice, AdviceSummary


def page(summary: AdviceSummary) -> Page:
    bill, floor = summary.baseline.cost, dollars(summary.floor.cost, summary.baseline.cost)
    figures = [("Bill", dollars(bill)), ("Floor", floor)]
    if summary.advice:
        best = summary.advice[0]
        answer = [
            f"{best.title} saves {dollars(best.saving, bill)}, {percent(best.share)} of the {dollars(bill)} bill."
        ]
        figures[1:1] = [("With the best change", dollars(best.cost, bill)), ("Saving", percent(best.share))]
    else:
        answer = [f"No change that was tried lowers the {dollars(bill)} bill."]
    answer.append(f"No policy could take it below {floor}.")
    items = [_item(number, line, bill) for number, line in enumerate(summary.advice, 1)]
    tables = [_not_advised(summary), _break_even(summary), _peak_minutes(summary)]
    return Page(answer, [*items, *tables], summary.assumptions, figures)


def _item(number: int, line: Advice, bill: float) -> Item:
    saves = [f"{dollars(line.saving, bill)} ({percent(line.share)})"]
    if line.monthly_saving is not None:
        saves.append(f"{dollars(line.monthly_saving, 1)} a month")
    if line.held_out_share is not None:
        saves.append(f"{percent(line.held_out_share)} on later traffic")
    if line.undiscounted_saving is not None:
        saves.append(f"{dollars(line.undiscounted_saving, bill)} if no kept entry is lost")
    lines = [
        ("Saves", "; ".join(saves)),
        ("TTFT", f"{line.ttft_change_s:+z.3f} s in the mean"),
        *(("Edit", edit) for edit in line.edits),
        ("Replay", options(line.set)),
    ]
    return Item(f"{number}. {line.title}", lines)


def _not_advised(summary: AdviceSummary) -> Table:
    bill, lines = summary.baseline.cost, summary.not_advised
    discounts = any(line.undiscounted_saving is not None for line in lines)
    rows = [
        [
            line.title,
            dollars(line.saving, bill),
            percent(line.share),
            *[dollars(line.undiscounted_saving, bill)] * discounts,
        ]
        for line in lines
    ]
    notes = [
        f"Not replayed: {headline(finding)}, which cost {dollars(finding.cost, bill)}. See sim explain."
        for finding in summary.not_replayed
    ]
    return Table(["Does not pay", "saving", "of the bill", *["undiscounted"] * discounts], rows, notes=notes)


def _break_even(summary: AdviceSummary) -> Table:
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
    return Table(
        ["Break-even", "tokens", "reuses", "median gap", "reads per write (reads needed)"], rows, (0, 4), most_rows=5
    )


def _peak_minutes(summary: AdviceSummary) -> Table:
    rows = [
        [
            peak.model,
            f"{peak.limit:,}",
            *(f"{n:,}{' over' * (n > peak.limit)}" for n in (peak.uncached, peak.cached, peak.with_advice)),
        ]
        for peak in summary.peak_minutes
    ]
    return Table(["Peak minute", "limit", "without caching", "with", "with the advice"], rows)
