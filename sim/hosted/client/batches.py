"""Sends a batch in the order of its prompts, so that those which share a prefix follow one another."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import simpy
from simpy.events import ProcessGenerator

from sim.columns import UNKNOWN
from sim.prompt.request import Request

_Send = Callable[[int, Request, int], None]


class _Waiting(NamedTuple):
    number: int
    request: Request
    arrived_us: int


class Batches:
    """A route's requests are gathered for a time, and then sent at the pace at which they came."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._gathering: dict[int, list[_Waiting]] = {}  # by route

    def add(self, number: int, request: Request, now_us: int, window_us: int, send: _Send) -> None:
        """Only a running process holds `send`. Kept here, it would make a cycle that outlives the replay."""
        if request.route not in self._gathering:
            self._gathering[request.route] = []
            self._env.process(self._gather_and_send(request.route, window_us, send))
        self._gathering[request.route].append(_Waiting(number, request, now_us))

    def _gather_and_send(self, route: int, window_us: int, send: _Send) -> ProcessGenerator:
        yield self._env.timeout(window_us)
        batch = self._gathering.pop(route)
        for slot, waiting in zip(batch, _by_prefix(batch), strict=True):
            yield self._env.timeout(slot.arrived_us + window_us - self._env.now)
            send(waiting.number, waiting.request, int(self._env.now))


def _by_prefix(batch: list[_Waiting]) -> Iterable[_Waiting]:
    """A session's requests keep their order among the places that they get."""
    sessions: defaultdict[int, deque[_Waiting]] = defaultdict(deque)
    for waiting in batch:
        sessions[waiting.request.session].append(waiting)
    for waiting in sorted(batch, key=_prompt_key):
        yield waiting if waiting.request.session == UNKNOWN else sessions[waiting.request.session].popleft()


def _prompt_key(waiting: _Waiting) -> tuple[int, bytes]:
    prompt = waiting.request.prompt
    assert prompt
    return prompt.tree.root(prompt.tip), prompt.tree.nodes(prompt.tip).astype(">i8").tobytes()
