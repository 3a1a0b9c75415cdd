"""A plan for a route is a list of steps, each of which mends one fault."""

from collections.abc import Iterable
from typing import NamedTuple

from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.spots import Holder
from sim.studies.structure.reuse import ideal_cost
from sim.studies.structure.sample import Sample, edited

LEAST_GAIN = 0.01  # of a route's cost, for a step


class Step(NamedTuple):
    kind: str  # of fault, as `sim explain` names it
    place: str
    edits: tuple[Arranging, ...]


def holders_of(sample: Sample) -> list[Holder]:
    """Where an application assembles text. The rest of a conversation is history."""
    most = max(len(sampled.outline) for sampled in sample)
    return [Holder(), Holder(0), Holder(1), Holder(-1)][: most + 1]


def edits_of(steps: Iterable[Step]) -> list[Arranging]:
    return [edit for step in steps for edit in step.edits]


class Trials:
    """A sample under lists of steps. Lists that begin alike share that much of the work."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._edited: dict[tuple[Arranging, ...], Sample] = {(): sample}
        self._costs: dict[tuple[Arranging, ...], float] = {}

    def after(self, steps: Iterable[Step]) -> Sample:
        return self._after(tuple(edits_of(steps)))

    def cost(self, steps: Iterable[Step]) -> float:
        edits = tuple(edits_of(steps))
        if edits not in self._costs:
            self._costs[edits] = ideal_cost(self._after(edits))
        return self._costs[edits]

    def _after(self, edits: tuple[Arranging, ...]) -> Sample:
        if edits not in self._edited:
            self._edited[edits] = edited(self._after(edits[:-1]), edits[-1:])
        return self._edited[edits]
