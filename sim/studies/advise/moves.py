"""The changes to markers, TTLs and timing that an application could make, given its API and its prompts."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from sim.columns import Floats, Ints, group_rows
from sim.hosted.billing import Rates
from sim.policy import Policy
from sim.prompt.dialect import Dialect
from sim.prompt.edits import Keeps
from sim.prompt.edits.edit import Edit
from sim.prompt.edits.markers import LAST, SYSTEM, TOOLS, TURN, Place, Places
from sim.trace.trace import Trace
from sim.units import Duration

_GIVE_UPS = (1, 2, 3, 4, 6, 9, 12, 24, 48)  # in TTLs
_SAMPLE = 2000
_FIRST_BLOCKS, _MOST_NUMBERED = 12, 3
_SECOND_LAST, _THIRD_LAST = Place("block", -2), Place("block", -3)


def dialects(trace: Trace, weight: Floats) -> list[Dialect]:
    """Of the requests that have a weight, the heaviest first."""
    firsts, group = group_rows(trace.requests.model, trace.requests.api)
    weights = np.bincount(group, weight)
    return [trace.dialect_of(firsts[index]) for index in np.argsort(-weights, kind="stable") if weights[index] > 0]


class Moves:
    def __init__(self, trace: Trace, weight: Floats, rates: Rates, keeps: Keeps) -> None:
        """For the requests that have a weight. `keeps` are the edits that drift calls for."""
        rows, self._keeps = trace.requests, keeps
        marking = [dialect for dialect in dialects(trace, weight) if dialect.has_markers]
        self._rules = marking[0].rules if marking else None
        has_markers = trace.by_rules(lambda rules: rules.mechanism == "markers") & (weight > 0)
        movable = np.flatnonzero(has_markers & (trace.tree.block_tokens(rows.tip) == 0))
        movable = movable[:: math.ceil(len(movable) / _SAMPLE) or 1]
        self._tree, self._tips, self._depths = trace.tree, rows.tip[movable], dict[Place, float]()
        self._places = _useful_places(trace, movable, any(d.has_breakpoints for d in marking)) if len(movable) else []
        self._logged_markers = int(rows.marker_count[has_markers].max(initial=0))
        # More pings in one gap than this cost more than the write that they would save.
        most_pings = float(np.max(rates.tariffs["write_long"] / rates.tariffs["read"].clip(1e-15)))
        self._give_ups = [count for count in _GIVE_UPS if count <= most_pings]
        offering = [dialect.rules for dialect in marking if dialect.offers_long_ttl]
        ttls = dict.fromkeys(ttl for rules in offering for ttl in (rules.ttl, rules.longest_ttl))
        self.lifetimes = [Policy(ttl=ttl) for ttl in ttls]
        has_two = marking and marking[0].offers_long_ttl
        self._short = self.lifetimes[0] if has_two else Policy()
        self._long = self.lifetimes[1] if has_two else None
        self.no_caching = [Policy(markers=Places())] if marking else []
        self.holds = [Policy(hold_bursts=True)]
        # Not among `all`: holding a burst saves the same writes with no call of its own, though it can wait longer.
        self.prewarms = [Policy(prewarm=True)] if marking else []

    def mixed_lifetimes(self, markers: int | None = None) -> list[Policy]:
        count = self._logged_markers if markers is None else markers
        return [Policy(long_markers=long) for long in range(1, min(count, 4))] if self.lifetimes else []

    def pings(self, long: bool = False) -> list[Policy]:
        """Of the last entry, then of the head, each from the soonest to give up."""
        return [Policy(keep_alive=wait, ping=at) for at in ("last", "head") for wait in self._waits(long)]

    def placements(self, policy: Policy) -> list[Policy]:
        """One marker more, less or elsewhere. From the log's own, or from none, the usual places."""
        now = set(policy.markers or ())
        if now:
            others = [place for place in self._places if place not in now]
            olds = sorted(now, key=str)
            sets = [now - {old} for old in olds] + [now | {new} for new in others]
            sets += [now - {old} | {new} for old in olds for new in others]
        else:
            sets = [{place} for place in self._places] + [{place, LAST} for place in self._places if place != LAST]
        in_order = [Places(sorted(places, key=lambda place: (self._depth(place), str(place)))) for places in sets]
        return [policy | Policy(markers=places) for places in in_order if places]

    def fresh_starts(self, holds: bool) -> list[list[Policy]]:
        """The usual placements, for each way to keep entries alive. Markers alone can lose where both together pay."""
        start = Policy(hold_bursts=holds or None, keep=self._keeps or None)
        # A few lengths of pinging are enough to start from.
        lifetimes = [[self._short, *(self._short | Policy(keep_alive=wait) for wait in self._waits(False)[2:6:3])]]
        if self._long:
            lifetimes.append([self._long, *(self._long | Policy(keep_alive=wait) for wait in self._waits(True)[:1])])
        placed = [start, *self.placements(start)]
        return [[policy | lifetime for policy in placed for lifetime in group] for group in lifetimes]

    def all(self, policy: Policy) -> Iterator[Policy]:
        """Every policy that is one change away. A TTL and pings stand in for each other, so they change together."""
        yield from self.placements(policy)
        yield from (policy | change for change in self.no_caching)
        count = None if policy.markers is None else len(policy.markers)
        for lifetime in [Policy(), *self.lifetimes, *self.mixed_lifetimes(count)]:
            yield policy | lifetime
            if policy.keep_alive:
                yield policy | lifetime | Policy(keep_alive=Duration(0))
        yield from self._other_pings(policy)
        yield policy | Policy(hold_bursts=not policy.hold_bursts)
        kept: set[Edit] = set(policy.keep or ())
        for edit in self._keeps:
            yield structs.replace(policy, keep=Keeps.union(kept ^ {edit}) or None)

    def _other_pings(self, policy: Policy) -> Iterator[Policy]:
        """A few lengths to begin with, and from there the next ones, since these are the slowest replays."""
        short, long = self._waits(False), self._waits(True) if self._long else []
        if policy.keep_alive:
            waits = sorted({*short, *long})
            nearest = [wait for wait in waits if wait < policy.keep_alive][-2:]
            nearest += [wait for wait in waits if wait > policy.keep_alive][:2]
            yield from (policy | Policy(keep_alive=wait) for wait in nearest)
            yield policy | Policy(ping="last" if policy.ping == "head" else "head")
        for lifetime, few in ((self._short, short[::-3]), (self._long, long[:4:3])):
            if lifetime and not (policy.keep_alive and policy == policy | lifetime):
                start = policy if policy.long_markers else policy | lifetime
                yield from (start | Policy(keep_alive=wait, ping=at) for wait in few for at in ("last", "head"))

    def _waits(self, long: bool) -> list[Duration]:
        """After which to give up pinging."""
        if not self._rules:
            return []
        return [Duration(count * (self._rules.longest_ttl if long else self._rules.ttl)) for count in self._give_ups]

    def _depth(self, place: Place) -> float:
        """How far into a prompt it usually is, as a share of its blocks."""
        if place not in self._depths:
            depths = place.depth_in(self._tree, self._tips)
            shares = (depths / self._tree.depth(self._tips).clip(1))[depths > 0]
            self._depths[place] = float(np.median(shares)) if len(shares) else 0.0
        return self._depths[place]


def _useful_places(trace: Trace, sample: Ints, has_breakpoints: bool) -> list[Place]:
    """Those that the prompts have, and that differ from each other."""
    tips, places = trace.requests.tip[sample], [LAST, SYSTEM]  # counters show no other
    if not trace.requests.inferred[sample].all():
        moving, numbered = [TURN, _SECOND_LAST, _THIRD_LAST], _where_prompts_part(trace, tips)
        places += [*numbered, *moving] if has_breakpoints else [TOOLS, *moving, *numbered]
    by_depths: dict[bytes, Place] = {}
    for place in places:  # the easiest to find first
        if (depths := place.depth_in(trace.tree, tips)).any():
            by_depths.setdefault(depths.tobytes(), place)
    return sorted(by_depths.values(), key=lambda place: place == LAST)


def _where_prompts_part(trace: Trace, tips: Ints) -> list[Place]:
    """The early blocks after which the most prompts stop sharing their prefix with another."""
    sharing = []
    for number in range(1, _FIRST_BLOCKS + 1):
        depths = Place("block", number).depth_in(trace.tree, tips)
        nodes = trace.tree.ancestor(tips, depths)[depths > 0]
        sharing.append(len(nodes) - len(np.unique(nodes)))
    partings = -np.diff(sharing)
    most = np.argsort(-partings, kind="stable")[:_MOST_NUMBERED].tolist()
    return [Place("block", index + 1) for index in sorted(most) if partings[index] > 0]
