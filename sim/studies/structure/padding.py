"""Finds a shared prefix that is a little too short to cache, and the tokens that it lacks."""

import math
from collections import defaultdict
from collections.abc import Iterator

from sim.prompt.drafts.draft import SYSTEM, TOOLS
from sim.prompt.edits.arrange.pad import Pad
from sim.prompt.edits.arrange.spots import Holder, Spot
from sim.studies.structure.reuse import placed_blocks
from sim.studies.structure.sample import Sample, calibration
from sim.studies.structure.steps import Step

_LEAST_LENGTH = 0.4  # of the minimum. A shorter prompt would be mostly filler
_SHARED_BY = 0.5  # of the requests
_ROUNDED_TO = 10


def pad_steps(sample: Sample) -> Iterator[Step]:
    """Alternatives, from the deepest place."""
    rules, scale = sample[-1].outline.dialect.rules, calibration(sample)
    ends: defaultdict[Spot, list[float]] = defaultdict(list)
    seen: set[int] = set()
    for sampled in sample:
        outline = sampled.outline
        prefix, end = hash(outline.cache), outline.hidden_tokens
        for holder, place, block in placed_blocks(outline):
            prefix, end = hash((prefix, block.id)), end + block.tokens
            if holder not in (TOOLS, SYSTEM, 0):
                break
            if prefix in seen and (
                holder != TOOLS or (place + 1 == len(outline.blocks(TOOLS)) and not outline.system_leads)
            ):
                spot = Spot(Holder(0 if holder == 0 else None), 0 if holder == TOOLS else place + 1)
                ends[spot].append(end * scale)
            seen.add(prefix)
    shared = [(spot, sorted(own)[len(own) // 10]) for spot, own in ends.items() if len(own) >= _SHARED_BY * len(sample)]
    for spot, length in sorted(shared, key=lambda pair: -pair[1])[:2]:
        if _LEAST_LENGTH * rules.minimum_tokens <= length < rules.minimum_tokens:
            # Sizes are estimates, and a prefix that is still a token short gains nothing.
            lacking = 1.1 * (rules.minimum_tokens - length) / min(scale, 1) + 0.03 * rules.minimum_tokens
            yield Step("below_minimum", str(spot), (Pad(spot, _ROUNDED_TO * math.ceil(lacking / _ROUNDED_TO)),))
