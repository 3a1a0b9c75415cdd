"""A trace's reuses, arranged so that the hits at any LRU size or TTL are a look-up."""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.studies.ledger import ratio
from sim.trace.compiled import Trace
from sim.trace.pages import prompt_paths

Ints = NDArray[np.int64]


class _Sums:
    """Sums over the weighted points below a limit, for any limit."""

    def __init__(self, points: Ints, *weights: NDArray[Any]) -> None:
        order = np.argsort(points) if weights else None
        self._points = np.sort(points) if order is None else points[order]
        self._sums = [np.append(0, column.cumsum()) for column in [w[order] for w in weights] or [self._points]]

    def below(self, limit: Any) -> Any:
        """How many there are, then the sum of each weight, or else of the points themselves."""
        count = np.searchsorted(self._points, limit)
        return count, *(sums[count] for sums in self._sums)


class Reuses:
    """Requests before `first` warm the cache, and their hits do not count."""

    def __init__(self, trace: Trace, page_tokens: int, first: int) -> None:
        self.first, self.page_tokens = first, page_tokens
        self.times, sent = np.ascontiguousarray(trace.requests["time_us"]), trace.sent_tokens()
        self.prompt, self.prompt_tokens = sent[first:], int(sent[first:].sum())
        self._paths = prompt_paths(trace, page_tokens)
        self.all = self._paths.reuses()
        start, end = np.searchsorted(self.all["request"], [first, len(trace)]).tolist()
        self._counted = reads = self.all[start:end]
        self.distinct_pages = int(self.all["pages"][end:].sum())

        # Each reuse is a ramp in the LRU curve. One that ends in a short block overshoots at its top.
        tops = reads["distance"] + reads["pages"]
        overshoot = (reads["depth"].astype(np.int64) * page_tokens - sent[reads["request"]]).clip(0)
        self._feet, self._tops = _Sums(reads["distance"]), _Sums(tops)
        self._overshoots = _Sums(tops[overshoot > 0], overshoot[overshoot > 0])
        self._most = int(tops.max(initial=0))

        # A page is held until its next use, the end of the trace or its expiry.
        gaps = np.append(self.times, self.times[-1])[self.all["request"]] - self.times[self.all["earlier"]]
        tokens = self.all["pages"].astype(np.int64) * page_tokens
        self._by_gap = _Sums(gaps[start:end], tokens[start:end] - overshoot)
        self._held = _Sums(gaps, tokens, tokens * gaps.astype(float))
        self._touched = int(tokens.sum())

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

    def at_ttl(self, ttl_us: Any) -> tuple[Any, Any]:
        """The tokens that hit, and the mean held."""
        _, renewed, token_us = self._held.below(ttl_us)
        span_us = int(self.times[-1] - self.times[0])
        mean = (token_us + (self._touched - renewed) * np.asarray(ttl_us, float)) / max(span_us, 1)
        return self._by_gap.below(ttl_us)[1], mean

    def by_request(self, policy: str, pages: int) -> Ints:
        if policy == "lru":
            reads = self._counted
            hits = np.bincount(reads["request"], (pages - reads["distance"]).clip(0, reads["pages"]), len(self.times))
        else:
            hits = self._paths.hit_pages(policy, pages).astype(float)
        return np.minimum(hits[self.first :].astype(np.int64) * self.page_tokens, self.prompt)
