"""Places in an outline, as a setting names them: `system[1]`, `messages[-1][0]`, `messages[0][1:-1]`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sim.prompt.drafts import Block
from sim.prompt.drafts.draft import SYSTEM
from sim.prompt.edits.arrange.outline import Outline, is_attribution

_NUMBER = r"-?\d{1,6}"
_HOLDER = rf"(?:system|messages\[(?P<message>{_NUMBER})\])"
_SPOT = re.compile(rf"{_HOLDER}\[(?P<index>{_NUMBER})\]")
_SPAN = re.compile(rf"{_HOLDER}\[(?P<start>\d{{1,6}}):(?:-(?P<end>[1-9]\d{{0,5}}))?\]")


class Holder(NamedTuple):
    """The system prompt, or a message, counted from the first that is not part of the system prompt."""

    message: int | None = None

    def __str__(self) -> str:
        return "system" if self.message is None else f"messages[{self.message}]"

    def described(self) -> str:
        return _HOLDER_NAMES.get(self.message) or str(self)

    def find(self, outline: Outline) -> int | None:
        """None if the request lacks it, or if it is no place for the application's own text."""
        if self.message is None:
            return SYSTEM
        if not -len(outline) <= self.message < len(outline):
            return None
        holder = self.message % len(outline)
        return holder if outline.takes_text(holder) else None


_HOLDER_NAMES = {None: "the system prompt", 0: "the first message", -1: "the newest message"}


class Spot(NamedTuple):
    holder: Holder
    block: int  # from 0, or from -1 at the end

    @classmethod
    def parse(cls, text: str) -> "Spot":
        if not (found := _SPOT.fullmatch(text)):
            raise ValueError(text)
        return cls(_holder(found), int(found["index"]))

    def __str__(self) -> str:
        return f"{self.holder}[{self.block}]"

    def described(self) -> str:
        usual = f"block {self.block + 1}" if self.block >= 0 else f"block {-self.block} from the end"
        block = {0: "the first block", -1: "the last block"}.get(self.block, usual)
        return f"{block} of {self.holder.described()}"

    def described_as_gap(self) -> str:
        gap = {0: "the start", -1: "the end"}.get(self.block)
        if gap:
            return f"at {gap} of {self.holder.described()}"
        neighbour = Spot(self.holder, self.block - 1 if self.block > 0 else self.block + 1)
        return f"{'after' if self.block > 0 else 'before'} {neighbour.described()}"

    def find(self, outline: Outline) -> tuple[int, int] | None:
        """Its holder and index, if the request has such a block."""
        holder = self.holder.find(outline)
        count = 0 if holder is None else len(outline.blocks(holder))
        return (holder, self.block % count) if holder is not None and -count <= self.block < count else None

    def find_all(self, outline: Outline) -> tuple[int, int, int] | None:
        """As a span of one block."""
        found = self.find(outline)
        return found and (found[0], found[1], found[1] + 1)

    def gap_among(self, blocks: Sequence[Block]) -> int:
        """Where to insert a block for it to have this place. It is after those that must come first."""
        wanted = self.block if self.block >= 0 else len(blocks) + 1 + self.block
        opening = [at + 1 for at, block in enumerate(blocks) if block.kind == "tool_result" or is_attribution(block)]
        return min(max([wanted, *opening]), len(blocks))


class Span(NamedTuple):
    """All of a holder's blocks but a few at either end."""

    holder: Holder
    start: int = 0
    end: int = 0

    @classmethod
    def parse(cls, text: str) -> "Span":
        if not (found := _SPAN.fullmatch(text)):
            raise ValueError(text)
        return cls(_holder(found), int(found["start"]), int(found["end"] or 0))

    def __str__(self) -> str:
        return f"{self.holder}[{self.start}:{-self.end or ''}]"

    def described(self) -> str:
        ends = (("first", self.start), ("last", self.end))
        but = " and ".join(f"the {end}" + (f" {count}" if count > 1 else "") for end, count in ends if count)
        return f"the blocks of {self.holder.described()}" + (f", but for {but}," if but else "")

    def find_all(self, outline: Outline) -> tuple[int, int, int] | None:
        """Its holder, start and stop, if the request has any such blocks."""
        holder = self.holder.find(outline)
        stop = 0 if holder is None else len(outline.blocks(holder)) - self.end
        return (holder, self.start, stop) if holder is not None and stop > self.start else None


def _holder(found: re.Match[str]) -> Holder:
    return Holder(None if found["message"] is None else int(found["message"]))
