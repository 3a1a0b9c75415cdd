"""Replays a trace through a hosted cache, one request from its arrival to its first token."""

from array import array
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from sim import _core
from sim.evidence import RULES_ALONE, Evidence
from sim.hosted import hosted_cache
from sim.latency.first_token import Timing, beyond_range
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.trace.compiled import UNKNOWN, Trace
from sim.units import MICROS

REJECTED = _core.CAUSES.index("rejected")


@dataclass(frozen=True)
class Replay:
    """Columns in the order of the trace's requests. A refused request has no tokens and no times (NaN)."""

    prompt_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    outcomes: NDArray[np.void]  # `Outcome` in csrc/hosted_cache.h
    ttft_s: NDArray[np.float64]
    total_s: NDArray[np.float64]
    assumptions: list[str]


def replay(trace: Trace, scenario: Scenario, evidence: Evidence = RULES_ALONE, progress: Progress = silent) -> Replay:
    requests = trace.requests
    cache, assumptions = hosted_cache(trace, scenario, evidence)
    timings = {index: Timing(model, scenario) for index, model in trace.models_in_use().items()}
    delay_us = scenario.cache.readable_delay.micros if scenario.cache.readable_delay else 0
    ttfts = array("d")
    # The clock counts whole microseconds, so that ties and the instant of expiry are exact.
    env = simpy.Environment(int(requests["time_us"][0]))

    def first_token(event: Any) -> None:
        cache.publish(event.value)

    def arrivals() -> Generator[simpy.Event, None, None]:
        columns = (requests["time_us"], requests["model"], requests["prompt_tokens"], _answered_within_us(trace))
        now = env.now
        for index, (time_us, model, prompt_tokens, within_us) in enumerate(zip(*map(_ints, columns), strict=True)):
            if time_us > now:
                # Created after the first tokens due at that time, so they come first.
                yield env.timeout(time_us - now)
                now = time_us
            ttft_s = timings[model].ttft_s(prompt_tokens, cache.admit(time_us))
            ttfts.append(ttft_s)
            if wait_us := min(round(ttft_s * MICROS), within_us) + delay_us:
                simpy.Timeout(env, wait_us, index).callbacks.append(first_token)
            else:
                cache.publish(index)
            if index % 16384 == 0:
                progress("Replaying", index, len(requests))

    env.run(env.process(arrivals()))

    served = cache.outcomes["cause"] != REJECTED
    output_tokens = np.maximum(requests["output_tokens"], 0).astype(np.int64) * served
    ttft_s = np.where(served, ttfts, np.nan)
    total_s = ttft_s.copy()
    for model, timing in timings.items():
        own = requests["model"] == model
        total_s[own] += timing.output_s(requests["prompt_tokens"][own], output_tokens[own])
    assumptions.append(f"Latency is simulated as {' and '.join(sorted({t.source for t in timings.values()}))}.")
    # Only a profile that was chosen has a range, and then it times every model.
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
    """A column that iterates as Python integers without holding them all."""
    return column.astype(np.int64).data
