"""Tries fleets against a latency target. These functions run on the executor's workers."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, structs

from sim.columns import Floats
from sim.errors import InputError, shown
from sim.figures import Seconds
from sim.fleet.hardware import Hardware
from sim.fleet.replay import FleetReplay, refusals, replay_fleet
from sim.fleet.serving import Serving
from sim.fleet.traffic import Traffic
from sim.scenario import Scenario
from sim.units import Duration, parse_option

Changes = dict[str, Any]  # to the fleet settings

_TARGET = re.compile(r"(?:(?:p(?P<percentile>100|\d\d?(?:\.\d+)?)|(?P<mean>mean)) *[=<]+)?(?P<duration>[^=<]*)")
_DEFAULT_PERCENTILE = 90
# Stands for infinity, between which and a number NumPy cannot interpolate a percentile.
_FOR_EVER_S = 1e300


class Target(Struct, frozen=True):
    metric: str  # ttft or inter_token
    percentile: float | None  # None for the mean
    seconds: float

    @classmethod
    def parse(cls, metric: str, text: str, option: str) -> "Target":
        """Reads a target such as p90=1s, mean=500ms or 1s. Raises InputError, in the name of `option`."""
        found = _TARGET.fullmatch(text.strip().lower())
        if not found:
            raise InputError(f"{option} {shown(text)}: expected a target such as p90=1s or mean=500ms")
        return cls(
            metric=metric,
            percentile=None if found["mean"] else float(found["percentile"] or _DEFAULT_PERCENTILE),
            seconds=float(parse_option(Duration, found["duration"], option)),
        )

    @property
    def name(self) -> str:
        statistic = "mean" if self.percentile is None else f"p{self.percentile:g}"
        return f"{statistic} {'TTFT' if self.metric == 'ttft' else 'inter-token time'}"

    def statistic(self, seconds: Floats, refused: int) -> float:
        """The mean or percentile of these times, where each refused request takes for ever."""
        seconds = np.append(seconds[~np.isnan(seconds)], [_FOR_EVER_S] * refused)
        if not len(seconds):
            return 0.0
        with np.errstate(over="ignore"):
            value = float(seconds.mean() if self.percentile is None else np.percentile(seconds, self.percentile))
        return value if value < 1e100 else math.inf  # any share of for ever is still that


class Candidate(Struct, kw_only=True):
    """A fleet that was replayed, and how it did."""

    set: list[str]  # the settings with which `sim run` replays it again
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


@dataclass(frozen=True, kw_only=True)
class IdleBound:
    """The best that any number of one kind of replica could do."""

    kind: Changes  # the GPU and the tensor parallelism
    achieved_s: list[float]  # for each target
    busy_replicas: float  # how many the prefills alone would keep busy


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

    def replica_cost_per_hour(self, changes: Changes) -> float:
        cost = self.hardware(changes | {"replicas": 1}).cost_per_hour
        assert cost is not None, "a plan takes only GPUs with a price"
        return cost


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
        hit_rate=replayed.hit_rate,
        ttft_s=Seconds.of(replayed.ttft_s),
        inter_token_s=Seconds.of(replayed.tpot_s),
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


def idle_bound(problem: Problem, kind: Changes) -> IdleBound:
    """Times every request as if it had a replica to itself, and found there all that was ever sent before it."""
    hardware = problem.hardware(kind)
    traffic, steps = problem.traffic.as_set(hardware.settings), hardware.steps()
    too_long, too_large = refusals(traffic, hardware)
    refused = too_long | too_large
    sent = (traffic.prompt_tokens > 0) & ~refused
    prompt, output = traffic.prompt_tokens[sent], traffic.output_tokens[sent]

    reuses = traffic.paths.reuses()
    # One more bin takes the pages that no request reuses.
    reused_pages = np.bincount(reuses["request"], weights=reuses["pages"], minlength=len(traffic) + 1)[:-1]
    cached = np.minimum(reused_pages[sent] * traffic.page_tokens, prompt - 1)
    prefill_s = steps.seconds(cached, prompt - cached, 1)
    mean_context = prompt + output / 2 - 1
    times = {"ttft": prefill_s + hardware.request_s(prompt), "inter_token": steps.seconds(mean_context[output > 1], 1, 1)}
    span_s = max(int(traffic.time_ns[-1]) / 1e9, problem.targets[0].seconds, 1)
    return IdleBound(
        kind=kind,
        achieved_s=[target.statistic(times[target.metric], int(refused.sum())) for target in problem.targets],
        busy_replicas=float(prefill_s.sum()) / span_s,
    )


def _achieved(target: Target, replayed: FleetReplay) -> float:
    seconds = replayed.ttft_s if target.metric == "ttft" else replayed.tpot_s
    return target.statistic(seconds, sum(replayed.rejected.values()))


def _setting(key: str, value: object) -> str:
    """As `--set` takes it."""
    spelled = str(value).lower() if isinstance(value, bool) else value
    return f"fleet.{key}={spelled}"
