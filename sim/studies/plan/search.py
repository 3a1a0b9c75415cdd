"""Chooses which fleets to try, and ranks those that were tried."""

import math

from sim.executor import Map
from sim.studies.plan.bounds import IdleBound
from sim.studies.plan.candidates import Candidate, Changes, Problem, ReplicaSearch, evaluate, search_replicas
from sim.studies.plan.choices import deployments

_SIZED_FIRST = 2  # kinds of replica, whose results bound the search of the others


def search(problem: Problem, bounds: list[IdleBound], max_gpus: int, map_tasks: Map) -> list[Candidate]:
    """Every fleet tried on the way to the cheapest that meets the targets, cheapest first."""
    rounds = _Rounds(problem, max_gpus, map_tasks)
    able = [bound for bound in bounds if problem.is_within_targets(bound.achieved_s)]
    # The kinds with the least work for their price set the bar for the rest.
    able.sort(key=lambda bound: bound.busy_replicas * problem.costs_per_hour(bound.kind)[1])

    for group in (able[:_SIZED_FIRST], able[_SIZED_FIRST:]):
        searches = [
            rounds.replica_search(deployments(problem, bound.kind)[0], _replicas_for(bound, 3)) for bound in group
        ]
        rounds.size("Sizing", searches)
    for bound in able:
        searches = [rounds.replica_search(changes, max_gpus) for changes in deployments(problem, bound.kind)[1:]]
        rounds.size("Trying routers and host memory", searches)
    rounds.trace_frontier(bounds)
    return sorted(rounds.tried, key=_cost_then_latency)


class _Rounds:
    """Tries fleets in rounds, each only those that could beat the best so far. No round depends on who ran it."""

    def __init__(self, problem: Problem, max_gpus: int, map_tasks: Map) -> None:
        self.tried: list[Candidate] = []
        self._problem = problem
        self._max_gpus = max_gpus
        self._map_tasks = map_tasks
        self._fixed_replicas = problem.scenario.fleet.replicas

    def replica_search(self, changes: Changes, guess: int) -> ReplicaSearch:
        """Once there is a best, it starts from the most replicas that cost no more: if those fail, all do."""
        most = self._most_replicas(changes)
        first_guess = most if cheapest(self.tried) else min(guess, most)
        return ReplicaSearch(changes=changes, first_guess=first_guess, most=most)

    def size(self, stage: str, searches: list[ReplicaSearch]) -> None:
        """Finds the fewest replicas for each, unless the settings fix their number."""
        if self._fixed_replicas:
            fleets = [search.changes | {"replicas": self._fixed_replicas} for search in searches]
            self.tried += self._map_tasks(stage, evaluate, fleets)
            return
        for candidates in self._map_tasks(stage, search_replicas, [search for search in searches if search.most]):
            self.tried += candidates

    def trace_frontier(self, bounds: list[IdleBound]) -> None:
        """Tries dearer fleets, to show what more money buys."""
        known = [candidate.changes for candidate in self.tried]
        fleets: list[Changes] = []
        for changes in self._dearer_fleets(bounds):
            if changes not in known and changes not in fleets and self._is_allowed(changes):
                fleets.append(changes)
        self.tried += self._map_tasks("Tracing the frontier", evaluate, fleets)

    def _dearer_fleets(self, bounds: list[IdleBound]) -> list[Changes]:
        """Larger ones like the best. With no best, a roomy fleet or two of every kind."""
        if best := cheapest(self.tried):
            return [best.changes | {"replicas": math.ceil(best.changes["replicas"] * times)} for times in (1.2, 1.5, 2)]
        fleets = []
        for bound in bounds:
            for margin in (3, 6):
                replicas = self._fixed_replicas or min(_replicas_for(bound, margin), self._most_replicas(bound.kind))
                fleets.append(deployments(self._problem, bound.kind)[0] | {"replicas": replicas})
        return fleets

    def _is_allowed(self, changes: Changes) -> bool:
        if self._fixed_replicas:
            return bool(changes["replicas"] == self._fixed_replicas)
        return bool(changes["replicas"] <= self._problem.most_replicas(changes, self._max_gpus))

    def _most_replicas(self, changes: Changes) -> int:
        """As many as the limit on GPUs allows, and as cost no more than the best so far."""
        allowed, best = self._problem.most_replicas(changes, self._max_gpus), cheapest(self.tried)
        of_prefill_pool, of_each = self._problem.costs_per_hour(changes)
        if best is None or of_each == 0:
            return allowed
        return min(allowed, max(math.floor((best.cost_per_hour - of_prefill_pool) / of_each + 1e-9), 0))


def _replicas_for(bound: IdleBound, margin: int) -> int:
    """Enough for `margin` times the prefills."""
    return max(math.ceil(margin * bound.busy_replicas), 1)


def _latency_s(candidate: Candidate) -> float:
    """On the first target."""
    achieved_s = candidate.achieved_s[0]
    return math.inf if achieved_s is None else achieved_s


def _cost_then_latency(candidate: Candidate) -> tuple[float, float]:
    return round(candidate.cost_per_hour, 9), _latency_s(candidate)


def cheapest(candidates: list[Candidate]) -> Candidate | None:
    """Of those that meet the targets. A tie goes to the faster."""
    return min((candidate for candidate in candidates if candidate.meets), key=_cost_then_latency, default=None)


def mark_frontier(candidates: list[Candidate]) -> None:
    """Marks the best, and those that nothing cheaper is as fast as. They must come cheapest first."""
    fastest_s = math.inf
    for candidate in candidates:
        if not candidate.overloaded and _latency_s(candidate) < fastest_s:
            fastest_s = _latency_s(candidate)
            candidate.on_frontier = True
    if best := cheapest(candidates):
        best.on_frontier = True
