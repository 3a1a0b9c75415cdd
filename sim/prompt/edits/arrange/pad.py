"""Lengthens a prefix that is just too short to cache."""

import math
from dataclasses import dataclass
from typing import Self

from sim._core import estimate_tokens
from sim.prompt.dialect import Dialect
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.outline import Arranger, Outline
from sim.prompt.edits.arrange.spots import Spot

# Common words, so that a real tokenizer finds at least as many tokens as are estimated.
_LINE = "This line only makes the prompt long enough to cache, and has no other meaning.\n"
_LINE_TOKENS = estimate_tokens(_LINE.encode())
_MOST_TOKENS = 20_000


@dataclass(frozen=True)
class Pad(Arranging):
    """With a block of filler, which takes over the marker of the block before it."""

    verb, examples = "pad", f"pad@system[1]:400, with at most {_MOST_TOKENS} tokens"
    spot: Spot  # that the new block has
    tokens: int

    @classmethod
    def parse(cls, arguments: str) -> Self:
        spot, _, tokens = arguments.partition(":")
        if not 0 < int(tokens) <= _MOST_TOKENS:
            raise ValueError(tokens)
        return cls(Spot.parse(spot), int(tokens))

    def __str__(self) -> str:
        return f"pad@{self.spot}:{self.tokens}"

    def described(self, dialect: Dialect) -> str:
        return (
            f"Add {self.tokens:,} tokens that never change {self.spot.described_as_gap()}, to pass the minimum of "
            f"{dialect.rules.minimum_tokens:,}. The setting adds filler; examples would serve the model better."
        )

    def arranger(self) -> Arranger:
        return self._pad

    def _pad(self, outline: Outline) -> None:
        if (holder := self.spot.holder.find(outline)) is None:
            return
        blocks = list(outline.blocks(holder))
        at = self.spot.gap_among(blocks)
        filler = outline.text(_LINE * math.ceil(self.tokens / (_LINE_TOKENS * outline.dialect.rules.token_scale)))
        if at:
            filler, blocks[at - 1] = filler.marked(blocks[at - 1].marking), blocks[at - 1].unmarked()
        outline.set_blocks(holder, [*blocks[:at], filler, *blocks[at:]])
