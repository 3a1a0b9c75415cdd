"""The gaps between tokens, over all requests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.columns import Floats, Ints
from sim.figures import Seconds
from sim.units import NANOS


@dataclass(frozen=True, kw_only=True)
class Gaps:
    """A histogram, so a percentile is within 1%."""

    seconds: Floats  # the mean of each bin, ascending
    counts: Ints
    requests: int  # that have more than one token

    @classmethod
    def of(cls, bins: NDArray[np.void], requests: int) -> "Gaps":
        return cls(seconds=bins["sum_ns"] / bins["count"] / NANOS, counts=bins["count"], requests=requests)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> float | None:
        return float(self.seconds @ self.counts) / self.count if self.count else None

    def percentile(self, percent: float) -> float | None:
        """The least gap that so many of all are no longer than."""
        if not self.count:
            return None
        return float(self.seconds[np.searchsorted(self.counts.cumsum(), self.count * percent / 100)])

    def summary(self) -> Seconds:
        return Seconds(self.requests, self.mean, self.percentile(50), self.percentile(90), self.percentile(99))
