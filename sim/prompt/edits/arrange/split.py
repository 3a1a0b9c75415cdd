"""Splits a block of text, so that a marker or a move can part what is shared from what is not."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from xxhash import xxh3_64_intdigest

from sim.prompt.dialect import Dialect
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.cuts import Cut, parse_cut
from sim.prompt.edits.arrange.outline import Arranger, Outline
from sim.prompt.edits.arrange.spots import Spot
from sim.prompt.edits.memory import Memory

_LEAST_SHARED = 400  # characters; two questions can begin alike


@dataclass(frozen=True)
class Split(Arranging):
    verb, examples = "split", "split@system[0]:line:1, split@messages[-1][0]:para:-1 or split@system[0]:char:-900"
    changes_prompt = False
    needs_text = True
    spot: Spot
    cut: Cut

    @classmethod
    def parse(cls, arguments: str) -> Self:
        spot, _, cut = arguments.partition(":")
        return cls(Spot.parse(spot), parse_cut(cut))

    def __str__(self) -> str:
        return f"split@{self.spot}:{self.cut}"

    def described(self, dialect: Dialect) -> str:
        return f"Split {self.spot.described()} {self.cut.described()}."

    def arranger(self) -> Arranger:
        return _splitting(self.spot, self.cut.offsets)


@dataclass(frozen=True)
class SplitAtShared(Arranging):
    """For a text that nothing in the template divides. It is cut where earlier texts went different ways."""

    verb, examples = "part", "part@messages[-1][0]:start or part@system[0]:end"
    changes_prompt = False
    needs_text = True
    remembers = True
    spot: Spot
    side: str  # which end of the text is shared

    @classmethod
    def parse(cls, arguments: str) -> Self:
        spot, _, side = arguments.partition(":")
        if side not in ("start", "end"):
            raise ValueError(side)
        return cls(Spot.parse(spot), side)

    def __str__(self) -> str:
        return f"part@{self.spot}:{self.side}"

    def described(self, dialect: Dialect) -> str:
        lines = "first" if self.side == "start" else "last"
        return f"In {self.spot.described()}, give the {lines} lines that other requests have too a block of their own."

    def arranger(self) -> Arranger:
        following: Memory[int, int] = Memory()  # by a hash of some lines, that of one more, or 0 if several

        def offsets(text: str) -> list[int]:
            lines = text.splitlines(keepends=True)
            shared = _shared_length(lines if self.side == "start" else lines[::-1], following)
            return [shared if self.side == "start" else len(text) - shared] if shared >= _LEAST_SHARED else []

        return _splitting(self.spot, offsets)


def _shared_length(lines: list[str], following: Memory[int, int]) -> int:
    """Up to the last place where texts have gone on in different ways."""
    prefix = shared = 0
    for line, before in zip(lines, accumulate(map(len, lines), initial=0), strict=False):
        longer = xxh3_64_intdigest(line.encode(), prefix)
        parts = following.get(prefix) not in (None, longer)
        following.put(prefix, 0 if parts else longer)
        prefix, shared = longer, before if parts else shared
    return shared


def _splitting(spot: Spot, offsets: Callable[[str], list[int]]) -> Arranger:
    """A text is cut as it was before, which saves time, and lets a conversation send it the same way again."""
    decided: Memory[int, list[int]] = Memory()

    def split(outline: Outline) -> None:
        if not (found := spot.find(outline)):
            return
        holder, index = found
        blocks = outline.blocks(holder)
        block, key = blocks[index], blocks[index].key
        if (known := decided.get(key)) is None:
            decided.put(key, known := offsets(block.text))
        if known and "citations" not in block.json:
            outline.set_blocks(holder, [*blocks[:index], *block.split(*known), *blocks[index + 1 :]])

    return split
