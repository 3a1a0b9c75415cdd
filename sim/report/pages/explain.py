from sim.report.page import Item, Page, Table
from sim.report.text import dollars, options, percent, span
from sim.studies.explain import Explanation
from sim.studies.explain.findings import LEAST_SHARE, Finding
from sim.units import counted, some


def page(found: Explanation) -> Page:
    lost = sum(finding.cost for finding in found.findings)
    if found.findings:
        findings = counted(len(found.findings), "finding")
        answer = [
            f"Misses cost {dollars(lost, found.cost)} of {dollars(found.cost)}, in {findings}.",
            f"The largest: {headline(found.findings[0])}.",
        ]
    else:
        answer = [f"No findings in {counted(found.requests, 'request')}. The hit rate is {percent(found.hit_rate)}."]
    besides = [
        f"{dollars(cost, found.cost)} {why}"
        for cost, why in (
            (found.unavoidable_cost, "after gaps that no TTL spans"),
            (found.small_cost, f"to causes each under {LEAST_SHARE:.1%} of the bill"),
        )
        if cost > 0
    ]
    answer += [f"Also lost: {', and '.join(besides)}."] * bool(besides)
    items = [_item(number, finding, found.cost) for number, finding in enumerate(found.findings, 1)]
    figures = [
        ("Lost to misses", dollars(lost, found.cost)),
        ("Bill", dollars(found.cost)),
        ("Hit rate", percent(found.hit_rate)),
    ]
    return Page(answer, [*items, _versions(found)], found.assumptions, figures)


def headline(finding: Finding) -> str:
    return finding.title[0].lower() + finding.title[1:] + where(finding.place, finding.character)


def where(place: str | None, character: int | None) -> str:
    return f" ({place}{'' if character is None else f', character {character}'})" if place else ""


def _item(number: int, finding: Finding, bill: float) -> Item:
    cost = f"{dollars(finding.cost, bill)} ({percent(finding.share)} of the bill)"
    routes = f", on {some(finding.routes)}" * (finding.routes != ["none"])
    lines = [
        (
            "Lost",
            f"{cost} and {span(finding.latency_s)} of waiting",
        ),
        ("Where", f"{counted(finding.requests, 'request')} with the cause {finding.cause}{routes}"),
        *([("Was", finding.old), ("Now", finding.new)] if finding.old and finding.new else []),
        ("Fix", finding.fix),
        ("Look", f"--request {finding.examples[0]}"),
        *([("Try", options(finding.set))] if finding.set else []),
    ]
    return Item(f"{number}. {finding.title}{where(finding.place, finding.character)}", lines)


def _versions(found: Explanation) -> Table:
    rows = [
        [
            version.name or counted(version.versions, "other"),
            f"{version.tokens:,}",
            span(version.first_s),
            span(version.last_s),
            f"{version.requests:,}",
            percent(version.hit_rate),
        ]
        for version in found.versions
    ]
    return Table(["Prefix version", "tokens", "from", "to", "requests", "hit rate"], rows, most_rows=21)
