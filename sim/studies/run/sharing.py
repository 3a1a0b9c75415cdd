"""What the requests of a trace have in common, whatever the cache did with it."""

from functools import cached_property

import numpy as np

from sim import _core
from sim.figures import Floats, Ints
from sim.hosted.markers import heads
from sim.trace.pages import deepest_reuses
from sim.trace.trace import Trace
from sim.units import MICROS


class Sharing:
    def __init__(self, trace: Trace) -> None:
        self._trace, rows = trace, trace.requests
        paths = _core.Paths.in_tree(trace.tree, rows["tip"], 1, rows["prompt_tokens"], np.zeros(len(rows)))
        deepest = deepest_reuses(paths, len(rows))
        self.seen_tokens: Ints = np.zeros(len(rows), np.int64)  # the longest prefix that had been sent before
        self.seen_tokens[deepest["request"]] = deepest["depth"]
        self.gap_s: Floats = np.full(len(rows), np.nan)  # since it was last sent
        self.gap_s[deepest["request"]] = (
            rows["time_us"][deepest["request"]] - rows["time_us"][deepest["earlier"]]
        ) / MICROS

    @cached_property
    def prefixes(self) -> tuple[Ints, Ints]:
        """The distinct heads in order of first use, as nodes, and each request's number among them."""
        nodes, first, which = np.unique(heads(self._trace), return_index=True, return_inverse=True)
        order = np.argsort(first)
        return nodes[order], np.argsort(order)[which]

    def commonest(self, most: int) -> list[tuple[int, Ints]]:
        """The numbers and requests of the prefixes on which most tokens depend, of those used more than once."""
        nodes, which = self.prefixes
        uses = np.bincount(which)
        weights = (uses - 1) * self._trace.tree.end(nodes)
        numbers = [number for number in np.argsort(-weights, kind="stable")[:most].tolist() if weights[number]]
        return [(number, np.flatnonzero(which == number)) for number in numbers]
