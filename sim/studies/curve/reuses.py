"""A trace's reuses, arranged so that the hits at any LRU size or TTL are a look-up."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from sim import _core
from sim.columns import Ints
from sim.figures import ratio
from sim.units import MICROS


class _Sums:
    """Sums over the points below a limit, for any limit."""

    def __init__(self, points: Ints, weights: Ints | None = None) -> None:
        """By default a point is its own weight. Sorts `points` in place."""
        weights = points if weights is None else weights[np.argsort(points)]
        points.sort()
        self.points, self._sums = points, np.zeros(len(points) + 1, np.int64)
        weights.cumsum(out=self._sums[1:])

    def below(self, limit: Any) -> tuple[Any, Any]:
        """How many there are, and their weight."""
        count = np.searchsorted(self.points, limit)
        return count, self._sums[count]


class Reuses:
    """Requests before `first` warm the cache, and their hits do not count."""

    def __init__(self, paths: _core.Paths, page_tokens: int, times: Ints, sent: Ints, first: int) -> None:
        self.first, self.page_tokens, self.span_us = first, page_tokens, int(times[-1] - times[0])
        self.prompt, self.prompt_tokens = sent[first:], int(sent[first:].sum())
        self._paths = paths
        self._reuses = _core.Reuses(self._paths, times, sent, page_tokens, first)
        found = self._reuses.all
        start, end = (bisect_left(found["request"], request) for request in (first, len(times)))
        self._counted, self.distinct_pages = found[start:end], int(found["pages"][end:].sum())

        # Each reuse is a ramp in the LRU curve. One that ends in a short block overshoots at its top.
        feet, tops, *short = self._reuses.ramps()
        self._feet, self._tops, self._overshoots = _Sums(feet), _Sums(tops), _Sums(*short)
        self._most = int(tops.max(initial=0))

    def rate(self, hit_tokens: Any) -> float:
        return ratio(hit_tokens, self.prompt_tokens) or 0.0

    def lru_hits(self, pages: Any) -> Any:
        pages = np.minimum(pages, self._most)
        (begun, feet), (ended, tops) = self._feet.below(pages), self._tops.below(pages)
        return ((begun - ended) * pages - feet + tops) * self.page_tokens - self._overshoots.below(pages + 1)[1]

    def least_for(self, share: float) -> int:
        """The fewest pages with which LRU reaches this share of the ceiling."""
        wanted = share * self.lru_hits(self._most)
        return bisect_left(range(self._most), True, key=lambda pages: bool(self.lru_hits(pages) >= wanted))

    def knee(self, sizes: Ints) -> int:
        """The size that is farthest above the line from nothing to 99% of the ceiling."""
        end = self.least_for(0.99)
        sizes = np.append(sizes[sizes < end], end)[::-1]
        return int(sizes[np.argmax(self.lru_hits(sizes) - sizes / end * self.lru_hits(end))])

    def at_ttls(self, seconds: Sequence[float]) -> list[tuple[int, float]]:
        """The tokens that hit, and the mean held."""
        ascending = sorted(seconds)
        found = dict(
            zip(ascending, self._reuses.at_ttls([round(ttl * MICROS) for ttl in ascending]).tolist(), strict=True)
        )
        return [(found[ttl][0], found[ttl][1] * self.page_tokens / max(self.span_us, 1)) for ttl in seconds]

    def peak_tokens(self, seconds: float) -> int:
        return self._reuses.peak_pages(round(seconds * MICROS)) * self.page_tokens

    def by_request(self, policy: str, pages: int) -> Ints:
        if policy == "lru":
            reads = self._counted
            hits = np.bincount(
                reads["request"], (pages - reads["distance"]).clip(0, reads["pages"]), self.first + len(self.prompt)
            )
        else:
            hits = self._paths.hit_pages(policy, pages).astype(float)
        return np.minimum(hits[self.first :].astype(np.int64) * self.page_tokens, self.prompt)
