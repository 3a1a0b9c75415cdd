"""The cheapest fleet that meets a latency target."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from sim.errors import InputError
from sim.executor import executor
from sim.fleet.serving import Serving
from sim.fleet.traffic import Traffic
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.plan.bounds import IdleBound, idle_bound
from sim.studies.plan.candidates import Candidate, Changes, Problem
from sim.studies.plan.choices import kinds_of_replica
from sim.studies.plan.margins import Headroom as Headroom
from sim.studies.plan.margins import Sensitivity, find_headroom, find_sensitivity
from sim.studies.plan.search import cheapest, mark_frontier, search
from sim.studies.plan.targets import Target
from sim.studies.run.fleet import FleetRun, describe_fleet, run_fleet
from sim.trace.load import Traces, on_engine
from sim.trace.trace import Trace
from sim.units import counted

MAX_GPUS = 256

_SMALL_REQUESTS = 500  # fewer are replayed sooner than worker processes start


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
    tpot: Iterable[str] | str = (),
) -> Plan:
    """Search all that the scenario's fleet settings leave open. Raises InputError.

    `tpot` is over each request's mean time between tokens, and `inter_token` over all the gaps themselves.
    """
    targets = [
        *_targets("ttft", ttft, "--ttft"),
        *_targets("tpot", tpot, "--tpot"),
        *_targets("inter_token", inter_token, "--itl"),
    ]
    if not targets:
        raise InputError("--ttft: expected a target such as p90=1s")
    trace, scenario = on_engine(traffic, scenario, "vllm", progress, scheduler)
    serving = Serving.of(trace, scenario)
    problem = Problem(traffic=Traffic.of(trace, scenario), serving=serving, scenario=scenario, targets=targets)
    kinds, left_out = kinds_of_replica(problem, gpus, max_gpus)
    if not kinds:
        summary = PlanSummary(
            targets=targets,
            best=None,
            why_not=" ".join(left_out),
            headroom=None,
            sensitivity=[],
            candidates=[],
            assumptions=trace.assumptions,
        )
        return Plan(summary=summary, trace=trace, scenario=scenario, best_run=None)

    is_small = len(trace) * scenario.fleet.traffic_scale < _SMALL_REQUESTS
    with executor(problem, scheduler, is_small, progress) as map_tasks:
        bounds = map_tasks("Bounding", idle_bound, kinds)
        candidates = search(problem, bounds, max_gpus, map_tasks)
        best = cheapest(candidates)
        headroom = find_headroom(problem, best, map_tasks) if best else None
        sensitivity = find_sensitivity(problem, best, max_gpus, map_tasks) if best else []

    mark_frontier(candidates)
    best_run = run_fleet(trace, problem.scenario_with(best.changes), progress) if best else None
    summary = PlanSummary(
        targets=targets,
        best=best,
        why_not=None if best else _why_not(problem, bounds, candidates, max_gpus),
        headroom=headroom,
        sensitivity=sensitivity,
        candidates=candidates,
        assumptions=_assumptions(trace, problem, kinds, left_out, best_run),
    )
    return Plan(summary=summary, trace=trace, scenario=scenario, best_run=best_run)


def _targets(metric: str, texts: Iterable[str] | str, option: str) -> list[Target]:
    if isinstance(texts, str):
        texts = [texts]
    return [Target.parse(metric, text, option) for text in texts]


def _assumptions(
    trace: Trace, problem: Problem, kinds: list[Changes], left_out: list[str], best_run: FleetRun | None
) -> list[str]:
    """Those of the best fleet, or else of the last kind. Then every GPU's price, and why any GPU was left out."""
    if best_run:
        of_fleet = best_run.summary.assumptions
    else:
        traffic = problem.traffic.as_set(problem.scenario.fleet)
        of_fleet = describe_fleet(trace, problem.scenario, traffic, problem.hardware(kinds[-1]))
    sentences = [*of_fleet, *(problem.hardware(kind).describe_price() for kind in kinds), *left_out]
    if best_run and best_run.summary.turn_slip_s.requests:
        slip = best_run.summary.turn_slip_s
        sentences.append(
            f"{counted(slip.requests, 'turn')} waited a mean of {slip.mean:.3g} s for the reply before, "
            "which TTFT leaves out. A --tpot target bounds that."
        )
    return list(dict.fromkeys(sentences))


def _why_not(problem: Problem, bounds: list[IdleBound], tried: list[Candidate], max_gpus: int) -> str:
    """Why no fleet meets the targets."""
    for index, target in enumerate(problem.targets):
        fastest = min(bounds, key=lambda bound: bound.achieved_s[index])
        floor_s = fastest.achieved_s[index]
        if floor_s == math.inf:
            return _too_many_refused(target, tried)
        if floor_s > target.seconds:
            hardware = problem.hardware(fastest.kind)
            pool = hardware.entry if target.metric == "ttft" else hardware.main
            return (
                f"{target.name} is {floor_s:.3g} s even on an idle {pool.parallel.gpus} x {pool.gpu} "
                "with every earlier prefix cached, so no number of replicas is enough."
            )
    replicas, prefill_replicas = problem.scenario.fleet.replicas, problem.scenario.fleet.prefill.replicas
    limit = counted(replicas, "replica") if replicas else f"up to {max_gpus:,} GPUs (--max-gpus)"
    sentence = f"None of {limit} meets every target without overload."
    if prefill_replicas:
        sentence += f" The prefill pool was kept at {counted(prefill_replicas, 'replica')} (fleet.prefill.replicas)."
    return sentence


def _too_many_refused(target: Target, tried: list[Candidate]) -> str:
    fewest = min((candidate.rejected for candidate in tried), key=lambda counts: sum(counts.values()))
    counts = " and ".join(f"{count:,} cannot fit the {what}" for what, count in fewest.items() if count)
    sentence = f"Too many requests are refused to meet {target.name}: {counts}."
    if fewest["context"]:
        sentence += " If your engine allows a longer one, set fleet.context_tokens."
    return sentence
