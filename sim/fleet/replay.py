"""Replays traffic on a fleet. SimPy sends the requests; between its events, C++ steps the replicas."""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import cast

import numpy as np
import simpy
from msgspec import Struct
from numpy.typing import NDArray

from sim import _core
from sim.columns import UNKNOWN, Floats, Ints
from sim.errors import InputError
from sim.figures import ratio
from sim.fleet.hardware import Hardware
from sim.fleet.routers import ROUTERS
from sim.fleet.routers.router import Replicas
from sim.fleet.traffic import NEVER_NS, Traffic
from sim.progress import Progress, silent
from sim.units import NANOS

_LONG_WAIT_S = 10
_LEAST_SAMPLE_GAP_NS = NANOS // 100

Process = Generator[simpy.Event, None, None]


class Sample(Struct, kw_only=True):
    """Memory and queues at one instant, over the whole fleet."""

    time_s: float
    in_use_tokens: int
    cached_tokens: int
    waiting: int
    running: int


@dataclass(frozen=True, kw_only=True)
class FleetReplay:
    traffic: Traffic
    served: NDArray[np.void]  # `Served` in csrc/fleet/records.h, for the requests that were `sent`
    sent: NDArray[np.bool_]
    too_long: NDArray[np.bool_]  # for the context
    too_large: NDArray[np.bool_]  # for the memory
    request_s: float  # before a request reaches its engine
    busy_s: float  # summed over the replicas
    peak_tokens: int  # in use on one replica
    samples: list[Sample]

    @property
    def prompt_tokens(self) -> Ints:
        """0 for a request that was not sent."""
        return np.where(self.sent, self.traffic.prompt_tokens, 0)

    @property
    def output_tokens(self) -> Ints:
        """0 for a request that was not sent, or whose log does not say."""
        return np.where(self.sent, self.traffic.output_tokens.clip(0), 0)

    def between(self, start: str, end: str) -> Floats:
        """Each request's seconds between two of its times in `served`, and NaN if it was not sent."""
        return np.where(self.sent, (self.served[end] - self.served[start]) / NANOS, np.nan)

    @property
    def queue_s(self) -> Floats:
        return self.between("sent", "admitted")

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
        return ratio(self.served["read"].sum(), self.prompt_tokens.sum()) or 0.0

    @property
    def rejected(self) -> dict[str, int]:
        """How many requests were refused, by what they cannot fit."""
        return {"context": int(self.too_long.sum()), "memory": int(self.too_large.sum())}

    @property
    def overloaded(self) -> bool:
        """Whether long waits are common, or the queue is still long as the trace ends."""
        waits_s = self.queue_s[self.sent]
        if not len(waits_s):
            return False
        often_long = (waits_s > _LONG_WAIT_S).mean() > 0.05
        last_tenth_s = waits_s[-(len(waits_s) // 10 + 1) :]
        trace_s = self.traffic.time_ns[-1] / NANOS
        long_at_end = np.median(last_tenth_s) > max(1, trace_s / 10)
        return bool(often_long or long_at_end)


def replay_fleet(traffic: Traffic, hardware: Hardware, samples: int = 0, progress: Progress = silent) -> FleetReplay:
    """Sends the traffic to the fleet until all has ended, and samples its memory and queues about `samples` times."""
    too_long, too_large = refusals(traffic, hardware)
    sent = (traffic.prompt_tokens > 0) & ~too_long & ~too_large
    simulation = _Simulation(traffic, hardware)
    simulation.run(sent, samples, progress)
    fleet = simulation.fleet
    return FleetReplay(
        traffic=traffic,
        served=fleet.served,
        sent=sent,
        too_long=too_long,
        too_large=too_large,
        request_s=hardware.request_s,
        busy_s=sum(fleet.busy_ns()) / NANOS,
        peak_tokens=fleet.peak_tokens(),
        samples=simulation.samples,
    )


def refusals(traffic: Traffic, hardware: Hardware) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The requests that are too long for the context, and the others that are too large for the memory."""
    has_prompt = traffic.prompt_tokens > 0
    tokens = traffic.prompt_tokens + traffic.output_tokens.clip(1)
    kv_tokens = tokens - 1  # the last token is never fed back
    too_long = has_prompt & (tokens > hardware.context_tokens)
    too_large = has_prompt & (kv_tokens > hardware.engine_config(traffic.page_tokens).max_sequence_tokens)
    return too_long, too_large & ~too_long


class _Simulation:
    """The clients and the router, in SimPy, before the replicas in C++. The clock counts nanoseconds."""

    def __init__(self, traffic: Traffic, hardware: Hardware) -> None:
        lengths = np.empty(len(traffic), _core.REQUEST_LENGTHS)
        lengths["prompt_tokens"] = traffic.prompt_tokens
        lengths["output_tokens"] = traffic.output_tokens.clip(1)
        lengths["warm_tokens"] = traffic.warm_tokens
        self.fleet = _core.Fleet(
            paths=traffic.paths,
            lengths=lengths,
            config=hardware.engine_config(traffic.page_tokens),
            steps=hardware.steps(),
            eviction_policy=hardware.settings.policy,
            replicas=hardware.replicas,
        )
        self.samples: list[Sample] = []
        self._traffic = traffic
        replicas = Replicas(
            fleet=self.fleet,
            count=hardware.replicas,
            gpu_tokens=hardware.kv_tokens,
            host_tokens=0,
            engine_page_tokens=16,
        )
        self._router = ROUTERS[hardware.router](replicas, traffic)
        self._env = simpy.Environment()
        self._held_turns: defaultdict[int, list[int]] = defaultdict(list)  # by the request that they wait for

    def run(self, sent: NDArray[np.bool_], samples: int, progress: Progress) -> None:
        """Takes turns between the two sides: the replicas step up to SimPy's next event, and then that happens."""
        env, fleet = self._env, self.fleet
        arrivals = env.process(self._arrivals(sent, progress))
        if samples:
            env.process(self._monitor(arrivals, samples))
        while True:
            try:
                now_ns = fleet.advance(int(min(env.peek(), NEVER_NS)))
            except OverflowError as error:
                raise InputError(f"{error}; check its profile and latency settings") from None
            if now_ns == NEVER_NS:
                return
            if self._held_turns:
                for request in fleet.ended():
                    env.timeout(now_ns - env.now, request).callbacks.append(self._release_turns)
            env.step()

    def _arrivals(self, sent: NDArray[np.bool_], progress: Progress) -> Process:
        """Sends each request at its time, but holds a turn whose predecessor has not ended."""
        env, traffic = self._env, self._traffic
        predecessors = np.where(sent[traffic.turn_of], traffic.turn_of, UNKNOWN).tolist()
        for request, time_ns in zip(np.flatnonzero(sent).tolist(), traffic.time_ns[sent].tolist(), strict=True):
            if time_ns > env.now:
                yield env.timeout(time_ns - env.now)
            predecessor = predecessors[request]
            if predecessor != UNKNOWN and self.fleet.await_end(predecessor):
                self._held_turns[predecessor].append(request)
            else:
                self._send(request)
            if request % 4096 == 0:
                progress("Replaying", request, len(traffic))

    def _release_turns(self, ended: simpy.Event) -> None:
        for turn in self._held_turns.pop(cast(int, ended.value)):
            self._send(turn)

    def _send(self, request: int) -> None:
        now_ns = int(self._env.now)
        self.fleet.send(request, self._router(request, now_ns), now_ns)

    def _monitor(self, arrivals: simpy.Process, samples: int) -> Process:
        """Samples the fleet at even gaps for as long as it has work."""
        gap_ns = max(int(self._traffic.time_ns[-1]) // samples, _LEAST_SAMPLE_GAP_NS)
        while arrivals.is_alive or self._held_turns or any(self.fleet.loads()):
            yield self._env.timeout(gap_ns)
            self.samples.append(self._sample())
            if len(self.samples) >= 2 * samples:  # the fleet is running long past the trace
                del self.samples[::2]
                gap_ns *= 2

    def _sample(self) -> Sample:
        now_ns = int(self._env.now)
        occupancy = self.fleet.occupancy(now_ns)
        return Sample(
            time_s=now_ns / NANOS,
            in_use_tokens=occupancy.in_use_tokens,
            cached_tokens=occupancy.cached_tokens,
            waiting=occupancy.waiting,
            running=occupancy.running,
        )
