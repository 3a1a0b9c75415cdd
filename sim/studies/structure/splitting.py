"""Splits the blocks of a sample until each is shared as a whole or not at all."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import numpy as np

from sim.prompt.edits.arrange.split import Split, SplitAtShared
from sim.prompt.edits.arrange.spots import Holder, Spot
from sim.studies.structure.boundaries import best_cuts, bounded, list_cuts
from sim.studies.structure.sample import Sample, edited
from sim.studies.structure.sorting import unordered_span
from sim.studies.structure.steps import Step, holders_of

_FIRST_BLOCKS, _MOST_SPLITS, _MOST_LISTED = 8, 4, 60
_LEAST_SAVED = 0.15  # of the new text at one place
_SMALL_CALL = 0.1  # of the usual length
_MOST_DEPLOYS, _LEAST_PER_DEPLOY = 6, 20
_ENOUGH_REQUESTS, _SILENCE_S = 40, 12 * 3600
_BETTER = 0.15  # by this share of it, for a cut that must remember earlier texts


def split_steps(sample: Sample) -> list[Step]:
    steps: list[Step] = []
    sample = _latest_spells(sample)
    tried: set[frozenset[str]] = set()
    for holder in holders_of(sample):
        for _ in range(_MOST_SPLITS):
            found = (_split(sample, spot, tried) for spot in _spots(sample, holder))
            if not (step := next(filter(None, found), None)):
                break
            steps.append(step)
            sample = edited(sample, step.edits)
            if step.edits[0].remembers:  # its pieces have no fixed places
                break
    return steps


def _latest_spells(sample: Sample) -> Sample:
    """As few spells of traffic as will do. What differs across a long silence may be a deploy, and costs nothing."""
    for start in range(len(sample) - _ENOUGH_REQUESTS, 0, -1):
        if sample[start].time_s - sample[start - 1].time_s > _SILENCE_S:
            return sample[start:]
    return sample


def _spots(sample: Sample, holder: Holder) -> Iterator[Spot]:
    counts = {len(s.outline.blocks(at)) for s in sample if (at := holder.find(s.outline)) is not None}
    yield from (Spot(holder, index) for index in range(min(min(counts, default=0), _FIRST_BLOCKS)))
    if len(counts) > 1 or max(counts, default=0) > _FIRST_BLOCKS:
        yield Spot(holder, -1)


def _split(sample: Sample, spot: Spot, tried: set[frozenset[str]]) -> Step | None:
    own, elsewhere = list[str](), set[str]()
    for sampled in sample:
        if found := spot.find(sampled.outline):
            texts = [block.text for block in sampled.outline.blocks(found[0])]
            own.append(texts.pop(found[1]))
            elsewhere.update(texts)
    own = _of_main_template(own)
    texts = bounded(own)
    if len(texts) < 2 or frozenset(texts) in tried or _are_deploys(own):
        return None
    tried.add(frozenset(texts))
    cuts, saved = best_cuts(texts, elsewhere)
    if step := _as_list(sample, spot, texts):
        return step
    if step := _where_texts_part(sample, spot, texts, saved):
        return step
    if saved < _LEAST_SAVED:
        return None
    spots = [spot if spot.block < 0 else spot._replace(block=spot.block + made) for made in range(len(cuts))]
    return Step("shared_part", str(spot), tuple(map(Split, spots, cuts)))


def _of_main_template(texts: list[str]) -> list[str]:
    """A route can also make small calls, as for a title, that have nothing in common with the rest."""
    lengths = np.sort([len(text) for text in texts])
    usual = lengths[lengths.cumsum().searchsorted(lengths.sum() / 2)] if texts else 0
    return [text for text in texts if len(text) > usual * _SMALL_CALL]


def _are_deploys(texts: list[str]) -> bool:
    """Whether a few versions follow one another, each for long."""
    changes = sum(old != new for old, new in pairwise(texts))
    return changes == 1 or changes < min(_MOST_DEPLOYS, len(texts) // _LEAST_PER_DEPLOY)


def _as_list(sample: Sample, spot: Spot, texts: list[str]) -> Step | None:
    """If the text is documents that come in any order."""
    for cut in list_cuts(texts):
        if 1 <= median(len(cut.offsets(text)) for text in texts[-10:]) <= _MOST_LISTED:
            split = Split(spot, cut)
            if not unordered_span(sample, spot.holder) and unordered_span(edited(sample, [split]), spot.holder):
                return Step("block_order", str(spot), (split,))
    return None


def _where_texts_part(sample: Sample, spot: Spot, texts: list[str], saved: float) -> Step | None:
    """If no fixed rule finds the end of what is shared."""
    if saved > 1 - 2 * _BETTER:
        return None
    before = _new_characters(sample, spot.holder)
    for side in ("start", "end"):
        split = SplitAtShared(spot, side)
        if before - _new_characters(edited(sample, [split]), spot.holder) > (saved + _BETTER) * before:
            return Step("shared_part", str(spot), (split,))
    return None


def _new_characters(sample: Sample, holder: Holder) -> int:
    places = ((sampled.outline, holder.find(sampled.outline)) for sampled in sample)
    return sum(map(len, {block.text for outline, at in places if at is not None for block in outline.blocks(at)}))
