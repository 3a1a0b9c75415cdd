"""Gives one order to blocks that come in any, such as retrieved documents. Markers stay at their places."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from sim.prompt.dialect import Dialect
from sim.prompt.drafts import Block
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.outline import Arranger, Outline, is_movable, with_markings_of
from sim.prompt.edits.arrange.spots import Span
from sim.prompt.edits.memory import Memory

_MOST_TRIED = 200  # of the orders sent before, for one request

_Order = Callable[[Sequence[Block]], list[Block]]


@dataclass(frozen=True)
class _Ordering(Arranging):
    span: Span

    @classmethod
    def parse(cls, arguments: str) -> Self:
        return cls(Span.parse(arguments))

    def __str__(self) -> str:
        return f"{self.verb}@{self.span}"

    @abstractmethod
    def _start_ordering(self) -> _Order: ...

    def arranger(self) -> Arranger:
        order, span = self._start_ordering(), self.span

        def arrange(outline: Outline) -> None:
            if not (found := span.find_all(outline)):
                return
            holder, start, stop = found
            blocks = outline.blocks(holder)
            within = blocks[start:stop]
            if len(within) > 1 and all(map(is_movable, within)):
                outline.set_blocks(holder, [*blocks[:start], *with_markings_of(within, order(within)), *blocks[stop:]])

        return arrange


class Sort(_Ordering):
    verb, examples = "sort", "sort@messages[0][0:-1] or sort@system[1:]"

    def described(self, dialect: Dialect) -> str:
        return f"Sort {self.span.described()} by something fixed, such as each document's id."

    def _start_ordering(self) -> _Order:
        return lambda blocks: sorted(blocks, key=lambda block: block.key)


class Follow(_Ordering):
    """Where requests have only some blocks in common, sorting lets a rare one come first and part them."""

    verb, examples = "follow", "follow@messages[0][0:-1] or follow@system[1:]"
    remembers = True

    def described(self, dialect: Dialect) -> str:
        return (
            f"Order {self.span.described()} so as to begin as much like an earlier request as they can, "
            "with the rest from the most used."
        )

    def _start_ordering(self) -> _Order:
        sent: Memory[int, bool] = Memory()  # each start of each order
        uses: Memory[int, int] = Memory()

        def order(blocks: Sequence[Block]) -> list[Block]:
            keys = [block.key for block in blocks]
            for key in keys:
                uses.put(key, (uses.get(key) or 0) + 1)
            by_use = sorted(range(len(keys)), key=lambda index: (-(uses.get(keys[index]) or 0), keys[index]))
            start = _longest_start(by_use, keys, sent)
            indices, prefix = start + [index for index in by_use if index not in start], 0
            for index in indices:
                prefix = hash((prefix, keys[index]))
                sent.put(prefix, True)
            return [blocks[index] for index in indices]

        return order


def _longest_start(indices: list[int], keys: list[int], sent: Memory[int, bool]) -> list[int]:
    longest: list[int] = []
    stack = [(longest, 0)]
    for _ in range(_MOST_TRIED):
        if not stack:
            break
        start, prefix = stack.pop()
        longest = max(longest, start, key=len)
        longer = [(index, hash((prefix, keys[index]))) for index in reversed(indices) if index not in start]
        stack += [([*start, index], key) for index, key in longer if sent.get(key)]
    return longest
