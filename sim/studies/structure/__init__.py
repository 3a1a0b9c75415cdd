"""Which parts of a route's prompts are shared by all, by some and by none, and what edits follow from that?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sim.columns import distinct
from sim.hosted.client.policies import Policies
from sim.hosted.what_if import Simulation
from sim.policy import Policy, Routes, as_settings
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
_MENDS_EDITS = {"shared_part", "volatile_first", "block_order", "side_call"}


class Proposal(NamedTuple):
    """Settings that are worth a replay."""

    name: str
    title: str
    everywhere: Policy
    routes: Routes
    kinds: tuple[str, ...]  # of the findings that it is for

    def settings(self) -> list[str]:
        """For --set."""
        return as_settings(self.everywhere, self.routes)


def propose(simulation: Simulation, progress: Progress = silent) -> list[Proposal]:
    """In the order worth trying. Each has the markers that suit it, and leaves TTLs as they are."""
    best, same_prompt, deferring = learn(simulation, progress)
    deferred = {plan.routes for plan in deferring}
    unchanging = same_prompt + [plan for plan in best if not any(edit.changes_prompt for edit in edits_of(plan.steps))]
    named = {
        "structure": best,
        "split": unchanging if unchanging != best else [],
        "defer_tools": deferring and deferring + [plan for plan in best if plan.routes not in deferred],
    }
    proposals = [proposal_of(name, plans, simulation) for name, plans in named.items() if plans]
    proposals += [_ordered_batches(simulation), _one_cache_key(simulation)]
    return [proposal for proposal in proposals if proposal.settings()]


def learn(simulation: Simulation, progress: Progress = silent) -> Plans:
    trace, batches = simulation.trace, _batch_routes(simulation)
    if trace.requests.inferred.all():
        return Plans([], [], [])
    sample = take_sample(trace, simulation.ledger.cost(), progress)
    # Once a batch is in order, no time passes between the requests that share a prefix.
    return make_plans([sampled._replace(time_s=0) if sampled.route in batches else sampled for sampled in sample])


def proposal_of(name: str, plans: Sequence[Plan], simulation: Simulation) -> Proposal:
    """The edits follow any that the scenario has."""
    given, batches = Policies.of(simulation.trace, simulation.scenario).by_route, _batch_routes(simulation)
    policies = {
        route: Policy(
            arrange=Arrangement([*(given[route].arrange or ()), *edits_of(plan.steps)]),
            markers=plan.markers.get(route),
            order_batch=route in batches or None,
        )
        for plan in plans
        for route in plan.routes
    }
    first, *others = dict.fromkeys(_TITLES[plan.fault.kind] for plan in plans)
    title = ", and ".join([first, *(other[0].lower() + other[1:] for other in others[:1])])
    kinds = dict.fromkeys(step.kind for plan in plans for step in plan.steps)
    return _by_route(name, title, policies, (*kinds, "edit") if kinds.keys() & _MENDS_EDITS else (*kinds,), simulation)


def _by_route(
    name: str, title: str, policies: dict[int, Policy], kinds: tuple[str, ...], simulation: Simulation
) -> Proposal:
    trace = simulation.trace
    if policies and len(distinct(trace.requests.route)) == 1 and not simulation.scenario.routes:
        return Proposal(name, title, next(iter(policies.values())), (), kinds)
    named = ((trace.route_name(route), policy) for route, policy in policies.items())
    return Proposal(name, title, Policy(), tuple(pair for pair in named if can_be_set(pair[0])), kinds)


def can_be_set(route: str) -> bool:
    """Whether the name survives being written in --set."""
    return route.isprintable() and route == route.strip(" \"'") and "=" not in route


def _batch_routes(simulation: Simulation) -> list[int]:
    policies = Policies.of(simulation.trace, simulation.scenario).by_route
    return [route for route, policy in policies.items() if policy.batch]


def _ordered_batches(simulation: Simulation) -> Proposal:
    policies = dict.fromkeys(_batch_routes(simulation), Policy(order_batch=True))
    return _by_route("batch_order", "Ordering the batch by prefix", policies, (), simulation)


def _one_cache_key(simulation: Simulation) -> Proposal:
    """For the routes that send several."""
    trace, rows = simulation.trace, simulation.trace.requests
    policies = {}
    if trace.can_reread and len(distinct(rows.cache_key)) > 1:
        for route, given in Policies.of(trace, simulation.scenario).by_route.items():
            own = np.flatnonzero(rows.route == route)
            if len(distinct(rows.cache_key[own])) > 1 and takes_key(trace.dialect_of(own[-1])):
                policies[route] = Policy(arrange=Arrangement([*(given.arrange or ()), SetCacheKey()]))
    return _by_route("cache_key", "A stable cache key", policies, ("cache_key_changes",), simulation)
