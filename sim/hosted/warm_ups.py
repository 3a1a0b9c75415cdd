"""Adds warm-up calls: one for a request's head, sent first, if the application has not marked that head within its TTL.

The application cannot know whether a burst will follow, so a lone request pays for one too.
"""

import numpy as np

from sim.figures import Ints
from sim.hosted.calls import REQUEST, WARM_UP, Calls
from sim.hosted.markers import Flags


def with_warm_ups(calls: Calls, prewarms: Flags) -> Calls:
    """`prewarms` is by request."""
    if not prewarms.any():
        return calls
    heads = calls.prefixes(np.ones(len(calls.trace), bool))
    sent_us = calls.trace.requests["time_us"][heads.call]
    by_head = np.argsort(heads.node, kind="stable")
    earlier, later = by_head[:-1], by_head[1:]
    live = np.zeros(len(by_head), bool)
    live[later] = (heads.node[later] == heads.node[earlier]) & (sent_us[later] < (sent_us + heads.ttl_us)[earlier])
    asks = (calls.kind == REQUEST) & prewarms[calls.origin]
    is_part = heads.node != calls.trace.requests["tip"][heads.call]  # to warm a whole prompt is to send it twice
    which: Ints = np.flatnonzero(~live & is_part & heads.sendable & asks[heads.call])
    return calls.with_added(WARM_UP, heads, which, sent_us[which], heads.call[which])
