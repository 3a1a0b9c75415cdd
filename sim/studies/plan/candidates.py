"""Tries fleets against a latency target. These functions run on the executor's workers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from sim.errors import InputError
from sim.figures import Seconds
from sim.fleet.hardware import Hardware
from sim.fleet.memory import GIB
from sim.fleet.replay import FleetReplay, replay_fleet
from sim.fleet.serving import Serving
from sim.fleet.traffic import Traffic
from sim.scenario import Scenario
from sim.studies.plan.targets import Target

Changes = dict[str, Any]  # to the fleet settings


class Candidate(Struct, kw_only=True):
    """A fleet that was replayed, and how it did."""

    set: list[str]  # the settings with which `sim run` replays it again
    fleet: str
    gpus: int
    cost_per_hour: float
    weights_gib: float  # on each GPU that decodes
    precision: str  # of the weights
    kv_tokens: int  # of each attention rank that decodes
    hit_rate: float
    ttft_s: Seconds
    tpot_s: Seconds
    inter_token_s: Seconds
    achieved_s: list[float | None]  # for each target; None if refused requests alone break it
    meets: bool
    overloaded: bool
    rejected: dict[str, int]
    on_frontier: bool = False
    changes: Changes


@dataclass(frozen=True, kw_only=True)
class ReplicaSearch:
    """A fleet whose number of replicas is still to be found."""

    changes: Changes
    first_guess: int
    most: int


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What every candidate shares. Each worker is sent it once."""

    traffic: Traffic
    serving: Serving
    scenario: Scenario
    targets: list[Target]

    def scenario_with(self, changes: Changes) -> Scenario:
        return structs.replace(self.scenario, fleet=structs.replace(self.scenario.fleet, **changes))

    def hardware(self, changes: Changes) -> Hardware:
        return Hardware.of(self.serving, self.scenario_with(changes))

    def is_within_targets(self, achieved_s: list[float]) -> bool:
        return all(seconds <= target.seconds for seconds, target in zip(achieved_s, self.targets, strict=True))

    def costs_per_hour(self, changes: Changes) -> tuple[float, float]:
        """Of any prefill pool, and of each replica beside it."""
        hardware = self.hardware(changes | {"replicas": 1})
        total, gpu_price = hardware.cost_per_hour, hardware.gpu_price
        if total is None or gpu_price is None:
            raise InputError(hardware.describe_price())
        each = hardware.main.gpus * gpu_price if hardware.is_disaggregated else total
        return total - each, each

    def most_replicas(self, changes: Changes, max_gpus: int) -> int:
        """As many as fit in so many GPUs, beside any prefill pool."""
        hardware = self.hardware(changes)
        return max(max_gpus - (hardware.gpus - hardware.main.gpus), 0) // hardware.main.parallel.gpus


def evaluate(problem: Problem, changes: Changes) -> Candidate:
    """Replays the traffic on one fleet, and scores it on each target."""
    hardware = problem.hardware(changes)
    replayed = replay_fleet(problem.traffic.as_set(hardware.settings), hardware)
    achieved = [_achieved(target, replayed) for target in problem.targets]
    assert hardware.cost_per_hour is not None
    return Candidate(
        set=[_setting(key, value) for key, value in changes.items()],
        fleet=str(hardware),
        gpus=hardware.gpus,
        cost_per_hour=hardware.cost_per_hour,
        weights_gib=hardware.main.memory.weight_bytes / GIB,
        precision=hardware.main.memory.precision,
        kv_tokens=hardware.kv_tokens,
        hit_rate=replayed.hit_rate,
        ttft_s=Seconds.of(replayed.ttft_s),
        tpot_s=Seconds.of(replayed.tpot_s),
        inter_token_s=replayed.gaps.summary(),
        achieved_s=[value if value < math.inf else None for value in achieved],
        meets=not replayed.overloaded and problem.is_within_targets(achieved),
        overloaded=replayed.overloaded,
        rejected=replayed.rejected,
        changes=changes,
    )


def search_replicas(problem: Problem, search: ReplicaSearch) -> list[Candidate]:
    """Bisects for the fewest replicas that meet the targets, and returns every fleet tried on the way."""
    tried = []
    most_failing, fewest_passing = 0, search.most + 1
    replicas = search.first_guess
    while fewest_passing - most_failing > 1:
        candidate = evaluate(problem, search.changes | {"replicas": replicas})
        tried.append(candidate)
        if candidate.meets:
            fewest_passing = replicas
        else:
            most_failing = replicas

        if fewest_passing > search.most:  # none has passed yet
            replicas = min(2 * replicas, search.most)
        elif len(tried) == 1:  # a first guess that passes is often the least that does
            replicas -= 1
        else:
            replicas = (most_failing + fewest_passing) // 2
    return tried


def gaps_in(traffic: Traffic, requests: NDArray[np.bool_]) -> int:
    """Between the tokens that these requests ask for."""
    return int((traffic.output_tokens[requests] - 1).clip(0).sum())


def _achieved(target: Target, replayed: FleetReplay) -> float:
    refused = replayed.too_long | replayed.too_large
    if target.metric == "inter_token":
        return target.statistic_of_gaps(replayed.gaps.seconds, replayed.gaps.counts, gaps_in(replayed.traffic, refused))
    return target.statistic(replayed.ttft_s if target.metric == "ttft" else replayed.tpot_s, int(refused.sum()))


def _setting(key: str, value: object) -> str:
    """As `--set` takes it."""
    spelled = str(value).lower() if isinstance(value, bool) else value
    return f"fleet.{key}={spelled}"
