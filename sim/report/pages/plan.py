from sim.report.page import Item, Page, Table
from sim.report.pages.fleet_run import describe_rejected
from sim.report.text import dollars, options, percent, seconds
from sim.studies.plan import Headroom, PlanSummary
from sim.studies.plan.candidates import Candidate


def page(plan: PlanSummary) -> Page:
    wanted = " and ".join(f"{target.name} of {target.seconds:g} s" for target in plan.targets)
    names = [target.name.replace(" time", "") for target in plan.targets]
    frontier = [
        [label(c), dollars(c.cost_per_hour, 1), percent(c.hit_rate), *map(seconds, c.achieved_s), _verdict(c, plan)]
        for c in plan.candidates
        if c.on_frontier
    ]
    table = Table(["Frontier", "an hour", "hit rate", *names, ""], frontier, (0, 3 + len(names)))
    best = plan.best
    if not best or not plan.headroom:
        return Page([f"No fleet meets {wanted}.", plan.why_not or ""], [table], plan.assumptions)

    achieved = " and ".join(map(seconds, best.achieved_s))
    answer = [
        f"The cheapest fleet for {wanted} is {best.fleet}, at {dollars(best.cost_per_hour, 1)} an hour.",
        f"It reaches {achieved}, and {_headroom(plan.headroom)}.",
        *describe_rejected(best.rejected),
    ]
    chosen = Item(label(best), [("Replay", options(best.set))])
    moves = [
        [
            case.change,
            *map(seconds, case.same_fleet.achieved_s),
            case.fewest_replicas.fleet if case.fewest_replicas else "no fleet of this kind",
            dollars(case.fewest_replicas.cost_per_hour if case.fewest_replicas else None, 1),
        ]
        for case in plan.sensitivity
    ]
    figures = [
        ("GPUs", f"{best.gpus:,}"),
        ("An hour", dollars(best.cost_per_hour, 1)),
        (names[0], seconds(best.achieved_s[0])),
        ("Hit rate", percent(best.hit_rate)),
        ("Holds to", f"{plan.headroom.holds_at:g} x traffic"),
    ]
    sections: list[Table | Item] = [
        chosen,
        table,
        Table(["If", *names, "then it takes", "an hour"], moves, (0, 1 + len(names))),
    ]
    return Page(answer, sections, plan.assumptions, figures)


def label(candidate: Candidate) -> str:
    changes = candidate.changes
    host = f", {changes['dram_gib']:g} GiB{' pooled' * changes['dram_shared']}" if changes.get("dram_gib") else ""
    return str(
        f"{changes['replicas']} x {changes['gpu']}"
        + f" tp{changes['tensor_parallel']}" * (changes["tensor_parallel"] > 1)
        + f", {changes['router']}{host}"
    )


def _verdict(candidate: Candidate, plan: PlanSummary) -> str:
    return "best" if candidate == plan.best else "meets" if candidate.meets else "misses"


def _headroom(headroom: Headroom) -> str:
    if headroom.breaks_at is None:
        return f"holds at {headroom.holds_at:g} times this traffic, the most that was tried"
    if headroom.holds_at == 1:
        return f"has no headroom: the target breaks at {headroom.breaks_at:g} times this traffic"
    return f"holds at {headroom.holds_at:g} times this traffic but not at {headroom.breaks_at:g}"
