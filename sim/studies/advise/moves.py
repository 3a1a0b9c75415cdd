"""The changes that advice can try on a trace, and the edit that each asks of the application."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from sim.hosted.billing import Rates
from sim.hosted.markers import by_model, depths_at
from sim.scenario import Policy
from sim.studies.explain.remedies import REMEDIES
from sim.trace.trace import Trace
from sim.units import Duration

_GIVE_UPS = (1, 2, 3, 4, 6, 9, 12, 24, 48)  # in TTLs
_SAMPLE = 2000
_MOST_NUMBERED = 3
_PLACES = {
    "tools": "the last tool",
    "system": "the last system block",
    "turn": "the last block before the latest reply",
    "last": "the last block",
}


class Moves:
    def __init__(self, trace: Trace, rates: Rates, keeps: list[str]) -> None:
        """`keeps` are the values of `client.keep` that drift calls for."""
        rows, self._keeps = trace.requests, keeps
        has_markers = by_model(trace, lambda rules: rules.mechanism == "markers")
        marking = rows["model"][has_markers]
        self._rules = rules = trace.models[np.bincount(marking).argmax()].rules if len(marking) else None
        movable = np.flatnonzero(has_markers & (trace.tree.block_tokens(rows["tip"]) == 0))
        self._places = _useful_places(trace, movable[:: -(-len(movable) // _SAMPLE)]) if len(movable) else []
        self._most_markers = int(by_model(trace, lambda r: r.max_markers)[has_markers].min(initial=4))
        self._logged_markers = int(rows["marker_count"][has_markers].max(initial=0))
        # More pings in one gap than this cost more than the write that they would save.
        self._most_pings = float(np.max(rates.write_long / rates.read.clip(1e-15)))
        self.lifetimes = [Policy(ttl=ttl) for ttl in (rules.ttl, rules.long_ttl)] if rules and rules.long_ttl else []
        self.no_caching = [Policy(markers="none")] if rules else []
        self.holds = [Policy(hold_bursts=True)]
        # Not among `all`: holding a burst saves the same writes with no call of its own, though it can wait longer.
        self.prewarms = [Policy(prewarm=True)] if rules else []

    def mixed_lifetimes(self, markers: int | None = None) -> list[Policy]:
        count = self._logged_markers if markers is None else markers
        return [Policy(long_markers=long) for long in range(1, min(count, 4))] if self.lifetimes else []

    def pings(self, long: bool = False) -> list[Policy]:
        if not self._rules:
            return []
        ttl = self._rules.longest_ttl if long else self._rules.ttl
        counts = [count for count in _GIVE_UPS if count <= self._most_pings]
        return [Policy(keep_alive=Duration(count * ttl), ping=at) for at in ("last", "head") for count in counts]

    def placements(self, policy: Policy) -> list[Policy]:
        """One marker more, less or elsewhere. From the log's own, the usual places."""
        if policy.markers in (None, "logged", "none"):
            sets = [{place} for place in self._places] + [{place, "last"} for place in self._places if place != "last"]
        else:
            now = set(str(policy.markers).split(","))
            others = [place for place in self._places if place not in now]
            sets = [now - {old} for old in sorted(now)] + [now | {new} for new in others]
            sets += [now - {old} | {new} for old in sorted(now) for new in others]
        listed = [[p for p in self._places if p in places] for places in sets]
        return [policy | Policy(markers=",".join(places)) for places in listed if 0 < len(places) <= self._most_markers]

    def fresh_starts(self) -> list[list[Policy]]:
        """The usual placements, for each way to keep entries alive. Markers alone can lose where both together pay."""
        held = Policy(hold_bursts=True, keep=",".join(self._keeps) or None)
        placed = [held, *self.placements(held)]
        short, long = self.lifetimes or (Policy(), Policy())
        pinged = [short | pings for pings in self.pings() if pings.ping == "last"][1:6:2]
        return [[policy | life for policy in placed for life in lives] for lives in ([short, *pinged], [long])]

    def all(self, policy: Policy) -> Iterator[Policy]:
        """Every policy that is one change away. A TTL and pings stand in for each other, so they change together."""
        yield from self.placements(policy)
        yield from (policy | change for change in self.no_caching)
        count = len(policy.markers.split(",")) if policy.markers else None
        for lifetime in [Policy(), *self.lifetimes, *self.mixed_lifetimes(count)]:
            yield policy | lifetime
            if policy.keep_alive:
                yield policy | lifetime | Policy(keep_alive=Duration(0))
        short, long = self.lifetimes or (Policy(), Policy())
        yield from (policy | short | pings for pings in self.pings())
        yield from (policy | long | pings for pings in self.pings(long=True)[::2] if self.lifetimes)
        if policy.long_markers:
            yield from (policy | pings for pings in self.pings()[::2] + self.pings(long=True)[::2])
        yield policy | Policy(hold_bursts=not policy.hold_bursts)
        kept = set(filter(None, (policy.keep or "").split(",")))
        for keep in self._keeps:
            yield structs.replace(policy, keep=",".join(sorted(kept ^ {keep})) or None)


def _useful_places(trace: Trace, sample: NDArray[np.intp]) -> list[str]:
    """In prompt order, those that differ from each other. Block numbers are those where many prompts part."""
    tree, tips = trace.tree, trace.requests["tip"][sample]
    if trace.requests["inferred"][sample].all():
        return ["system", "last"]  # counters show no other
    sharing = []
    for number in range(1, 13):
        nodes = tree.ancestor(tips, depths := depths_at(trace, sample, str(number)))
        sharing.append(len(nodes[depths > 0]) - len(np.unique(nodes[depths > 0])))
    partings = -np.diff(sharing)
    numbers = sorted(n + 1 for n in np.argsort(-partings, kind="stable")[:_MOST_NUMBERED].tolist() if partings[n] > 0)
    distinct: dict[bytes, str] = {}
    for place in ("last", "system", "tools", "turn", "-2", "-3", *map(str, numbers)):
        if (depths := depths_at(trace, sample, place)).any():
            distinct.setdefault(depths.tobytes(), place)
    return [
        place
        for place in ("tools", "system", *map(str, numbers), "turn", "-3", "-2", "last")
        if place in distinct.values()
    ]


def edits(policy: Policy) -> list[str]:
    """What to change in the application, a sentence each."""
    sentences = []
    if policy.markers == "none":
        sentences.append("Remove cache_control.")
    elif policy.markers:
        sentences.append(f"Put cache_control only on {', and on '.join(map(_described, policy.markers.split(',')))}.")
    if policy.long_markers:
        first = "the first marker" if policy.long_markers == 1 else f"the first {policy.long_markers} markers"
        sentences.append(f"Give {first} the long ttl, and the rest the short one.")
    elif policy.ttl:
        sentences.append(f'Set "ttl": "{policy.ttl}" in every cache_control.')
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
    fixes = {remedy.keep: remedy.fix for remedy in reversed(REMEDIES.values())}
    return sentences + [fixes[keep] for keep in (policy.keep or "").split(",") if keep]


def _described(place: str) -> str:
    if place in _PLACES:
        return _PLACES[place]
    return f"block {-int(place)} from the end" if place.startswith("-") else f"block {place} (counting from 1)"
