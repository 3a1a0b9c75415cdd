"""The cheapest fleet that meets a latency target."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from sim.errors import InputError
from sim.executor import Map, executor
from sim.fleet.hardware import DEFAULT_GPU, DoesNotFitError, Serving
from sim.fleet.traffic import Traffic
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.candidates import Candidate, Changes, Problem, Target, evaluate, search_replicas, when_idle
from sim.studies.fleet_run import FleetRun, describe_fleet, run_fleet
from sim.trace.compiled import UNKNOWN, Trace
from sim.trace.load import Traces, on_engine
from sim.units import counted

MAX_GPUS = 256

_HOST_GIB_A_GPU = (64, 256)
_LEAST_SLOWDOWN = 0.15
_SCALES = (1.1, 1.25, 1.5, 2, 3, 5, 10)
_MOST_SCALED_REQUESTS = 200_000
_SMALL_REQUESTS = 500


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


class PlanSummary(Struct, kw_only=True):
    """The figures of `sim plan --json`. docs/results.md defines each."""

    targets: list[Target]
    best: Candidate | None
    why_not: str | None
    headroom: Headroom | None
    sensitivity: list[Sensitivity]
    candidates: list[Candidate]  # cheapest first
    assumptions: list[str]


@dataclass(frozen=True)
class Plan:
    summary: PlanSummary
    trace: Trace
    scenario: Scenario
    best_run: FleetRun | None


def plan(
    traffic: Traces,
    scenario: Scenario | None = None,
    gpus: Sequence[str] = (),
    ttft: Iterable[str] | str = "p90=1s",
    inter_token: Iterable[str] | str = (),
    max_gpus: int = MAX_GPUS,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Plan:
    """Search all that the scenario's fleet settings leave open. Raises InputError."""
    asked = (("ttft", ttft, "--ttft"), ("inter_token", inter_token, "--itl"))
    targets = [
        Target.parse(metric, text, option)
        for metric, texts, option in asked
        for text in ([texts] if isinstance(texts, str) else texts)
    ]
    if not targets:
        raise InputError("--ttft: expected a target such as p90=1s")
    trace, scenario = on_engine(traffic, scenario, "vllm", progress)
    serving = Serving.of(trace, scenario)
    problem = Problem(Traffic.of(trace, scenario), serving, scenario, targets)
    kinds, notes = _kinds_of_replica(problem, gpus, max_gpus)
    if not kinds:
        why = " ".join(notes)
        summary = PlanSummary(
            targets=targets,
            best=None,
            why_not=why,
            headroom=None,
            sensitivity=[],
            candidates=[],
            assumptions=trace.assumptions,
        )
        return Plan(summary, trace, scenario, None)

    with executor(problem, scheduler, len(trace) * scenario.fleet.traffic_scale < _SMALL_REQUESTS, progress) as run:
        idle = run("Bounding", when_idle, kinds)
        candidates = _search(problem, kinds, idle, max_gpus, run)
        best = _cheapest(candidates)
        headroom = _headroom(problem, best, run) if best else None
        sensitivity = _sensitivity(problem, best, max_gpus, run) if best else []

    _mark_frontier(candidates)
    best_run = run_fleet(trace, problem.scenario_with(best.changes), progress) if best else None
    if best_run:
        assumptions, slip = best_run.summary.assumptions, best_run.summary.turn_slip_s
        if slip.requests:
            notes.append(
                f"{counted(slip.requests, 'turn')} waited a mean of {slip.mean:.3g} s for the reply before, "
                "which TTFT leaves out. An --itl target bounds that."
            )
    else:
        assumptions = describe_fleet(
            trace, scenario, problem.traffic.as_set(scenario.fleet), problem.hardware(kinds[-1])
        )
    others = {problem.hardware(kind).describe_price(): None for kind in kinds}
    summary = PlanSummary(
        targets=targets,
        best=best,
        why_not=None if best else _why_not(problem, kinds, idle, candidates, max_gpus),
        headroom=headroom,
        sensitivity=sensitivity,
        candidates=candidates,
        assumptions=list(dict.fromkeys([*assumptions, *others, *notes])),
    )
    return Plan(summary, trace, scenario, best_run)


def _kinds_of_replica(problem: Problem, gpus: Sequence[str], max_gpus: int) -> tuple[list[Changes], list[str]]:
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


def _search(
    problem: Problem, kinds: list[Changes], idle: list[tuple[list[float], float]], max_gpus: int, run: Map
) -> list[Candidate]:
    """In rounds, each trying only fleets that would beat the best so far. No round depends on who ran it."""
    candidates: list[Candidate] = []
    fixed = problem.scenario.fleet.replicas

    def most(changes: Changes) -> int:
        limit, best = max_gpus // changes["tensor_parallel"], _cheapest(candidates)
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
    sweep("Sizing", [(changes, max_gpus if _cheapest(candidates) else guess) for changes, guess in firsts[2:]])
    for kind, _ in able:
        sweep("Trying routers and host memory", [(changes, max_gpus) for changes in _policies(problem, kind)[1:]])

    # Dearer fleets, to show what more money buys.
    if best := _cheapest(candidates):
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


def _cheapest(candidates: list[Candidate]) -> Candidate | None:
    return min((candidate for candidate in candidates if candidate.meets), key=_order, default=None)


def _mark_frontier(candidates: list[Candidate]) -> None:
    """Those that nothing cheaper is as fast as, and the best."""
    fastest, best = math.inf, _cheapest(candidates)
    for candidate in candidates:
        if not candidate.overloaded and _order(candidate)[1] < fastest:
            fastest, candidate.on_frontier = _order(candidate)[1], True
        candidate.on_frontier |= candidate is best


def _headroom(problem: Problem, best: Candidate, run: Map) -> Headroom:
    base = problem.scenario.fleet.traffic_scale
    scales = [s for s in _SCALES if s <= 1.5 or s * base * len(problem.traffic) <= _MOST_SCALED_REQUESTS]
    found = Headroom(1.0, None, [])

    def probe(factors: Sequence[float]) -> None:
        tried = run("Finding the headroom", evaluate, [best.changes | {"traffic_scale": base * f} for f in factors])
        for factor, candidate in zip(factors, tried, strict=True):
            found.tried.append((factor, candidate))
            if not candidate.meets:
                found.breaks_at = factor
                return
            found.holds_at = factor

    for start in range(0, len(scales), 2):
        probe(scales[start : start + 2])
        if found.breaks_at:
            probe(np.linspace(found.holds_at, found.breaks_at, 4)[1:3].round(2).tolist())
            break
    found.tried.sort(key=lambda pair: pair[0])
    return found


def _sensitivity(problem: Problem, best: Candidate, max_gpus: int, run: Map) -> list[Sensitivity]:
    settings, errors = problem.scenario.fleet, problem.hardware(best.changes).profile.errors
    slower = max([_LEAST_SLOWDOWN, *errors.values()])
    cases: dict[str, Changes] = {f"steps {slower:.0%} slower": {"slowdown": round(settings.slowdown * (1 + slower), 4)}}
    times = problem.traffic.time_ns
    if not settings.spread_arrivals and times[-1] and (np.diff(times) == 0).mean() > 0.01:
        cases["tied arrivals spread out"] = {"spread_arrivals": True}
    replicas = best.changes["replicas"]
    most = max(replicas, min(4 * replicas, max_gpus // best.changes["tensor_parallel"]))
    searches = [(best.changes | changes, replicas, most) for changes in cases.values()]
    return [
        Sensitivity(name, tried[0].set[len(best.set) :], tried[0], _cheapest(tried))
        for name, tried in zip(cases, run("Testing the answer", search_replicas, searches), strict=True)
    ]


def _why_not(
    problem: Problem, kinds: list[Changes], idle: list[tuple[list[float], float]], tried: list[Candidate], max_gpus: int
) -> str:
    for index, target in enumerate(problem.targets):
        floor, kind = min(
            ((best[index], kind) for kind, (best, _) in zip(kinds, idle, strict=True)), key=lambda p: p[0]
        )
        if floor == math.inf:
            refused = min((candidate.rejected for candidate in tried), key=lambda counts: sum(counts.values()))
            counts = " and ".join(f"{count:,} cannot fit the {what}" for what, count in refused.items() if count)
            hint = " If your engine allows a longer one, set fleet.context_tokens." * bool(refused["context"])
            return f"Too many requests are refused to meet {target.name}: {counts}.{hint}"
        if floor > target.seconds:
            return (
                f"{target.name} is {floor:.3g} s even on an idle {kind['tensor_parallel']} x {kind['gpu']} "
                "with every earlier prefix cached, so no number of replicas is enough."
            )
    limit = counted(problem.scenario.fleet.replicas, "replica") if problem.scenario.fleet.replicas else None
    return f"None of {limit or f'up to {max_gpus:,} GPUs (--max-gpus)'} meets every target without overload."
