"""Routers that follow no product: the plain ones, and one that knows everything."""

import random
from itertools import cycle
from typing import TypeVar

from sim.columns import UNKNOWN
from sim.fleet.routers.router import Replicas, Router
from sim.fleet.traffic import Traffic

Cost = TypeVar("Cost", int, float)

# What the cache-aware router pays for a token, where one of the request's own that must be computed costs 1.
# That one delays every later request too, and its copy takes memory.
_FROM_HOST = 0.1
_IN_BACKLOG = 0.25
_IN_USE = 0.01


def round_robin(replicas: Replicas, traffic: Traffic) -> Router:
    in_turn = cycle(range(replicas.count))
    return lambda request, now_ns: next(in_turn)


def at_random(replicas: Replicas, traffic: Traffic) -> Router:
    draw = random.Random(0).random
    return lambda request, now_ns: int(draw() * replicas.count)


def least_loaded(replicas: Replicas, traffic: Traffic) -> Router:
    """The fewest requests waiting or running."""
    cheapest = _Cheapest()
    return lambda request, now_ns: cheapest.choose(replicas.fleet.loads())


def session_affinity(replicas: Replicas, traffic: Traffic) -> Router:
    """A session stays on the replica that was least loaded when it began."""
    by_load = least_loaded(replicas, traffic)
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


def cache_aware(replicas: Replicas, traffic: Traffic) -> Router:
    """Weighs what each replica has cached, which it knows exactly, against the work that the replica has."""
    cheapest = _Cheapest()

    def choose(request: int, now_ns: int) -> int:
        states = replicas.fleet.replica_states(request, now_ns)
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
