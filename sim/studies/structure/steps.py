"""A plan for a route is a list of steps, each of which mends one fault."""

from collections.abc import Iterable
from typing import NamedTuple

from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.spots import Holder
from sim.studies.structure.sample import Sample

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
