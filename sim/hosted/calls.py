"""The calls that an application adds to its requests: a marked prefix, sent with max_tokens 0."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.figures import Ints
from sim.hosted.markers import Flags, by_model, depths_at
from sim.prompt.blocks import Refusal
from sim.trace.trace import UNKNOWN, Trace

REQUEST, PING, WARM_UP = range(3)

_OWN_TOKENS = 8  # a one-word message


class Prefixes(NamedTuple):
    """One for each call that is served and has a marker."""

    call: Ints
    markers: Ints  # how many of that call's it has
    node: Ints
    tokens: Ints
    ttl_us: Ints
    sendable: Flags  # whether sending it alone would cache it


@dataclass(frozen=True)
class Calls:
    """A trace's requests, with the added calls among them."""

    trace: Trace
    origin: Ints  # the request that each is, or was made for
    kind: Ints

    @classmethod
    def of(cls, trace: Trace) -> "Calls":
        return cls(trace, np.arange(len(trace)), np.full(len(trace), REQUEST, np.int8))

    def prefixes(self, at_head: Flags) -> Prefixes:
        """Up to the last marker, or `at_head` the last in the tools and system prompt, and else the first."""
        trace, rows = self.trace, self.trace.requests
        call = np.flatnonzero((rows["refusal"] == Refusal.NONE) & (rows["marker_count"] > 0))
        counts, first = rows["marker_count"][call], rows["first_marker"][call]
        head, in_head = depths_at(trace, call, "system") if at_head.any() else 0, np.zeros_like(counts)
        for place in range(counts.max(initial=0)):
            in_head += (place < counts) & (trace.markers["depth"][first + np.minimum(place, counts - 1)] <= head)
        markers = np.where(at_head[call], in_head.clip(1), counts)
        last = trace.markers[first + markers - 1]
        node = trace.tree.ancestor(rows["tip"][call], last["depth"])
        tokens = np.minimum(trace.tree.end(node), rows["prompt_tokens"][call])
        short = by_model(trace, lambda rules: rules.ttl.micros)[call]
        long = by_model(trace, lambda rules: rules.longest_ttl.micros)[call]
        least = by_model(trace, lambda rules: rules.minimum_tokens if rules.mechanism == "markers" else np.inf)[call]
        sendable = (tokens >= least) & ~rows["batch"][call]  # a batch refuses max_tokens 0
        return Prefixes(call, markers, node, tokens, np.where(last["is_long"], long, short), sendable)

    def with_added(self, kind: int, prefixes: Prefixes, which: Ints, time_us: Ints, before: Ints) -> "Calls":
        """Sends `which` prefixes at these times, each ahead of the call that has the index `before`."""
        rows, source = self.trace.requests, prefixes.call[which]
        added = rows[source]
        added["time_us"], added["tip"], added["marker_count"] = time_us, prefixes.node[which], prefixes.markers[which]
        added["prompt_tokens"], added["output_tokens"] = prefixes.tokens[which] + _OWN_TOKENS, 0
        for column in ("turn_of", "recorded_ttft_us", "answered_us"):
            added[column] = UNKNOWN

        merged = np.concatenate([rows, added])
        order = np.lexsort((np.append(np.arange(len(rows)), before - 0.5), merged["time_us"]))
        merged, position, changes = merged[order], np.argsort(order), self.trace.changes.copy()
        merged["turn_of"] = np.where(merged["turn_of"] == UNKNOWN, UNKNOWN, position[merged["turn_of"]])
        changes["request"], changes["predecessor"] = position[changes["request"]], position[changes["predecessor"]]
        kinds: NDArray[np.int8] = np.append(self.kind, np.full(len(added), kind, np.int8))
        trace = replace(self.trace, requests=merged, changes=changes)
        return Calls(trace, np.append(self.origin, self.origin[source])[order], kinds[order])
