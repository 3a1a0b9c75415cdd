"""Finds blocks that come in any order. Only those may be sorted: the order of any others can mean something."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise

from sim.prompt.edits.arrange.outline import is_movable
from sim.prompt.edits.arrange.spots import Holder, Span
from sim.studies.structure.sample import Sample, tokens_of

_MOST_BLOCKS = 64
_LEAST_SWAPPED = 3  # blocks, or requests that reverse a pair
_LEAST_SHARE = 0.25  # of the tokens
_MOST_REPEATING = 0.2  # of the lists may have a block twice
_MOST_BOUND = 0.3  # of the blocks may always have one neighbour, as a title has its text


def unordered_span(sample: Sample, holder: Holder) -> Span | None:
    places = ((sampled.outline, holder.find(sampled.outline)) for sampled in sample)
    held = [outline.blocks(at) for outline, at in places if at is not None]
    lists = [
        tuple(block.key for block in own) for own in held if len(own) <= _MOST_BLOCKS and all(map(is_movable, own))
    ]
    lists = list(dict.fromkeys(keys for keys in lists if len(keys) > 1))
    pairs = Counter(pair for keys in lists for pair in combinations(keys, 2))
    reversals = {pair: min(count, pairs[pair[::-1]]) for pair, count in pairs.items() if pair[0] != pair[1]}
    swapped = {key for pair, count in reversals.items() if count for key in pair}
    if sum(reversals.values()) < 2 * _LEAST_SWAPPED or _are_bound(lists, swapped):
        return None
    # Code and logs have lines in common too, but repeat them, and are mostly other lines.
    repeating = sum(len(set(keys)) < len(keys) for keys in lists)
    share = tokens_of(b for own in held for b in own if b.key in swapped) / max(sum(map(tokens_of, held)), 1)
    if repeating > _MOST_REPEATING * len(lists) or share < _LEAST_SHARE:
        return None
    places_of = [[at for at, key in enumerate(keys) if key in swapped] for keys in lists]
    margins = [(own[0], len(keys) - 1 - own[-1]) for keys, own in zip(lists, places_of, strict=True) if own]
    return Span(holder, min(start for start, _ in margins), min(end for _, end in margins))


def _are_bound(lists: list[tuple[int, ...]], swapped: set[int]) -> bool:
    """Whether they move in groups, which sorting would break up."""
    following: defaultdict[int, list[int]] = defaultdict(list)
    for keys in lists:
        for key, after in pairwise(keys):
            if key in swapped:
                following[key].append(after)
    often = [own for own in following.values() if len(own) >= _LEAST_SWAPPED]
    bound = [own for own in often if len(set(own)) == 1 and own[0] in swapped]
    return len(bound) > _MOST_BOUND * len(often)
