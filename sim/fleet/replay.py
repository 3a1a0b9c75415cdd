"""Replays traffic on a fleet. SimPy sends the requests; between its events, C++ steps the replicas."""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from sim import _core
from sim.errors import InputError
from sim.figures import Floats, ratio
from sim.fleet.hardware import Hardware
from sim.fleet.routers import ROUTERS
from sim.fleet.traffic import NANOS, Traffic
from sim.progress import Progress, silent
from sim.trace.trace import UNKNOWN

_NEVER = np.iinfo(np.int64).max
_LONG_WAIT_S = 10


@dataclass(frozen=True)
class FleetReplay:
    traffic: Traffic
    served: NDArray[np.void]  # `Served` in csrc/fleet/replica.h, for the requests that were `sent`
    sent: NDArray[np.bool_]
    too_long: NDArray[np.bool_]  # for the context
    too_large: NDArray[np.bool_]  # for the memory
    request_s: float
    busy_s: float  # summed over the replicas
    peak_tokens: int  # in use on one replica
    samples: list[tuple[int, int, int, int, int]]  # time, then `Sample` in csrc/fleet/fleet.h

    def between(self, start: str, end: str) -> Floats:
        """Seconds, and NaN for a request that was not sent."""
        return np.where(self.sent, (self.served[end] - self.served[start]) / NANOS, np.nan)

    @property
    def ttft_s(self) -> Floats:
        return self.between("sent", "first_token") + self.request_s

    @property
    def total_s(self) -> Floats:
        return self.between("sent", "end") + self.request_s

    @property
    def inter_token_s(self) -> Floats:
        """Each request's mean, and NaN if it has one token."""
        gaps = self.traffic.output_tokens - 1
        return self.between("first_token", "end") / np.where(gaps > 0, gaps, np.nan)

    @property
    def slip_s(self) -> Floats:
        """How long each turn was held for the end of its predecessor."""
        return np.where(self.sent, (self.served["sent"] - self.traffic.time_ns) / NANOS, np.nan)

    @property
    def duration_s(self) -> float:
        return int(max(self.served["end"].max(), self.traffic.time_ns[-1])) / NANOS

    @property
    def hit_rate(self) -> float:
        return ratio(self.served["read"].sum(), self.traffic.prompt_tokens[self.sent].sum()) or 0.0

    @property
    def rejected(self) -> dict[str, int]:
        """By what they cannot fit."""
        return {"context": int(self.too_long.sum()), "memory": int(self.too_large.sum())}

    @property
    def overloaded(self) -> bool:
        """Whether long waits are common, or the queue is still long as the trace ends."""
        waits = self.between("sent", "admitted")[self.sent]
        if not len(waits):
            return False
        at_end = np.median(waits[-(len(waits) // 10 + 1) :])
        return bool((waits > _LONG_WAIT_S).mean() > 0.05 or at_end > max(1, self.traffic.time_ns[-1] / NANOS / 10))


def replay_fleet(traffic: Traffic, hardware: Hardware, samples: int = 0, progress: Progress = silent) -> FleetReplay:
    """With about `samples` samples of memory and queues."""
    settings, engine = hardware.settings, hardware.engine(traffic.page_tokens)
    jobs = np.empty(len(traffic), _core.JOB)
    jobs["prompt_tokens"], jobs["output_tokens"] = traffic.prompt_tokens, traffic.output_tokens.clip(1)
    too_long, too_large = refusals(traffic, hardware)
    sent = (traffic.prompt_tokens > 0) & ~too_long & ~too_large
    turn_of = np.where(sent[traffic.turn_of], traffic.turn_of, UNKNOWN).tolist()

    fleet = _core.Fleet(traffic.paths, jobs, engine, hardware.steps(), settings.policy, hardware.replicas)
    route = ROUTERS[hardware.router](fleet, hardware.replicas, traffic)
    env = simpy.Environment()
    held: defaultdict[int, list[int]] = defaultdict(list)  # turns, by the request that they wait for
    timeline: list[tuple[int, int, int, int, int]] = []

    def send(request: int) -> None:
        fleet.send(request, route(request, int(env.now)), int(env.now))

    def release(event: Any) -> None:
        for turn in held.pop(event.value):
            send(turn)

    def arrivals() -> Generator[simpy.Event, None, None]:
        for request, time_ns in zip(np.flatnonzero(sent).tolist(), traffic.time_ns[sent].tolist(), strict=True):
            if time_ns > env.now:
                yield env.timeout(time_ns - env.now)
            if turn_of[request] != UNKNOWN and fleet.await_end(turn_of[request]):
                held[turn_of[request]].append(request)
            else:
                send(request)
            if request % 4096 == 0:
                progress("Replaying", request, len(traffic))

    def monitor(every_ns: int) -> Generator[simpy.Event, None, None]:
        while arriving.is_alive or held or any(fleet.loads()):
            yield env.timeout(every_ns)
            timeline.append((int(env.now), *fleet.sample(int(env.now))))
            if len(timeline) >= 2 * samples:  # the fleet is running long past the trace
                del timeline[::2]
                every_ns *= 2

    arriving = env.process(arrivals())
    if samples:
        env.process(monitor(max(int(traffic.time_ns[-1]) // samples, NANOS // 100)))
    while True:
        try:
            now_ns, ended = fleet.advance(int(min(env.peek(), _NEVER)))
        except OverflowError as error:
            raise InputError(f"{error}; check its profile and latency settings") from None
        for request in ended:
            env.timeout(now_ns - env.now, request).callbacks.append(release)
        if now_ns == _NEVER:
            break
        env.step()

    busy_ns, peaks = zip(*fleet.totals(), strict=True)
    peak_tokens = max(peaks) * traffic.page_tokens
    return FleetReplay(
        traffic,
        fleet.served,
        sent,
        too_long,
        too_large,
        hardware.request_s,
        sum(busy_ns) / NANOS,
        peak_tokens,
        timeline,
    )


def refusals(traffic: Traffic, hardware: Hardware) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The requests that are too long for the context, and the others that are too large for the memory."""
    engine = hardware.engine(traffic.page_tokens)[0]
    tokens = (traffic.prompt_tokens + traffic.output_tokens.clip(1)) * (traffic.prompt_tokens > 0)
    room = (engine["capacity_pages"] - engine["sequence_pages"]) * traffic.page_tokens
    too_long = tokens > hardware.context_tokens
    return too_long, ~too_long & (tokens > 0) & (tokens - 1 > room)
