"""Learns where, inside the texts that a route sends at one place, the shared text begins and ends."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from sim.prompt.edits.arrange.cuts import Counted, Cut, Each, Labelled, starts_of

Cuts = tuple[Cut, ...]  # each is made in the last piece that the one before it left
_Uses = defaultdict[str, set[int]]  # the texts that have each sentence

_MOST_TEXTS, _MOST_CHARACTERS = 100, 1_000_000
_LEAST_SHARED = 100  # characters that a cut must let each text share
_TOLERANCE = 60  # characters a text, which a cut may give up to fall at a natural place
_IN_MOST = 0.8  # of the texts, for a part of the template
_CUTS_MOST = 0.5  # of them, for a rule
_MOST_INSIDE = 0.1  # of its cuts may fall inside a passage
_SEAM = 500  # characters, which hold the sentence beside a cut
_MOST_VOTED = 4
_LABEL = re.compile(r"\S{1,24}\s?")
_OPENS = re.compile(r"(?::|<\w[^<>\n]*(?<!/)>|(?:^|\n)#+ [^\n]*)\s*\Z")
_CLOSES = re.compile(r"\s*</")


def bounded(texts: Iterable[str]) -> list[str]:
    """The latest that differ."""
    kept, room = list[str](), _MOST_CHARACTERS
    for text in list(dict.fromkeys(texts))[::-1][:_MOST_TEXTS]:
        if room > 0:
            kept.append(text)
        room -= len(text)
    return kept[::-1]


def best_cuts(texts: Sequence[str], elsewhere: set[str]) -> tuple[Cuts, float]:
    """Those after which least text is new, with the share of it that they save. What is `elsewhere` is not new."""
    before = _new_characters(texts, elsewhere)
    uses: _Uses = defaultdict(set)
    for number, text in enumerate(texts):
        for sentence in _sentences(text):
            uses[sentence].add(number)
    gains = {}
    for cuts in dict.fromkeys(_candidates(texts)):
        pieces = [_pieces(text, cuts) for text in texts]
        gain = before - _new_characters([piece for own in pieces for piece in own], elsewhere)
        fits_most = sum(len(own) > len(cuts) for own in pieces) >= _CUTS_MOST * len(texts)
        if fits_most and gain >= _LEAST_SHARED * max(len(texts) - 1, 1) / 2 and not _cuts_passages(pieces, uses):
            gains[cuts] = gain, sum(_awkwardness(*pair) for own in pieces for pair in pairwise(own))
    if not gains:
        return (), 0.0
    enough = max(gain for gain, _ in gains.values()) - _TOLERANCE * (len(texts) - 1)
    best = min((cuts for cuts in gains if gains[cuts][0] >= enough), key=lambda cuts: (gains[cuts][1], -gains[cuts][0]))
    return _located(best, texts[-1]), gains[best][0] / before


def _located(cuts: Cuts, text: str) -> Cuts:
    located: list[Cut] = []
    for cut, piece in zip(cuts, _pieces(text, cuts) + [""] * len(cuts), strict=False):
        if isinstance(cut, Labelled):
            cut = replace(cut, near_line=piece.count("\n") + (cut.side == "before" or not piece.endswith("\n")))
        located.append(cut)
    return tuple(located)


def list_cuts(texts: Sequence[str]) -> list[Cut]:
    """Ways in which each text could be a list of documents."""
    labels = Counter(
        label for text in texts for label, count in Counter(_labels(text, "line")).items() if 1 < count <= 40
    )
    usual = [label for label, count in labels.most_common(40) if count >= _IN_MOST * len(texts)]
    marks = [label for label in usual if not label.strip().isalpha() and not _CLOSES.match(label)]
    words = [label for label in usual if label.strip().isalpha()]
    return [*(Labelled.of("each", label) for label in [*marks[:3], *words[:1]]), Each("para"), Each("line")]


def _pieces(text: str, cuts: Cuts) -> list[str]:
    pieces = [text]
    for cut in cuts:
        last = pieces.pop()
        pieces += [last[start:stop] for start, stop in pairwise([0, *cut.offsets(last), len(last)])]
    return pieces


def _new_characters(texts: Iterable[str], elsewhere: set[str]) -> int:
    return sum(map(len, set(texts) - elsewhere))


def _sentences(text: str) -> list[str]:
    return [text[start:stop] for start, stop in pairwise([0, *starts_of("sentence", text), len(text)])]


def _cuts_passages(pieces: list[list[str]], uses: _Uses) -> bool:
    """Whether cuts fall inside documents, as a count of lines does where the parts vary in length.

    The sentences on either side of such a cut are in just the same texts, which are some and not all.
    """
    seams = [pair for own in pieces for pair in pairwise(own)]
    sides = [(uses[_sentences(before[-_SEAM:])[-1]], uses[_sentences(after[:_SEAM])[0]]) for before, after in seams]
    inside = sum(left == right and 1 < len(left) < _IN_MOST * len(pieces) for left, right in sides)
    return inside > _MOST_INSIDE * len(seams)


def _awkwardness(before: str, after: str) -> int:
    """Of a cut: inside a line, or between a heading or a tag and what it is about. The pieces may be moved apart."""
    ending = before[-200:]
    parts_label = bool(_OPENS.search(ending) or _CLOSES.match(after))
    return 1 + 2 * parts_label + (not ending.endswith("\n")) + 2 * (not re.search(r"[\n.!?。]\s*\Z", ending))


def _candidates(texts: Sequence[str]) -> Iterator[Cuts]:
    """Of equals, the first is taken, so those that survive a change of the text come first."""
    for count in (1, -1, 2, -2):
        yield from [(Counted("para", count),), (Counted("line", count),)]
    yield from _around_template(texts)
    for side in (1, -1):
        yield from ((cut,) for cut in _where_neighbours_part(texts, side))


def _labels(text: str, unit: str) -> list[str]:
    return [found[0] for at in [0, *starts_of(unit, text)] if (found := _LABEL.match(text, at))]


def _around_template(texts: Sequence[str]) -> Iterator[Cuts]:
    """At the ends of the longest runs of sentences that most texts have, and at sentences that only begin alike."""
    sentences = list(map(_sentences, texts))
    enough = max(_IN_MOST * len(texts), 2)
    counts = Counter(sentence for own in sentences for sentence in set(own))
    last = sentences[-1]
    groups = groupby(range(len(last)), key=lambda number: counts[last[number]] >= enough)
    shared = [list(numbers) for is_shared, numbers in groups if is_shared]
    runs = [(run[0], run[-1] + 1) for run in shared if any(last[number].strip() for number in run)]
    runs.sort(key=lambda run: -sum(map(len, last[run[0] : run[1]])))
    for start, stop in runs[:3]:
        said = [number for number in range(start, stop) if last[number].strip()]
        opening = [Labelled.of("before", last[number][:60]) for number in said[:2] if start]
        closing = [Labelled.of(side, last[said[-1]][:60]) for side in ("after", "before") if stop < len(last)]
        yield from ((cut,) for cut in [*opening, *closing])
        yield from ((first, second) for first in opening for second in closing)

    once = Counter(label for text in texts for label, count in Counter(_labels(text, "line")).items() if count == 1)
    varying = (found[0] for own in last if counts[own] < enough and (found := _LABEL.match(own)))
    for label in [label for label in varying if once[label] >= enough][:3]:
        yield from [(Labelled.of("before", label),), (Labelled.of("after", label),)]


def _where_neighbours_part(texts: Sequence[str], side: int) -> list[Cut]:
    """Sorted from their starts, or with `side` -1 from their ends, texts lie beside those most like them."""
    votes: Counter[Cut] = Counter()
    for ours, theirs in pairwise(sorted(text[::side] for text in texts)):
        if (common := _common_length(ours, theirs)) >= _LEAST_SHARED:
            votes.update(_cuts_near(ours[::side], common, side))
    return [cut for cut, count in votes.most_common(_MOST_VOTED)]


def _common_length(ours: str, theirs: str) -> int:
    step, at = 512, 0
    while at < len(ours) and ours[at : at + step] == theirs[at : at + step]:
        at += step
    return min(at + len(os.path.commonprefix([ours[at : at + step], theirs[at : at + step]])), len(ours))  # noqa: RUF071


def _cuts_near(text: str, common: int, side: int) -> Iterator[Cut]:
    """Those that leave on one side only text that is shared, and nearly all of that."""
    edge = common if side == 1 else len(text) - common
    for unit in ("line", "sentence", "word"):
        if unit == "word":
            starts = [found.end() for found in re.compile(r"\s").finditer(text, max(edge - 100, 0), edge + 100)]
        else:
            starts = starts_of(unit, text)
        if inside := [number for number, at in enumerate(starts) if side * (edge - at) >= 0]:
            number = inside[-1 if side == 1 else 0]
            if unit == "line":
                yield from (Counted(unit, number + 1), Counted(unit, number - len(starts)))
            else:
                yield Counted("char", starts[number] if side == 1 else starts[number] - len(text))
