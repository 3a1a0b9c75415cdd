"""Replays a trace through a hosted cache, one request from its arrival to its first token."""

from array import array
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from sim.figures import REJECTED
from sim.hosted.cache import hosted_cache
from sim.hosted.evidence import RULES_ALONE, Evidence
from sim.latency.first_token import Timing, beyond_range
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.trace.trace import UNKNOWN, Trace
from sim.units import MICROS


@dataclass(frozen=True)
class Replay:
    """Columns in the order of the trace's requests. A refused request has no tokens and no times (NaN)."""

    prompt_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    outcomes: NDArray[np.void]  # `Outcome` in csrc/hosted/hosted_cache.h
    ttft_s: NDArray[np.float64]
    total_s: NDArray[np.float64]
    assumptions: list[str]

    def of(self, which: NDArray[np.bool_], more_assumptions: list[str]) -> "Replay":
        return Replay(
            self.prompt_tokens[which],
            self.output_tokens[which],
            self.outcomes[which],
            self.ttft_s[which],
            self.total_s[which],
            self.assumptions + more_assumptions,
        )


class Waits(NamedTuple):
    """Which calls are kept back, rather than race, until the other's response starts."""

    for_any: NDArray[np.bool_]
    for_warm_ups: NDArray[np.bool_]
    warm_ups: NDArray[np.bool_]


def replay(
    trace: Trace,
    scenario: Scenario,
    evidence: Evidence = RULES_ALONE,
    waits: Waits | None = None,
    progress: Progress = silent,
) -> Replay:
    requests = trace.requests
    cache, assumptions = hosted_cache(trace, scenario, evidence)
    timings = {index: Timing(model, scenario) for index, model in trace.models_in_use().items()}
    delay_us = scenario.cache.readable_delay.micros if scenario.cache.readable_delay else 0
    columns = (requests["time_us"], requests["model"], requests["prompt_tokens"], _answered_within_us(trace))
    times_us, models, prompt_tokens, within_us = map(_ints, columns)
    ttfts = array("d", bytes(8 * len(requests)))
    holding = set(np.flatnonzero(waits.for_any | waits.for_warm_ups).tolist()) if waits else set()
    writing: dict[int, list[int]] = {}  # the requests held for each, until its first token
    # The clock counts whole microseconds, so that ties and the instant of expiry are exact.
    env = simpy.Environment(times_us[0])

    def send(index: int, now_us: int) -> None:
        writer = cache.racing(index, now_us) if index in holding else UNKNOWN
        if waits and writer in writing and (waits.for_any[index] or waits.warm_ups[writer]):
            writing[writer].append(index)
            return
        ttft_s = timings[models[index]].ttft_s(prompt_tokens[index], cache.admit(index, now_us))
        ttfts[index] = ttft_s + (now_us - times_us[index]) / MICROS
        if wait_us := min(round(ttft_s * MICROS), within_us[index]) + delay_us:
            simpy.Timeout(env, wait_us, index).callbacks.append(first_token)
            if holding:
                writing[index] = []
        else:
            cache.publish(index)

    def first_token(event: Any) -> None:
        cache.publish(event.value)
        for index in writing.pop(event.value, ()):
            send(index, int(env.now))

    def arrivals() -> Generator[simpy.Event, None, None]:
        now_us = times_us[0]
        for index, time_us in enumerate(times_us):
            if time_us > now_us:
                # Created after the first tokens due at that time, so they come first.
                yield env.timeout(time_us - now_us)
                now_us = time_us
            send(index, now_us)
            if index % 16384 == 0:
                progress("Replaying", index, len(requests))

    env.process(arrivals())
    env.run()

    served = cache.outcomes["cause"] != REJECTED
    output_tokens = np.maximum(requests["output_tokens"], 0).astype(np.int64) * served
    ttft_s = np.where(served, ttfts, np.nan)
    total_s = ttft_s.copy()
    for model, timing in timings.items():
        own = requests["model"] == model
        total_s[own] += timing.output_s(requests["prompt_tokens"][own], output_tokens[own])
    # Models differ only in their default profiles, which have one output rate and no range.
    then = f", then {timing.output_rate:g} tokens a second" if timing.output_rate else ""
    assumptions.append(f"Latency is simulated as {' and '.join(sorted({t.source for t in timings.values()}))}{then}.")
    assumptions += beyond_range(timing.profile, requests["prompt_tokens"][served], cache.outcomes["read"][served])
    return Replay(requests["prompt_tokens"] * served, output_tokens, cache.outcomes, ttft_s, total_s, assumptions)


def _answered_within_us(trace: Trace) -> NDArray[np.int64]:
    """By when the log shows that each response had begun: a recorded time, or a turn that quotes it."""
    requests = trace.requests
    within = np.full(len(requests), np.iinfo(np.int64).max)
    for column in (requests["answered_us"], requests["recorded_ttft_us"]):
        within = np.where(column == UNKNOWN, within, column)
    turns = np.flatnonzero(requests["turn_of"] != UNKNOWN)
    earlier = requests["turn_of"][turns]
    np.minimum.at(within, earlier, requests["time_us"][turns] - requests["time_us"][earlier])
    return within


def _ints(column: NDArray[Any]) -> "memoryview[int]":
    """A column that reads as Python integers without holding them all."""
    return column.astype(np.int64).data
