"""Moves markers and sets their TTLs, as `client.markers`, `client.ttl` and `client.long_markers` ask."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.errors import InputError, shown
from sim.hosted.policies import Following
from sim.prompt.blocks import SYSTEM, TOOLS, Refusal
from sim.scenario import Policy
from sim.trace.links import last_marked
from sim.trace.trace import Trace
from sim.units import counted

Flags = NDArray[np.bool_]
Depths = NDArray[np.int32]


def with_markers(trace: Trace, following: Following, assumptions: list[str]) -> Trace:
    """Raises InputError."""
    following = [(p, which) for p, which in following if (p.markers, p.ttl, p.long_markers) != (None, None, None)]
    if not following:
        return trace
    rows = trace.requests.copy()
    owner, place = _owners(rows)
    logged = trace.markers[rows["first_marker"][owner] + place]
    depth, is_long = logged["depth"], logged["is_long"]
    has_markers, has_long = (
        by_model(trace, test) for test in (lambda r: r.mechanism == "markers", lambda r: bool(r.long_ttl))
    )

    # A marker that is moved has the TTL that the log has at that place.
    long_until = _last_long(owner, depth, is_long, len(rows))
    long_until[(long_until >= 0) & (long_until == last_marked(rows, trace.markers))] = np.iinfo(np.int32).max

    for policy, which in following:
        if policy.markers not in (None, "logged"):
            moved = which & has_markers
            kept = ~moved[owner]
            new_owner, new_place, new_depth = _placed(trace, np.flatnonzero(moved), policy.markers or "")
            owner, place = np.append(owner[kept], new_owner), np.append(place[kept], new_place)
            depth = np.append(depth[kept], new_depth)
            is_long = np.append(is_long[kept], new_depth <= long_until[new_owner])
            rows["refusal"][moved & ~np.isin(rows["refusal"], (Refusal.LOGGED_ERROR, Refusal.BAD_PREWARM))] = (
                Refusal.NONE
            )
        if policy.long_markers is not None:
            offered = which
            is_long = np.where(which[owner], (place < policy.long_markers) & has_long[owner], is_long)
        elif policy.ttl is not None:
            offered = _offering(trace, policy, which, assumptions)
            is_long = np.where(offered[owner], by_model(trace, lambda r, ttl=policy.ttl: ttl != r.ttl)[owner], is_long)
        else:
            continue
        rows["refusal"][offered & (rows["refusal"] >= Refusal.UNKNOWN_TTL)] = Refusal.NONE

    # A long TTL cannot follow a short one, and places can come in another order than they were listed in.
    is_long = depth <= _last_long(owner, depth, is_long, len(rows))[owner]
    order = np.lexsort((depth, owner))
    order = order[(np.diff(owner[order], prepend=-1) != 0) | (np.diff(depth[order], prepend=-1) != 0)]
    markers = np.zeros(len(order), _core.MARKER)
    markers["depth"], markers["is_long"] = depth[order], is_long[order]
    rows["marker_count"] = np.bincount(owner[order], minlength=len(rows))
    rows["first_marker"] = rows["marker_count"].cumsum() - rows["marker_count"]
    return replace(trace, requests=rows, markers=markers)


def by_model(trace: Trace, value: Any) -> NDArray[Any]:
    """A function of each request's rules."""
    return np.array([value(model.rules) for model in trace.models]).take(trace.requests["model"])


def depths_at(trace: Trace, requests: NDArray[np.intp], place: str) -> Depths:
    """The depth of a place in each prompt, or 0 if it has none. Raises InputError."""
    tree, tips = trace.tree, trace.requests["tip"][requests]
    if place in ("tools", "system"):
        return np.asarray(tree.end_of_tier(tips, TOOLS if place == "tools" else SYSTEM))
    if place == "turn":
        return np.asarray(tree.before_reply(tips, 1))
    if not re.fullmatch(r"last|-?[1-9]\d{0,5}", place):
        raise InputError(f"client.markers: {shown(place)} is not none, tools, system, turn, last or a block's number")
    return np.asarray(tree.nth_block(tips, -1 if place == "last" else int(place)))


def heads(trace: Trace) -> NDArray[np.int64]:
    """The node that ends each system prompt, or else the first marker, or else the least that can be cached."""
    rows, everyone = trace.requests, np.arange(len(trace))
    first = np.where(~rows["by_prefix"] & (rows["marker_count"] > 0), rows["first_marker"] + 1, 0)
    depths = depths_at(trace, everyone, "system")
    each, minimum = trace.tree.block_tokens(rows["tip"]), by_model(trace, lambda rules: rules.minimum_tokens)
    least = np.minimum(np.where(each, -(-minimum // each.clip(1)), 1).clip(1), rows["tip"].view(_core.NODE)["depth"])
    for fallback in (np.append(0, trace.markers["depth"])[first], least):
        depths = np.where(depths > 0, depths, fallback)
    return np.asarray(trace.tree.ancestor(rows["tip"], depths))


def _owners(rows: NDArray[np.void]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For every marker, its request and its number there."""
    counts = rows["marker_count"]
    owner = np.arange(len(rows)).repeat(counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def _placed(
    trace: Trace, requests: NDArray[np.intp], setting: str
) -> tuple[NDArray[np.intp], NDArray[np.intp], Depths]:
    places = [] if setting.strip().lower() == "none" else [place.strip().lower() for place in setting.split(",")]
    most = by_model(trace, lambda rules: rules.max_markers)[requests].min(initial=len(places))
    if len(places) > most:
        raise InputError(f"client.markers={setting}: a request has at most {most}")
    depths = np.array([depths_at(trace, requests, place) for place in places], np.int32).reshape(
        len(places), len(requests)
    )
    place, index = np.nonzero(depths)
    return requests[index], place, depths[place, index]


def _offering(trace: Trace, policy: Policy, which: Flags, assumptions: list[str]) -> Flags:
    offered = by_model(trace, lambda rules: policy.ttl in (rules.ttl, rules.long_ttl))
    if not offered.any():
        offers = dict.fromkeys(f"{m.provider} offers {m.rules.ttls()}" for m in trace.models_in_use().values())
        raise InputError(f"client.ttl={policy.ttl}: {'; '.join(offers)}. Another lifetime needs a --rules file.")
    if refused := int((which & ~offered).sum()):
        assumptions.append(f"A TTL of {policy.ttl} is not offered to {counted(refused, 'request')}.")
    return np.asarray(offered & which)


def _last_long(owner: NDArray[np.intp], depth: Depths, is_long: Flags, requests: int) -> NDArray[np.int64]:
    """The depth of each request's last marker with the long TTL, or -1."""
    last = np.full(requests, -1)
    np.maximum.at(last, owner, np.where(is_long, depth, -1))
    return last
