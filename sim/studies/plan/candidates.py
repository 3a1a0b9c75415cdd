"""Tries fleets against a latency target. These functions run on the executor's workers."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, structs

from sim.errors import InputError, shown
from sim.figures import Floats, Seconds
from sim.fleet.hardware import Hardware
from sim.fleet.replay import FleetReplay, refusals, replay_fleet
from sim.fleet.serving import Serving
from sim.fleet.traffic import Traffic
from sim.scenario import Scenario
from sim.units import Duration, parse_option

Changes = dict[str, Any]  # to the fleet settings


class Target(Struct, frozen=True):
    metric: str  # ttft or inter_token
    percentile: float | None  # None for the mean
    seconds: float

    @classmethod
    def parse(cls, metric: str, text: str, option: str) -> "Target":
        found = re.fullmatch(r"(?:(?:p(100|\d\d?(?:\.\d+)?)|(mean)) *[=<]+)?([^=<]*)", text.strip().lower())
        if not found:
            raise InputError(f"{option} {shown(text)}: expected a target such as p90=1s or mean=500ms")
        return cls(metric, None if found[2] else float(found[1] or 90), float(parse_option(Duration, found[3], option)))

    @property
    def name(self) -> str:
        statistic = "mean" if self.percentile is None else f"p{self.percentile:g}"
        return f"{statistic} {'TTFT' if self.metric == 'ttft' else 'inter-token time'}"

    def of(self, seconds: Floats, refused: int) -> float:
        """A refused request takes for ever."""
        seconds = np.append(seconds[~np.isnan(seconds)], [1e300] * refused)
        if not len(seconds):
            return 0.0
        with np.errstate(over="ignore"):
            value = float(seconds.mean() if self.percentile is None else np.percentile(seconds, self.percentile))
        return value if value < 1e100 else math.inf


class Candidate(Struct, kw_only=True):
    set: list[str]
    fleet: str
    gpus: int
    cost_per_hour: float
    hit_rate: float
    ttft_s: Seconds
    inter_token_s: Seconds
    achieved_s: list[float | None]  # for each target; None if refused requests alone break it
    meets: bool
    overloaded: bool
    rejected: dict[str, int]
    on_frontier: bool = False
    changes: Changes


@dataclass(frozen=True)
class Problem:
    traffic: Traffic
    serving: Serving
    scenario: Scenario
    targets: list[Target]

    def scenario_with(self, changes: Changes) -> Scenario:
        return structs.replace(self.scenario, fleet=structs.replace(self.scenario.fleet, **changes))

    def hardware(self, changes: Changes) -> Hardware:
        return Hardware.of(self.serving, self.scenario_with(changes))


def evaluate(problem: Problem, changes: Changes) -> Candidate:
    hardware = problem.hardware(changes)
    replayed = replay_fleet(problem.traffic.as_set(hardware.settings), hardware)
    achieved = [_achieved(target, replayed) for target in problem.targets]
    assert hardware.cost_per_hour is not None
    return Candidate(
        set=[
            f"fleet.{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in changes.items()
        ],
        fleet=str(hardware),
        gpus=hardware.gpus,
        cost_per_hour=hardware.cost_per_hour,
        hit_rate=replayed.hit_rate,
        ttft_s=Seconds.of(replayed.ttft_s),
        inter_token_s=Seconds.of(replayed.inter_token_s),
        achieved_s=[value if value < math.inf else None for value in achieved],
        meets=not replayed.overloaded and all(a <= t.seconds for a, t in zip(achieved, problem.targets, strict=True)),
        overloaded=replayed.overloaded,
        rejected=replayed.rejected,
        changes=changes,
    )


def search_replicas(problem: Problem, search: tuple[Changes, int, int]) -> list[Candidate]:
    """Every fleet tried on the way to the fewest replicas that meet the targets, from a first guess up to a most."""
    changes, replicas, most = search
    tried, failing, passing = [], 0, most + 1
    while passing - failing > 1:
        tried.append(evaluate(problem, changes | {"replicas": replicas}))
        failing, passing = (failing, replicas) if tried[-1].meets else (replicas, passing)
        if passing > most:
            replicas = min(2 * replicas, most)
        elif len(tried) == 1:  # a first guess that passes is often the least that does
            replicas -= 1
        else:
            replicas = (failing + passing) // 2
    return tried


def when_idle(problem: Problem, changes: Changes) -> tuple[list[float], float]:
    """The best that any number of such replicas could do on each target, and the fewest that could keep up.

    Every request has a replica to itself, and finds there all that was ever sent before it.
    """
    hardware = problem.hardware(changes)
    traffic, steps = problem.traffic.as_set(hardware.settings), hardware.steps()
    refused = np.logical_or(*refusals(traffic, hardware))
    sent, reuses = (traffic.prompt_tokens > 0) & ~refused, traffic.paths.reuses()
    seen = np.bincount(reuses["request"], reuses["pages"], len(traffic) + 1)[:-1][sent] * traffic.page_tokens
    prompt, output = traffic.prompt_tokens[sent], traffic.output_tokens[sent]
    cached = np.minimum(seen, prompt - 1)
    prefill_s = steps.seconds(cached, prompt - cached, 1)
    times = {
        "ttft": prefill_s + hardware.request_s,
        "inter_token": steps.seconds((prompt + output / 2 - 1)[output > 1], 1, 1),
    }
    best = [target.of(times[target.metric], int(refused.sum())) for target in problem.targets]
    return best, float(prefill_s.sum()) / max(int(traffic.time_ns[-1]) / 1e9, problem.targets[0].seconds, 1)


def _achieved(target: Target, replayed: FleetReplay) -> float:
    seconds = replayed.ttft_s if target.metric == "ttft" else replayed.inter_token_s
    return target.of(seconds, sum(replayed.rejected.values()))
