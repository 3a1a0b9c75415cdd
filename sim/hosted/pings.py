"""Adds keep-alive pings: calls that read an entry shortly before it would lapse.

The application pings a prefix until it sends that prefix again or gives up. It cannot know which will come
first, so the pings that prove useless are paid for too, those after the end of the trace included.
"""

import numpy as np

from sim.errors import InputError
from sim.hosted.calls import PING, Calls
from sim.hosted.policies import Following, chosen
from sim.trace.trace import UNKNOWN

_MARGIN_US = 30_000_000
MAX_PINGS = 10_000_000


class TooManyPingsError(InputError):
    pass


def with_pings(calls: Calls, following: Following) -> Calls:
    """Raises InputError."""
    rows, count = calls.trace.requests, len(calls.trace)
    give_up_us = chosen(following, count, lambda policy: policy.keep_alive.micros if policy.keep_alive else 0)
    if not give_up_us.any():
        return calls

    kept = calls.prefixes(chosen(following, count, lambda policy: policy.ping == "head"))
    sent_us, give_up_us = rows["time_us"][kept.call], give_up_us[kept.call]
    next_use = calls.trace.tree.next_through(rows["tip"][kept.call], kept.node)
    idle_us = np.minimum(np.where(next_use == UNKNOWN, give_up_us, sent_us[next_use] - sent_us - 1), give_up_us)
    every_us = np.maximum(kept.ttl_us - np.minimum(_MARGIN_US, kept.ttl_us // 10), 1)
    pings = (idle_us // every_us).clip(0) * kept.sendable
    if pings.sum() > MAX_PINGS:
        raise TooManyPingsError(f"client.keep_alive: that is more than {MAX_PINGS:,} pings")

    which = np.arange(len(pings)).repeat(pings)
    number = np.arange(len(which)) - (pings.cumsum() - pings)[which] + 1
    return calls.with_added(PING, kept, which, sent_us[which] + number * every_us[which], np.full(len(which), count))
