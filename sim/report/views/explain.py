"""`sim explain` on a whole trace."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.report.chart import COLOURS, Chart, Spec, axis, bars, colour_name, label
from sim.report.page import Item, Page, Table
from sim.report.text import dollars, percent, set_options, span
from sim.report.views.common import gaps_chart, prefixes_chart, time_axis, token_shares_chart
from sim.report.views.recorded import beside_the_log, bill_figures
from sim.studies.explain.findings import LEAST_SHARE
from sim.units import counted, some

if TYPE_CHECKING:
    from sim.studies.explain import Explanation
    from sim.studies.explain.findings import Finding
    from sim.studies.explain.series import ExplainSeries

_MOST_FINDINGS_DRAWN = 12


def page(summary: Explanation) -> Page:
    bill, findings = summary.cost, summary.findings
    lost = sum(finding.cost for finding in findings)
    if findings and not lost and findings[0].evidence:
        answer = [f"The hit rate is {percent(summary.hit_rate)}: {headline(findings[0])}."]
    elif findings:
        answer = [
            f"Misses cost {dollars(lost, bill)} of {dollars(bill)}, in {counted(len(findings), 'finding')}.",
            f"The largest: {headline(findings[0])}.",
        ]
    else:
        requests = counted(summary.requests, "request")
        answer = [f"No findings in {requests}. The hit rate is {percent(summary.hit_rate)}."]
    also_lost = []
    if summary.unavoidable_cost > 0:
        also_lost.append(f"{dollars(summary.unavoidable_cost, bill)} after gaps that no TTL spans")
    if dollars(summary.small_cost, bill) != dollars(0, bill):
        also_lost.append(f"{dollars(summary.small_cost, bill)} to causes each under {LEAST_SHARE:.1%} of the bill")
    if also_lost:
        answer.append(f"Also lost: {', and '.join(also_lost)}.")
    answer += beside_the_log(summary.basis, summary.recorded, summary.requests, bill)
    items = [_finding_item(number, finding, bill) for number, finding in enumerate(findings, 1)]
    figures = [
        ("Lost to misses", dollars(lost, bill)),
        *bill_figures(summary.basis, summary.recorded, bill),
        ("Hit rate", percent(summary.hit_rate)),
    ]
    return Page(answer, [*items, _versions_table(summary)], summary.assumptions, figures)


def charts(summary: Explanation, series: ExplainSeries) -> list[Chart]:
    return [
        _findings_chart(summary.findings[:_MOST_FINDINGS_DRAWN]),
        token_shares_chart(series.token_shares, series.period),
        _versions_chart(summary, series),
        prefixes_chart(series.prefixes, series.period),
        gaps_chart(series.gaps),
    ]


def headline(finding: Finding) -> str:
    """A finding's title and place, to go inside a sentence."""
    return finding.title[0].lower() + finding.title[1:] + where(finding.place, finding.character)


def where(place: str | None, character: int | None) -> str:
    """The place of a change in brackets, to follow a title, or nothing if it has no place."""
    if not place:
        return ""
    return f" ({place})" if character is None else f" ({place}, character {character})"


def _finding_item(number: int, finding: Finding, bill: float) -> Item:
    cost = f"{dollars(finding.cost, bill)} ({percent(finding.share)} of the bill)"
    routes = "" if finding.routes == ["none"] else f", on {some(finding.routes)}"
    lost = f"{cost} and {span(finding.latency_s)} of waiting"
    if finding.cost_at_most is not None:
        lost = f"not known without the prompts; at most {dollars(finding.cost_at_most, bill)}"
    cause = "" if finding.evidence else f" with the cause {finding.cause}"
    lines = [("Lost", lost), ("Where", f"{counted(finding.requests, 'request')}{cause}{routes}")]
    if finding.evidence:
        lines.append(("Shown by", finding.evidence))
    if finding.old and finding.new:
        lines += [("Was", finding.old), ("Now", finding.new)]
    lines += [("Fix", finding.fix), ("Look", f"--request {finding.examples[0]}")]
    if finding.set:
        lines.append(("Try", set_options(finding.set)))
    return Item(f"{number}. {finding.title}{where(finding.place, finding.character)}", lines)


def _versions_table(summary: Explanation) -> Table:
    rows = [
        [
            version.name or counted(version.versions, "other"),
            f"{version.tokens:,}",
            span(version.first_s),
            span(version.last_s),
            f"{version.requests:,}",
            percent(version.hit_rate),
        ]
        for version in summary.versions
    ]
    return Table(["Prefix version", "tokens", "from", "to", "requests", "hit rate"], rows, most_rows=21)


def _findings_chart(findings: list[Finding]) -> Chart:
    names = [label(f"{number}. {finding.kind.replace('_', ' ')}") for number, finding in enumerate(findings, 1)]
    colours = [COLOURS[colour_name(finding.cause)] for finding in findings]
    costs = bars("lost", [finding.cost for finding in findings], names, colours, orientation="h")
    return Chart(
        title="Findings",
        caption="What was paid beyond the price of reading the same tokens.",
        series=[costs] if len(findings) > 1 else [],  # a lone bar compares nothing
        x=axis("dollars lost", tickprefix="$", hoverformat=",.4~r"),
        y={"autorange": "reversed"},
        layout={"showlegend": False},
        height=110 + 30 * len(findings),
    )


def _versions_chart(summary: Explanation, series: ExplainSeries) -> Chart:
    time = time_axis(series.period)
    names = [version.name or "others" for version in summary.versions]
    grid: Spec = {
        "type": "heatmap",
        "x": time.at(series.window_edges_s),
        "y": names,
        "z": [[window.by_version.get(name) for window in summary.timeline] for name in names],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#DDDDDD"], [1, COLOURS["read"]]],
        "colorbar": {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "tickvals": [0, 1]},
        "xgap": 1,
        "ygap": 1,
        "hoverongaps": False,
        "hovertemplate": "%{y}: %{z:.1%}<extra></extra>",
    }
    return Chart(
        title="Hit rate of each prefix version",
        caption="Blank is unused. A deploy that broke the cache shows as a blue row that ends where a grey one begins.",
        series=[grid],
        x=time.spec,
        y={"type": "category", "autorange": "reversed", "showgrid": False, "dtick": 1},
        height=140 + 22 * len(names),
    )
