"""Adds keep-alive pings: calls with no output that read an entry shortly before it would lapse.

The application pings a prefix until it sends that prefix again or gives up. It cannot know which will come
first, so the pings that prove useless are paid for too, those after the end of the trace included.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError
from sim.hosted.markers import by_model, depths_at
from sim.hosted.policies import Following
from sim.trace.blocks import Refusal
from sim.trace.compiled import UNKNOWN, Trace

_MARGIN_US = 30_000_000
MAX_PINGS = 10_000_000
_PING_TOKENS = 8  # its own one-word message


class TooManyPingsError(InputError):
    pass


@dataclass(frozen=True)
class Calls:
    """A trace's requests with their pings among them."""

    trace: Trace
    origin: NDArray[np.intp]  # the request that each is, or keeps alive
    is_ping: NDArray[np.bool_]


def with_pings(trace: Trace, following: Following) -> Calls:
    """Raises InputError."""
    rows, count = trace.requests, len(trace)
    give_up_us, at_head = np.zeros(count, np.int64), np.zeros(count, bool)
    for policy, which in following:
        give_up_us[which], at_head[which] = policy.keep_alive.micros if policy.keep_alive else 0, policy.ping == "head"
    if not give_up_us.any() or not len(trace.markers):
        return Calls(trace, np.arange(count), np.zeros(count, bool))

    served = np.flatnonzero((rows["refusal"] == Refusal.NONE) & (rows["marker_count"] > 0))
    kept = _markers_kept(trace, served, at_head[served])
    marker = trace.markers[rows["first_marker"][served] + kept - 1]
    nodes, sent_us = trace.tree.ancestor(rows["tip"][served], marker["depth"]), rows["time_us"][served]
    tokens = np.minimum(trace.tree.end(nodes), rows["prompt_tokens"][served])
    next_use = trace.tree.next_through(rows["tip"][served], nodes)
    idle_us = np.minimum(
        np.where(next_use == UNKNOWN, give_up_us[served], sent_us[next_use] - sent_us - 1), give_up_us[served]
    )

    short, long = (
        by_model(trace, ttl)[served] for ttl in (lambda r: r.ttl.micros, lambda r: (r.long_ttl or r.ttl).micros)
    )
    ttl_us = np.where(marker["is_long"], long, short)
    every_us = np.maximum(ttl_us - np.minimum(_MARGIN_US, ttl_us // 10), 1)
    least = by_model(trace, lambda rules: rules.minimum_tokens if rules.mechanism == "markers" else np.inf)[served]
    pings = (idle_us // every_us).clip(0) * (tokens >= least)
    if pings.sum() > MAX_PINGS:
        raise TooManyPingsError(f"client.keep_alive: that is more than {MAX_PINGS:,} pings")

    source = np.arange(len(served)).repeat(pings)
    added = rows[served[source]]
    added["time_us"] += (np.arange(len(source)) - (pings.cumsum() - pings)[source] + 1) * every_us[source]
    added["tip"], added["marker_count"], added["prompt_tokens"] = (
        nodes[source],
        kept[source],
        tokens[source] + _PING_TOKENS,
    )
    added["output_tokens"] = 0
    for column in ("turn_of", "recorded_ttft_us", "answered_us"):
        added[column] = UNKNOWN

    merged = np.concatenate([rows, added])
    order = np.argsort(merged["time_us"], kind="stable")
    merged, position, changes = merged[order], np.argsort(order), trace.changes.copy()
    merged["turn_of"] = np.where(merged["turn_of"] == UNKNOWN, UNKNOWN, position[merged["turn_of"]])
    changes["request"], changes["predecessor"] = position[changes["request"]], position[changes["predecessor"]]
    origin = np.append(np.arange(count), served[source])[order]
    return Calls(replace(trace, requests=merged, changes=changes), origin, order >= count)


def _markers_kept(trace: Trace, served: NDArray[np.intp], at_head: NDArray[np.bool_]) -> NDArray[np.int32]:
    """How many of its markers a ping has: all, or those up to the end of the system prompt and at least one."""
    counts, first = (trace.requests[name][served] for name in ("marker_count", "first_marker"))
    head, in_head = depths_at(trace, served, "system") if at_head.any() else 0, np.zeros_like(counts)
    for place in range(counts.max(initial=0)):
        in_head += (place < counts) & (trace.markers["depth"][first + np.minimum(place, counts - 1)] <= head)
    return np.where(at_head, in_head.clip(1), counts)
