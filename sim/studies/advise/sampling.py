"""Picks the part of a large trace that a search replays.

It takes whole conversations, and those that begin in a few stretches of time. One in a hundred taken evenly would
thin the traffic, and a shared system prompt that never lapses would seem to.
"""

from dataclasses import replace

import numpy as np

from sim.columns import UNKNOWN, Bools, Floats, Ints, group_rows, take
from sim.hosted.audit import Audit
from sim.trace.links import link_requests
from sim.trace.trace import Trace

_LEAST_REQUESTS = 100  # of a stratum, however little it costs
_STRETCH_REQUESTS = 600  # a stretch begins with a cold cache, so it must not be short
_LONGEST_CONVERSATION = 500  # a longer one is taken in pieces


def sample(trace: Trace, among: Bools, stratum: Ints, cost: Floats, size: int) -> Ints:
    """About `size` requests, in order. Each stratum has its share by cost."""
    rows = np.flatnonzero(among)
    firsts, conversation = group_rows(_conversations(trace)[rows])
    sizes, costs, stratum = np.bincount(conversation), np.bincount(conversation, cost[rows]), stratum[rows[firsts]]
    is_taken = np.zeros(len(firsts), bool)
    for number in np.unique(stratum):
        own = np.flatnonzero(stratum == number)
        own = own[np.argsort(firsts[own])]
        wanted = max(size * costs[own].sum() / max(costs.sum(), 1e-12), _LEAST_REQUESTS)
        is_taken[own] = _in_stretches(sizes[own], wanted)
    return rows[is_taken[conversation]]


def trace_of(trace: Trace, rows: Ints) -> Trace:
    """Of these requests alone. It shares the tree."""
    requests, changes = link_requests(trace.tree, trace.requests.take(rows), trace.markers)
    return replace(trace, requests=requests, changes=changes)


def audit_of(audit: Audit, rows: Ints) -> Audit:
    return replace(
        audit,
        trace=trace_of(audit.trace, rows),
        is_counted=take(audit.is_counted, rows),
        read=take(audit.read, rows),
        cached=take(audit.cached, rows),
        is_warm=take(audit.is_warm, rows),
        warm_tokens=take(audit.warm_tokens, rows),
        by_rules=audit.by_rules.take(rows),
        dropped=audit.dropped.take(rows),
        expected=audit.expected.take(rows),
    )


def _in_stretches(sizes: Ints, wanted: float) -> Bools:
    """Which conversations overlap one of some evenly spaced stretches, which hold `wanted` requests in all."""
    stretches, ends = max(round(wanted / _STRETCH_REQUESTS), 1), sizes.cumsum()
    middles = (np.arange(stretches) + 0.5) * ends[-1] / stretches
    is_taken = np.zeros(len(sizes), bool)
    for middle in middles:
        first, last = np.searchsorted(ends, [middle - wanted / stretches / 2, middle + wanted / stretches / 2])
        is_taken[first : last + 1] = True
    return is_taken


def _conversations(trace: Trace) -> Ints:
    """A number for each request: of its session, or else of the request that its turns began with."""
    rows = trace.requests
    root = np.where(rows.turn_of == UNKNOWN, np.arange(len(rows), dtype=np.int32), rows.turn_of)
    while not np.array_equal(further := root[root], root):
        root = further
    _, whole = group_rows(np.where(rows.session == UNKNOWN, root, -1 - rows.session))
    sizes = np.bincount(whole)
    if sizes.max() <= _LONGEST_CONVERSATION:
        return whole
    turn = np.empty(len(rows), np.int32)
    turn[np.argsort(whole, kind="stable")] = np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)
    return group_rows(whole, turn // _LONGEST_CONVERSATION)[1]
