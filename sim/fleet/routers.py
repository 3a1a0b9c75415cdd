"""Routers choose a replica for each request. A new one is a function that makes it, and a line in ROUTERS."""

import random
from collections.abc import Callable
from itertools import cycle
from typing import TypeVar

from sim import _core
from sim.columns import UNKNOWN
from sim.fleet.traffic import Traffic

Router = Callable[[int, int], int]  # from a request and the time in nanoseconds to a replica
Cost = TypeVar("Cost", int, float)

# What the cache-aware router pays for a token, where one of the request's own that must be computed costs 1.
# That one delays every later request too, and its copy takes memory.
_FROM_HOST = 0.1
_IN_BACKLOG = 0.25
_IN_USE = 0.01


def round_robin(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Router:
    in_turn = cycle(range(replicas))
    return lambda request, now_ns: next(in_turn)


def at_random(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Router:
    draw = random.Random(0).random
    return lambda request, now_ns: int(draw() * replicas)


def least_loaded(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Router:
    """The fewest requests waiting or running."""
    cheapest = _Cheapest()
    return lambda request, now_ns: cheapest.choose(fleet.loads())


def session_affinity(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Router:
    """A session stays on the replica that was least loaded when it began."""
    by_load = least_loaded(fleet, replicas, traffic)
    sessions = traffic.session.tolist()
    replica_of: dict[int, int] = {}

    def choose(request: int, now_ns: int) -> int:
        session = sessions[request]
        if session == UNKNOWN:
            return by_load(request, now_ns)
        if session not in replica_of:
            replica_of[session] = by_load(request, now_ns)
        return replica_of[session]

    return choose


def cache_aware(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Router:
    """Weighs what each replica has cached, which it knows exactly, against the work that the replica has."""
    cheapest = _Cheapest()

    def choose(request: int, now_ns: int) -> int:
        states = fleet.replica_states(request, now_ns)
        # The prompt's length is the same everywhere, so each cost leaves it out and takes off the hit.
        costs = [
            _FROM_HOST * host_hit - (gpu_hit + host_hit) + _IN_BACKLOG * backlog + _IN_USE * in_use
            for gpu_hit, host_hit, backlog, in_use in zip(
                states.gpu_hit_tokens, states.host_hit_tokens, states.backlog_tokens, states.in_use_tokens, strict=True
            )
        ]
        return cheapest.choose(costs)

    return choose


class _Cheapest:
    """Chooses the replica of least cost. Ties go round, so that idle replicas share the work."""

    def __init__(self) -> None:
        self._start = 0  # just past the last choice

    def choose(self, costs: list[Cost]) -> int:
        start = self._start
        rotated = costs[start:] + costs[:start]
        chosen = (start + rotated.index(min(rotated))) % len(costs)
        self._start = chosen + 1
        return chosen


ROUTERS = {
    "round_robin": round_robin,
    "random": at_random,
    "least_loaded": least_loaded,
    "session": session_affinity,
    "cache_aware": cache_aware,
}
