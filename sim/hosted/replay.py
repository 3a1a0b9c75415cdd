"""Replays a trace on a provider. SimPy owns the clock, in whole microseconds, so that ties and expiry are exact."""

from dataclasses import dataclass, field

import numpy as np
import simpy
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from sim import _core
from sim.columns import Bools, Columns, Floats, Int32s, Int64s, Uint8s, batches
from sim.hosted.client.client import Client, acts_on_its_own
from sim.hosted.client.policies import Policies
from sim.hosted.evidence import Evidence
from sim.hosted.provider import cache_rules, new_provider
from sim.latency.first_token import Timing
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.trace.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Outcomes(Columns):
    """What each request read and wrote, and why it read no more. A refused one loses its whole prompt."""

    read: Int32s
    written_short: Int32s
    written_long: Int32s
    cause: Uint8s
    lost: Int32s  # what the cause cost
    lost_short: Int32s  # and how much of that went into each write
    lost_long: Int32s

    def cached(self) -> Int32s:
        return self.read + self.written_short + self.written_long


@dataclass(frozen=True, kw_only=True)
class AddedCalls(Columns):
    """Pings and warm-up calls."""

    time_us: Int64s
    request: Int32s  # that each was made for
    is_warm_up: Bools
    prompt_tokens: Int32s
    read: Int32s
    written_short: Int32s
    written_long: Int32s


@dataclass(frozen=True)
class Answers:
    """As C++ gives them, before any miss is put down to a change."""

    outcomes: NDArray[np.void]  # `_core.OUTCOME` records
    ttft_s: Floats  # from each request's logged time; NaN if it was refused
    added_calls: NDArray[np.void]  # `_core.ADDED_CALL` records
    held_until_us: dict[int, int] = field(default_factory=dict)  # by request


def replay(
    trace: Trace, scenario: Scenario, evidence: Evidence, policies: Policies | None = None, progress: Progress = silent
) -> Answers:
    """Send every request. Its edits have been made; the rest of each policy is carried out here. Raises InputError."""
    delay = scenario.cache.readable_delay
    connection = _core.Replay(
        new_provider(trace.tree, scenario.cache),
        trace.requests,
        trace.markers,
        evidence=evidence.columns,
        rules=[cache_rules(model.rules, scenario.cache) for model in trace.models],
        timings=[timing.first_token for timing in Timing.of_models(trace.models, scenario)],
        readable_delay_us=delay.micros if delay else 0,
    )
    env = simpy.Environment(int(trace.requests.time_us[0]))
    held_until_us = {}
    if policies and any(map(acts_on_its_own, policies.in_use())):
        client = Client(env, connection, trace.tree, policies)
        held_until_us = client.held_until_us
        env.process(_hand_to_client(env, trace, client, progress))
    else:
        env.process(_send_as_logged(env, trace, connection, progress))
    env.run()
    return Answers(connection.outcomes, connection.ttft_s, connection.added_calls, held_until_us)


def blame_changes(trace: Trace, scenario: Scenario, answers: Answers) -> Outcomes:
    """The outcomes, with drift as the cause wherever it lost the most."""
    rules = [cache_rules(model.rules, scenario.cache) for model in trace.models]
    _core.blame_changes(trace.tree, trace.requests, trace.markers, rules, trace.changes, answers.outcomes)
    return Outcomes.of_records(answers.outcomes)


def _hand_to_client(env: simpy.Environment, trace: Trace, client: Client, progress: Progress) -> ProcessGenerator:
    """The only process that sees the trace. The client gets each request when its time has come."""
    requests, now_us = trace.each_request(), env.now
    for rows in batches(len(trace)):
        progress("Replaying", rows.start, len(trace))
        for number, time_us in enumerate(trace.requests.time_us[rows].tolist(), rows.start):
            if time_us > now_us:
                yield env.timeout(time_us - now_us)
                now_us = time_us
            client.submit(number, next(requests), time_us)


def _send_as_logged(
    env: simpy.Environment, trace: Trace, connection: _core.Replay, progress: Progress
) -> ProcessGenerator:
    """With no process to come between two arrivals, C++ sends a stretch of them at a time."""
    for rows in batches(len(trace)):
        progress("Replaying", rows.start, len(trace))
        yield env.timeout(int(trace.requests.time_us[rows.stop - 1]) - env.now)
        connection.send_as_logged(rows.start, rows.stop)
