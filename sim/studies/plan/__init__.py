"""The cheapest fleet that meets a latency target."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from sim.errors import InputError
from sim.executor import Map, executor
from sim.fleet.serving import Serving
from sim.fleet.traffic import Traffic
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.plan.candidates import Candidate, Changes, Problem, Target, evaluate, search_replicas, when_idle
from sim.studies.plan.search import cheapest, kinds_of_replica, mark_frontier, search
from sim.studies.run.fleet import FleetRun, describe_fleet, run_fleet
from sim.trace.load import Traces, on_engine
from sim.trace.trace import Trace
from sim.units import counted

MAX_GPUS = 256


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
    kinds, notes = kinds_of_replica(problem, gpus, max_gpus)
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
        candidates = search(problem, kinds, idle, max_gpus, run)
        best = cheapest(candidates)
        headroom = _headroom(problem, best, run) if best else None
        sensitivity = _sensitivity(problem, best, max_gpus, run) if best else []

    mark_frontier(candidates)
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
        Sensitivity(name, tried[0].set[len(best.set) :], tried[0], cheapest(tried))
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
