"""Each router makes a function from a request and the time to a replica. A new one is a function and a line here."""

import random
from collections.abc import Callable
from itertools import count

from sim import _core
from sim.fleet.traffic import Traffic
from sim.trace.trace import UNKNOWN

Route = Callable[[int, int], int]

# What the cache-aware router pays for a token, where one of the request's own that must be computed costs 1.
# That one delays every later request too, and its copy takes memory.
_FROM_HOST = 0.1
_IN_BACKLOG = 0.25
_IN_USE = 0.01


def round_robin(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Route:
    turns = count()
    return lambda request, now_ns: next(turns) % replicas


def at_random(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Route:
    draw = random.Random(0).random
    return lambda request, now_ns: int(draw() * replicas)


def least_loaded(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Route:
    """The fewest requests waiting or running."""
    cheapest = _cheapest(replicas)
    return lambda request, now_ns: cheapest(fleet.loads())


def session(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Route:
    """A session stays on the replica that was least loaded when it began."""
    first, sessions = least_loaded(fleet, replicas, traffic), traffic.session.tolist()
    homes: dict[int, int] = {}

    def route(request: int, now_ns: int) -> int:
        if sessions[request] == UNKNOWN or sessions[request] not in homes:
            homes[sessions[request]] = first(request, now_ns)
        return homes[sessions[request]]

    return route


def cache_aware(fleet: _core.Fleet, replicas: int, traffic: Traffic) -> Route:
    """Weighs what each replica has cached, which it knows exactly, against the work that the replica has."""
    cheapest = _cheapest(replicas)
    return lambda request, now_ns: cheapest(
        [
            _FROM_HOST * (with_host - on_gpu) - with_host + _IN_BACKLOG * backlog + _IN_USE * in_use
            for on_gpu, with_host, backlog, in_use in fleet.outlooks(request, now_ns)
        ]
    )


def _cheapest(replicas: int) -> Callable[[list[int] | list[float]], int]:
    """Ties go round, so that idle replicas share the work."""
    start = 0

    def choose(costs: list[int] | list[float]) -> int:
        nonlocal start
        turned: list[float] = [*costs[start:], *costs[:start]]
        chosen = (start + turned.index(min(turned))) % replicas
        start = chosen + 1
        return chosen

    return choose


ROUTERS = {
    "round_robin": round_robin,
    "random": at_random,
    "least_loaded": least_loaded,
    "session": session,
    "cache_aware": cache_aware,
}
