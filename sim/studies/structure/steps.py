"""A plan for a route is a list of steps, each of which mends one fault."""

from collections.abc import Iterable
from typing import NamedTuple

from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.spots import Holder

# Where an application assembles text: the rest of a conversation is history.
HOLDERS = (Holder(), Holder(0), Holder(1), Holder(-1))

LEAST_GAIN = 0.01  # of a route's cost, for a step


class Step(NamedTuple):
    kind: str  # of fault, as `sim explain` names it
    place: str
    edits: tuple[Arranging, ...]


def edits_of(steps: Iterable[Step]) -> list[Arranging]:
    return [edit for step in steps for edit in step.edits]
