"""The changes that advice can try on a trace, and what each asks of the application."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from sim.columns import Ints
from sim.hosted.billing import Rates
from sim.policy import Policy
from sim.prompt.edits import Keeps
from sim.prompt.edits.edit import Edit, Stage
from sim.prompt.edits.markers import LAST, SYSTEM, TOOLS, TURN, Place, Places
from sim.trace.trace import Trace
from sim.units import Duration

_GIVE_UPS = (1, 2, 3, 4, 6, 9, 12, 24, 48)  # in TTLs
_SAMPLE = 2000
_FIRST_BLOCKS, _MOST_NUMBERED = 12, 3
_SECOND_LAST, _THIRD_LAST = Place("block", -2), Place("block", -3)


class Moves:
    def __init__(self, trace: Trace, rates: Rates, keeps: Keeps) -> None:
        """`keeps` are the edits that drift calls for."""
        rows, self._keeps = trace.requests, keeps
        has_markers = trace.by_rules(lambda rules: rules.mechanism == "markers")
        marking = rows.model[has_markers]
        self._rules = rules = trace.models[np.bincount(marking).argmax()].rules if len(marking) else None
        movable = np.flatnonzero(has_markers & (trace.tree.block_tokens(rows.tip) == 0))
        self._places = _useful_places(trace, movable[:: math.ceil(len(movable) / _SAMPLE)]) if len(movable) else []
        self._most_markers = int(trace.by_rules(lambda rules: rules.max_markers)[has_markers].min(initial=4))
        self._logged_markers = int(rows.marker_count[has_markers].max(initial=0))
        # More pings in one gap than this cost more than the write that they would save.
        self._most_pings = float(np.max(rates.write_long / rates.read.clip(1e-15)))
        self.lifetimes = [Policy(ttl=ttl) for ttl in (rules.ttl, rules.long_ttl)] if rules and rules.long_ttl else []
        self.no_caching = [Policy(markers=Places())] if rules else []
        self.holds = [Policy(hold_bursts=True)]
        # Not among `all`: holding a burst saves the same writes with no call of its own, though it can wait longer.
        self.prewarms = [Policy(prewarm=True)] if rules else []

    def mixed_lifetimes(self, markers: int | None = None) -> list[Policy]:
        count = self._logged_markers if markers is None else markers
        return [Policy(long_markers=long) for long in range(1, min(count, 4))] if self.lifetimes else []

    def pings(self, long: bool = False) -> list[Policy]:
        """Of the last entry, then of the head, each from the soonest to give up."""
        if not self._rules:
            return []
        ttl = self._rules.longest_ttl if long else self._rules.ttl
        counts = [count for count in _GIVE_UPS if count <= self._most_pings]
        return [Policy(keep_alive=Duration(count * ttl), ping=at) for at in ("last", "head") for count in counts]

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
        in_order = [Places(place for place in self._places if place in places) for places in sets]
        return [policy | Policy(markers=places) for places in in_order if 0 < len(places) <= self._most_markers]

    def fresh_starts(self) -> list[list[Policy]]:
        """The usual placements, for each way to keep entries alive. Markers alone can lose where both together pay."""
        held = Policy(hold_bursts=True, keep=self._keeps or None)
        placed = [held, *self.placements(held)]
        short, long = self.lifetimes or (Policy(), Policy())
        # A few lengths of pinging are enough to start from.
        short_pings = [short | pings for pings in self.pings() if pings.ping == "last"][1:6:2]
        long_pings = [long | pings for pings in self.pings(long=True)][:1]
        lifetimes = ([short, *short_pings], [long, *long_pings])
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
        short, long = self.lifetimes or (Policy(), Policy())
        yield from (policy | short | pings for pings in self.pings())
        if self.lifetimes:
            yield from (policy | long | pings for pings in self.pings(long=True)[::2])
        if policy.long_markers:
            yield from (policy | pings for pings in self.pings()[::2] + self.pings(long=True)[::2])
        yield policy | Policy(hold_bursts=not policy.hold_bursts)
        kept: set[Edit] = set(policy.keep or ())
        for edit in self._keeps:
            yield structs.replace(policy, keep=Keeps.union(kept ^ {edit}) or None)


def _useful_places(trace: Trace, sample: Ints) -> list[Place]:
    """In prompt order, those that differ from each other."""
    if trace.requests.inferred[sample].all():
        return [SYSTEM, LAST]  # counters show no other
    tips = trace.requests.tip[sample]
    numbered = _where_prompts_part(trace, tips)
    by_depths: dict[bytes, Place] = {}
    for place in (LAST, SYSTEM, TOOLS, TURN, _SECOND_LAST, _THIRD_LAST, *numbered):  # the easiest to find first
        if (depths := place.depth_in(trace.tree, tips)).any():
            by_depths.setdefault(depths.tobytes(), place)
    in_order = (TOOLS, SYSTEM, *numbered, TURN, _THIRD_LAST, _SECOND_LAST, LAST)
    return [place for place in in_order if place in by_depths.values()]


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


def instructions(policy: Policy) -> list[str]:
    """What to change in the application, a sentence each."""
    sentences = [edit.instruction for edit in policy.edits() if edit.stage == Stage.MARKERS]
    if policy.keep_alive:
        what = "the tools and system prompt" if policy.ping == "head" else "the prompt up to its last marker"
        sentences.append(
            f"Just before an entry lapses, resend {what} with max_tokens 0. "
            f"Give up {policy.keep_alive} after its last use."
        )
    if policy.hold_bursts:
        sentences.append("Send the first request of a burst, and hold the rest until its response starts.")
    if policy.prewarm:
        sentences.append(
            "If the tools and system prompt were not sent within their TTL, send them with max_tokens 0, "
            "and hold the requests that share them until that returns."
        )
    return sentences + [edit.instruction for edit in policy.keep or ()]
