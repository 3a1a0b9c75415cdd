"""Chooses which fleets to try."""

import math
from collections.abc import Sequence

import numpy as np

from sim.errors import InputError
from sim.executor import Map
from sim.fleet.hardware import DoesNotFitError
from sim.fleet.serving import DEFAULT_GPU
from sim.studies.plan.candidates import Candidate, Changes, Problem, evaluate, search_replicas
from sim.trace.trace import UNKNOWN
from sim.units import counted

_HOST_GIB_A_GPU = (64, 256)


def kinds_of_replica(problem: Problem, gpus: Sequence[str], max_gpus: int) -> tuple[list[Changes], list[str]]:
    """Each GPU at each tensor parallelism that holds the model, and why any GPU has none."""
    settings, profile = problem.scenario.fleet, problem.scenario.latency.profile
    if profile and len(gpus) > 1:
        raise InputError("--profile times one kind of GPU. To compare several, name their profile files in --gpu")
    kinds, notes = [], []
    for gpu in dict.fromkeys(gpus or [settings.gpu or profile or DEFAULT_GPU]):
        fitting, reason = [], f"No replica of {gpu} has at most {counted(max_gpus, 'GPU')}."
        probe = problem.hardware({"gpu": gpu, "kv_tokens": 0})
        if probe.gpu_price is None:
            raise InputError(probe.describe_price())
        for size in [settings.tensor_parallel] if settings.tensor_parallel else [1, *probe.profile.all_reduce]:
            if size <= max_gpus and (settings.tensor_parallel or problem.serving.shape.splits_over(size)):
                try:
                    problem.hardware(kind := {"gpu": gpu, "tensor_parallel": size})
                    fitting.append(kind)
                except DoesNotFitError as error:
                    reason = f"{error}."
        # A capacity that was set is of one kind of replica.
        kinds += [k for k in fitting if settings.kv_tokens is None or k["tensor_parallel"] == probe.tensor_parallel]
        notes += [] if fitting else [reason]
    return kinds, notes


def _policies(problem: Problem, kind: Changes) -> list[Changes]:
    """Routers and host memory, the likeliest first."""
    settings, has_sessions = problem.scenario.fleet, (problem.traffic.session != UNKNOWN).any()
    routers = ["cache_aware", *["session"] * bool(has_sessions), "least_loaded", "round_robin"]
    sizes = [0, *(gib * kind["tensor_parallel"] for gib in _HOST_GIB_A_GPU)]
    policies = []
    for gib in sizes if settings.dram_gib is None else [settings.dram_gib]:
        for shared in [False, True][: 1 + bool(gib)] if settings.dram_shared is None else [settings.dram_shared]:
            # Private memory helps only a router that comes back to it, and a pool needs no such router.
            useful = routers if not gib else ["cache_aware", "least_loaded"] if shared else routers[:-2]
            host = {"dram_gib": gib, "dram_shared": shared} if gib else {}
            policies += [
                kind | {"router": router} | host for router in ([settings.router] if settings.router else useful)
            ]
    return policies


def search(
    problem: Problem, kinds: list[Changes], idle: list[tuple[list[float], float]], max_gpus: int, run: Map
) -> list[Candidate]:
    """In rounds, each trying only fleets that would beat the best so far. No round depends on who ran it."""
    candidates: list[Candidate] = []
    fixed = problem.scenario.fleet.replicas

    def most(changes: Changes) -> int:
        limit, best = max_gpus // changes["tensor_parallel"], cheapest(candidates)
        each = problem.hardware(changes | {"replicas": 1}).cost_per_hour
        return min(limit, math.floor(best.cost_per_hour / each + 1e-9)) if best and each else int(limit)

    def sweep(stage: str, families: list[tuple[Changes, int]]) -> None:
        if fixed:
            candidates.extend(run(stage, evaluate, [changes | {"replicas": fixed} for changes, _ in families]))
            return
        bounded = [(changes, min(guess, most(changes)), most(changes)) for changes, guess in families]
        for tried in run(stage, search_replicas, [search for search in bounded if search[2]]):
            candidates.extend(tried)

    limits = [target.seconds for target in problem.targets]
    able = [(kind, load) for kind, (best, load) in zip(kinds, idle, strict=True) if np.all(np.less_equal(best, limits))]
    # The kind with the least work for its price sets the bar for the rest.
    able.sort(key=lambda pair: pair[1] * (problem.hardware(pair[0] | {"replicas": 1}).cost_per_hour or 0))
    firsts = [(_policies(problem, kind)[0], math.ceil(3 * load) or 1) for kind, load in able]
    sweep("Sizing", firsts[:2])
    sweep("Sizing", [(changes, max_gpus if cheapest(candidates) else guess) for changes, guess in firsts[2:]])
    for kind, _ in able:
        sweep("Trying routers and host memory", [(changes, max_gpus) for changes in _policies(problem, kind)[1:]])

    # Dearer fleets, to show what more money buys.
    if best := cheapest(candidates):
        more = [best.changes | {"replicas": math.ceil(best.changes["replicas"] * step)} for step in (1.2, 1.5, 2)]
    else:
        more = [
            _policies(problem, kind)[0] | {"replicas": fixed or min(math.ceil(step * load) or 1, most(kind))}
            for kind, (_, load) in zip(kinds, idle, strict=True)
            for step in (3, 6)
        ]
    new = [
        changes
        for index, changes in enumerate(more)
        if changes not in [*more[:index], *(c.changes for c in candidates)]
    ]
    allowed = [
        c for c in new if c["replicas"] == fixed or (not fixed and c["replicas"] * c["tensor_parallel"] <= max_gpus)
    ]
    candidates += run("Tracing the frontier", evaluate, allowed)
    return sorted(candidates, key=_order)


def _order(candidate: Candidate) -> tuple[float, float]:
    achieved = candidate.achieved_s[0]
    return round(candidate.cost_per_hour, 9), math.inf if achieved is None else achieved


def cheapest(candidates: list[Candidate]) -> Candidate | None:
    return min((candidate for candidate in candidates if candidate.meets), key=_order, default=None)


def mark_frontier(candidates: list[Candidate]) -> None:
    """Those that nothing cheaper is as fast as, and the best."""
    fastest, best = math.inf, cheapest(candidates)
    for candidate in candidates:
        if not candidate.overloaded and _order(candidate)[1] < fastest:
            fastest, candidate.on_frontier = _order(candidate)[1], True
        candidate.on_frontier |= candidate is best
