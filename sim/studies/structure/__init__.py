"""Which parts of a route's prompts are shared by all, by some and by none, and what edits follow from that?"""

from collections.abc import Sequence
from typing import NamedTuple

from sim.columns import distinct
from sim.hosted.what_if import Simulation
from sim.policy import Policy
from sim.progress import Progress, silent
from sim.prompt.edits.arrange import Arrangement
from sim.prompt.edits.arrange.cache_key import SetCacheKey, takes_key
from sim.studies.structure.plans import Plan, Plans, make_plans
from sim.studies.structure.sample import take_sample
from sim.studies.structure.steps import edits_of

_TITLES = {
    "shared_part": "Splitting off the shared text",
    "volatile_first": "Putting what varies last",
    "block_order": "Sorting the documents",
    "below_minimum": "Lengthening the prefix",
    "side_call": "Sharing the conversation's prefix with its side calls",
    "results_cut": "Cutting old tool results in batches",
    "reminder": "Keeping reminders out of the way",
    "tool_set": "Deferring tools",
}


class Proposal(NamedTuple):
    """Settings that are worth a replay."""

    name: str
    title: str
    everywhere: Policy
    routes: tuple[tuple[str, Policy], ...]

    def settings(self) -> list[str]:
        """For --set."""
        sections = {"client": self.everywhere} | {f"routes.{route}": policy for route, policy in self.routes}
        return [
            f"{name}.{key}={value}" for name, policy in sections.items() for key, value in policy.settings().items()
        ]


def propose(simulation: Simulation, progress: Progress = silent, plans: Plans | None = None) -> list[Proposal]:
    """In the order worth trying. Each has the markers that suit it, and leaves TTLs as they are."""
    best, same_prompt, deferring = plans or learn(simulation, progress)
    deferred = {plan.routes for plan in deferring}
    with_deferring = deferring + [plan for plan in best if plan.routes not in deferred] if deferring else []
    unchanging = [plan for plan in best if not any(edit.changes_prompt for edit in edits_of(plan.steps))]
    named = {"structure": best, "split": same_prompt and same_prompt + unchanging, "defer_tools": with_deferring}
    if not same_prompt and unchanging and unchanging != best:
        named["split"] = unchanging
    proposals = [proposal_of(name, own, simulation) for name, own in named.items() if own]
    return [*filter(lambda proposal: proposal.settings(), proposals), *_one_cache_key(simulation)]


def learn(simulation: Simulation, progress: Progress = silent) -> Plans:
    trace = simulation.trace
    if trace.requests.inferred.all():
        return Plans([], [], [])
    return make_plans(take_sample(trace, simulation.ledger.cost(), progress))


def proposal_of(name: str, plans: Sequence[Plan], simulation: Simulation) -> Proposal:
    """The edits follow any that the scenario has."""
    trace, scenario = simulation.trace, simulation.scenario
    policies = {}
    for plan in plans:
        for route in plan.routes:
            label = trace.route_name(route)
            given = (scenario.client | scenario.routes.get(label, Policy())).arrange or ()
            policies[label] = Policy(
                arrange=Arrangement([*given, *edits_of(plan.steps)]), markers=plan.markers.get(route)
            )
    first, *others = dict.fromkeys(_TITLES[plan.fault.kind] for plan in plans)
    title = ", and ".join([first, *(other[0].lower() + other[1:] for other in others[:1])])
    if len(distinct(trace.requests.route)) == 1 and not scenario.routes:
        return Proposal(name, title, *policies.values(), ())  # type: ignore[call-arg,arg-type]
    return Proposal(name, title, Policy(), tuple(pair for pair in policies.items() if can_be_set(pair[0])))


def can_be_set(route: str) -> bool:
    """Whether the name survives being written in --set."""
    return route.isprintable() and route == route.strip(" \"'") and "=" not in route


def _one_cache_key(simulation: Simulation) -> list[Proposal]:
    trace, given = simulation.trace, simulation.scenario.client.arrange or ()
    if not trace.can_reread or len(distinct(trace.requests.cache_key)) < 2 or not takes_key(trace.dialect_of(-1)):
        return []
    return [Proposal("cache_key", "A stable cache key", Policy(arrange=Arrangement([*given, SetCacheKey()])), ())]
