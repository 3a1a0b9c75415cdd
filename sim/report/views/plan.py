"""`sim plan`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sim.report.chart import FAINT, INK, Chart, Guide, Spec, axis, bars, dots, guide_lines, label, line, log_axis
from sim.report.page import Item, Page, Table
from sim.report.text import cents, percent, seconds, set_options
from sim.report.views import fleet_run
from sim.report.views.curve import capacity_chart

if TYPE_CHECKING:
    from sim.studies.plan import Headroom, PlanSummary
    from sim.studies.plan.candidates import Candidate
    from sim.studies.plan.series import PlanSeries


def page(plan: PlanSummary) -> Page:
    wanted = " and ".join(f"{target.name} of {target.seconds:g} s" for target in plan.targets)
    best = plan.best
    if not best or not plan.headroom:
        return Page([f"No fleet meets {wanted}.", plan.why_not or ""], [_frontier_table(plan)], plan.assumptions)

    achieved = " and ".join(map(seconds, best.achieved_s))
    answer = [
        f"The cheapest fleet for {wanted} is {best.fleet}, at {cents(best.cost_per_hour)} an hour.",
        f"It reaches {achieved}, and {_headroom(plan.headroom)}.",
        *fleet_run.describe_rejected(best.rejected),
    ]
    memory = f"{best.weights_gib:,.1f} GiB of weights a GPU ({best.precision}), and {best.kv_tokens:,} KV tokens"
    memory += " a rank" if best.changes.get("data_parallel", 1) > 1 else " a replica"
    chosen = Item(_short_name(best), [("Memory", memory), ("Replay", set_options(best.set))])
    figures = [
        ("GPUs", f"{best.gpus:,}"),
        ("An hour", cents(best.cost_per_hour)),
        (_target_headings(plan)[0], seconds(best.achieved_s[0])),
        ("Hit rate", percent(best.hit_rate)),
        ("Holds to", f"{plan.headroom.holds_at:g} x traffic"),
    ]
    return Page(answer, [chosen, _frontier_table(plan), _sensitivity_table(plan)], plan.assumptions, figures)


def charts(plan: PlanSummary, series: PlanSeries) -> list[Chart]:
    of_the_search = [_frontier_chart(plan), _margins_chart(plan)]
    if not series.chosen:
        return [*of_the_search, capacity_chart(series.curve)]
    fleet = series.chosen.summary
    pool = fleet.pools[0]  # the one that keeps prefixes
    memory = Guide("this fleet's GPUs", "x", pool.kv_tokens * pool.replicas * pool.data_parallel, on_log_axis=True)
    return [*of_the_search, capacity_chart(series.curve, memory), *fleet_run.charts(fleet, series.chosen.series)]


def _frontier_table(plan: PlanSummary) -> Table:
    header = ["Frontier", "an hour", "hit rate", *_target_headings(plan), ""]
    rows = [
        [
            _short_name(candidate),
            cents(candidate.cost_per_hour),
            percent(candidate.hit_rate),
            *map(seconds, candidate.achieved_s),
            _verdict(candidate, plan),
        ]
        for candidate in plan.candidates
        if candidate.on_frontier
    ]
    return Table(header, rows, text_columns=(0, len(header) - 1))


def _sensitivity_table(plan: PlanSummary) -> Table:
    header = ["If", *_target_headings(plan), "then it takes", "an hour"]
    rows = [
        [
            case.change,
            *map(seconds, case.same_fleet.achieved_s),
            case.fewest_replicas.fleet if case.fewest_replicas else "no fleet of this kind",
            cents(case.fewest_replicas.cost_per_hour if case.fewest_replicas else None),
        ]
        for case in plan.sensitivity
    ]
    return Table(header, rows, text_columns=(0, header.index("then it takes")))


def _target_headings(plan: PlanSummary) -> list[str]:
    return [target.name.replace(" time", "") for target in plan.targets]


def _short_name(candidate: Candidate) -> str:
    """Such as `4 x h100 tp2, session, 64 GiB pooled`."""
    changes = candidate.changes
    name = f"{changes['replicas']} x {changes['gpu']}"
    for key, short in (("tensor_parallel", "tp"), ("data_parallel", "dp"), ("expert_parallel", "ep")):
        if changes.get(key, 1) > 1:
            name += f" {short}{changes[key]}"
    name += f", {changes['router']}"
    if changes.get("dram_gib"):
        name += f", {changes['dram_gib']:g} GiB"
        if changes["dram_shared"]:
            name += " pooled"
    return name


def _verdict(candidate: Candidate, plan: PlanSummary) -> str:
    if candidate == plan.best:
        return "best"
    return "meets" if candidate.meets else "misses"


def _headroom(headroom: Headroom) -> str:
    if headroom.breaks_at is None:
        return f"holds at {headroom.holds_at:g} times this traffic, the most that was tried"
    if headroom.holds_at == 1:
        return f"has no headroom: the target breaks at {headroom.breaks_at:g} times this traffic"
    return f"holds at {headroom.holds_at:g} times this traffic but not at {headroom.breaks_at:g}"


def _frontier_chart(plan: PlanSummary) -> Chart:
    """Every fleet that was tried, against the first target."""
    target = plan.targets[0]
    tried = [candidate for candidate in plan.candidates if candidate.achieved_s[0]]  # a log axis has no place for 0
    groups = [
        (line("frontier", [], [], FAINT), [candidate for candidate in tried if candidate.on_frontier]),
        (
            dots("misses a target", [], [], FAINT, "circle-open", 7),
            [candidate for candidate in tried if not candidate.meets],
        ),
        (dots("meets them", [], [], INK, "circle", 7), [candidate for candidate in tried if candidate.meets]),
        (dots("chosen", [], [], INK, "star-open", 20), [plan.best] if plan.best else []),
    ]
    return Chart(
        title="Cost against latency",
        caption="Each dot is a fleet that was replayed. Point at one to see what it is.",
        series=[style | _points(candidates) for style, candidates in groups if candidates],
        x=axis("dollars an hour", tickprefix="$", rangemode="tozero"),
        y=log_axis(f"{target.name} in seconds"),
        layout=guide_lines(Guide("target", "y", target.seconds, on_log_axis=True)) if target.seconds else {},
        height=380,
    )


def _points(candidates: list[Candidate]) -> Spec:
    return {
        "x": [candidate.cost_per_hour for candidate in candidates],
        "y": [candidate.achieved_s[0] for candidate in candidates],
        "text": [label(_short_name(candidate), 80) for candidate in candidates],
        "hovertemplate": "%{text}<br>$%{x:.2f} an hour, %{y:.3~r} s<extra></extra>",
    }


def _margins_chart(plan: PlanSummary) -> Chart:
    target = plan.targets[0]
    cases: dict[str, Candidate] = {}
    if plan.best and plan.headroom:
        cases["as traced"] = plan.best
        cases |= {case.change: case.same_fleet for case in plan.sensitivity}
        cases |= {f"{factor:g} x traffic": candidate for factor, candidate in plan.headroom.tried}
    series = []
    for name, meets, colour in (("meets the targets", True, INK), ("misses one", False, FAINT)):
        achieved_s = {case: candidate.achieved_s[0] for case, candidate in cases.items() if candidate.meets == meets}
        if achieved_s:
            series.append(bars(name, list(achieved_s.values()), list(achieved_s), colour, orientation="h"))
    return Chart(
        title="Headroom and sensitivity",
        caption="The chosen fleet, replayed with more traffic and under other assumptions.",
        series=series,
        x=axis(f"{target.name} in seconds"),
        y={"type": "category", "categoryarray": list(reversed(cases))},
        layout=guide_lines(Guide("target", "x", target.seconds)),
        height=150 + 30 * len(cases),
    )
