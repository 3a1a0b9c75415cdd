"""Keep-alive pings: calls that read an entry shortly before it would lapse.

The application pings a prefix until it sends that prefix again or gives up. It cannot know which will come
first, so the pings that prove useless are paid for too, those after the end of the trace included.
"""

from collections import deque
from collections.abc import Callable

import simpy
from msgspec import Struct
from simpy.events import ProcessGenerator

from sim import _core
from sim.errors import InputError
from sim.hosted.client.prefixes import Prefix
from sim.prompt.request import Request

MAX_PINGS = 10_000_000

_MARGIN_US = 30_000_000


class TooManyPingsError(InputError):
    def __init__(self, message: str = f"client.keep_alive: that can be more than {MAX_PINGS:,} pings") -> None:
        super().__init__(message)


def ping_interval_us(ttl_us: int) -> int:
    return max(ttl_us - min(_MARGIN_US, ttl_us // 10), 1)


class Kept(Struct, gc=False):
    """A prefix that is being kept alive for a request."""

    number: int
    request: Request
    prefix: Prefix
    due_us: int
    pings_left: int


Ping = Callable[[Kept], None]


class KeepAlive:
    """Prefixes with the same interval between pings fall due in the order that they came, so one process serves them.

    A process for each prefix would do the same, but most are sent again before their first ping.
    """

    def __init__(self, env: simpy.Environment, tree: _core.PrefixTree) -> None:
        self._env = env
        self._sent = _core.SentPrompts(tree)
        self._queues: dict[int, deque[Kept]] = {}  # by interval, while their processes run
        self._most_pings = 0  # those sent, and all that may yet be for the prefixes in the queues

    def note_sent(self, number: int, tip: int) -> None:
        """A request with a marker renews every prefix of its prompt, so their pings stop."""
        self._sent.add(number, tip)

    def keep(self, number: int, request: Request, prefix: Prefix, now_us: int, give_up_us: int, ping: Ping) -> None:
        """Keep a prefix of the request that was just sent alive. Raises TooManyPingsError.

        Only a running process holds `ping`. Kept here, it would make a cycle that holds the cache after its replay.
        """
        every_us = ping_interval_us(prefix.ttl_us)
        pings = give_up_us // every_us
        if not pings or not prefix.is_worth_sending:
            return
        self._most_pings += pings
        if self._most_pings > MAX_PINGS:
            raise TooManyPingsError
        if every_us not in self._queues:
            self._queues[every_us] = deque()
            self._env.process(self._ping_when_due(every_us, ping))
        self._queues[every_us].append(Kept(number, request, prefix, now_us + every_us, pings))

    def _ping_when_due(self, every_us: int, ping: Ping) -> ProcessGenerator:
        env, queue = self._env, self._queues[every_us]
        while queue:
            kept = queue[0]
            if self._sent.latest_through(kept.prefix.node) != kept.number:
                self._most_pings -= queue.popleft().pings_left
            elif kept.due_us > env.now:
                yield env.timeout(kept.due_us - env.now)
                if env.peek() == env.now:
                    yield env.timeout(0)  # a request of the same instant goes first, and may make the ping needless
            else:
                ping(queue.popleft())
                kept.due_us += every_us
                kept.pings_left -= 1
                if kept.pings_left:
                    queue.append(kept)
        del self._queues[every_us]
