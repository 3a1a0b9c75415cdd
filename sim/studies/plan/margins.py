"""How much the chosen fleet has to spare: for more traffic, and if its assumptions are wrong."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from sim.executor import Map
from sim.latency.scores import score_of
from sim.scenario import Fleet
from sim.studies.plan.candidates import Candidate, Changes, Problem, ReplicaSearch, evaluate, search_replicas
from sim.studies.plan.search import cheapest

_LEAST_SLOWDOWN = 0.15
_SCALES = (1.1, 1.25, 1.5, 2, 3, 5, 10)
_ALWAYS_TRIED_SCALE = 1.5
_MOST_SCALED_REQUESTS = 200_000  # at any larger scale


class Headroom(Struct):
    """Multiples of the traffic."""

    holds_at: float
    breaks_at: float | None  # None if it held at the most that was tried
    tried: list[tuple[float, Candidate]]


class Sensitivity(Struct):
    change: str
    set: list[str]
    same_fleet: Candidate
    fewest_replicas: Candidate | None  # of the same kind, that meet the targets then


def find_headroom(problem: Problem, best: Candidate, map_tasks: Map) -> Headroom:
    """Raises the traffic, two scales a round, until the fleet misses a target. Then narrows down where it does."""
    base_scale = problem.scenario.fleet.traffic_scale
    scales = [
        scale
        for scale in _SCALES
        if scale <= _ALWAYS_TRIED_SCALE or scale * base_scale * len(problem.traffic) <= _MOST_SCALED_REQUESTS
    ]
    headroom = Headroom(holds_at=1.0, breaks_at=None, tried=[])

    def try_scales(ascending: Sequence[float]) -> None:
        fleets = [best.changes | _more_traffic(problem.scenario.fleet, scale) for scale in ascending]
        for scale, candidate in zip(ascending, map_tasks("Finding the headroom", evaluate, fleets), strict=True):
            headroom.tried.append((scale, candidate))
            if not candidate.meets:
                headroom.breaks_at = scale
                return
            headroom.holds_at = scale

    for start in range(0, len(scales), 2):
        try_scales(scales[start : start + 2])
        if headroom.breaks_at:
            thirds = np.linspace(headroom.holds_at, headroom.breaks_at, 4)[1:3]
            try_scales(thirds.round(2).tolist())
            break
    headroom.tried.sort(key=lambda pair: pair[0])
    return headroom


def _more_traffic(settings: Fleet, scale: float) -> Changes:
    """In a closed loop that takes more clients too, or the same load would only last longer."""
    changes: Changes = {"traffic_scale": settings.traffic_scale * scale}
    if settings.concurrency:
        changes["concurrency"] = math.ceil(round(settings.concurrency * scale, 6))
    return changes


def find_sensitivity(problem: Problem, best: Candidate, max_gpus: int, map_tasks: Map) -> list[Sensitivity]:
    """Under each other assumption, how the fleet does, and how many of its replicas it would take."""
    cases = _other_assumptions(problem, best)
    replicas = best.changes["replicas"]
    most = max(replicas, min(4 * replicas, problem.most_replicas(best.changes, max_gpus)))
    searches = [
        ReplicaSearch(changes=best.changes | changes, first_guess=replicas, most=most) for changes in cases.values()
    ]
    found = []
    for name, tried in zip(cases, map_tasks("Testing the answer", search_replicas, searches), strict=True):
        same_fleet = tried[0]
        added_settings = same_fleet.set[len(best.set) :]
        found.append(
            Sensitivity(change=name, set=added_settings, same_fleet=same_fleet, fewest_replicas=cheapest(tried))
        )
    return found


def _other_assumptions(problem: Problem, best: Candidate) -> dict[str, Changes]:
    settings, hardware, serving = problem.scenario.fleet, problem.hardware(best.changes), problem.serving
    score = score_of(serving.shape, hardware.profile, serving.engine.scheduler, hardware.is_disaggregated)
    slower = max([_LEAST_SLOWDOWN, *hardware.profile.errors.values(), score.tpot if score else 0])
    cases: dict[str, Changes] = {f"steps {slower:.0%} slower": {"slowdown": round(settings.slowdown * (1 + slower), 4)}}
    times_ns = problem.traffic.time_ns
    has_ties = times_ns[-1] > 0 and (np.diff(times_ns) == 0).mean() > 0.01
    if has_ties and not settings.spread_arrivals and not settings.concurrency:
        cases["tied arrivals spread out"] = {"spread_arrivals": True}
    return cases
