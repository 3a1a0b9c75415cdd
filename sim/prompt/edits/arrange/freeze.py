"""Sends earlier messages again as they were sent before, and lets the application's cuts through in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sim.columns import UNKNOWN
from sim.prompt.dialect import Dialect
from sim.prompt.drafts import Block
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.hashed import size_of
from sim.prompt.edits.arrange.outline import Arranger, Outline, with_markings_of
from sim.prompt.edits.memory import Memory

RESULTS, REMINDERS = "results", "reminders"

_MOST_PERCENT = 1000
_ID_KEYS = ("tool_use_id", "tool_call_id", "call_id")


@dataclass(frozen=True)
class Freeze(Arranging):
    verb, examples = "freeze", "freeze@results:50 or freeze@reminders:100"
    remembers = True
    what: str  # RESULTS that were cut, or REMINDERS that were taken out
    percent: int  # by which that may lengthen the messages, before all the cuts are made at once

    @classmethod
    def parse(cls, arguments: str) -> Self:
        what, _, percent = arguments.partition(":")
        if what not in (RESULTS, REMINDERS) or not 0 < int(percent) <= _MOST_PERCENT:
            raise ValueError(arguments)
        return cls(what, int(percent))

    def __str__(self) -> str:
        return f"freeze@{self.what}:{self.percent}"

    def described(self, dialect: Dialect) -> str:
        if self.what == RESULTS:
            keep, drop = "Send each old tool result as it was sent before", "Cut them"
        else:
            keep, drop = "Leave a reminder in the message that it was sent with", "Take them out"
        return f"{keep}. {drop} all at once, when that has made the messages {self.percent}% longer."

    def arranger(self) -> Arranger:
        return _Freezer(self).freeze


class _Sent(NamedTuple):
    blocks: tuple[Block, ...]  # none if two conversations cannot be told apart here
    size: int


class _Freezer:
    def __init__(self, edit: Freeze) -> None:
        self._edit = edit
        self._sent: Memory[int, _Sent] = Memory()

    def freeze(self, outline: Outline) -> None:
        sizes = [size_of(outline.blocks(index)) for index in range(len(outline))]
        last_reply = max((index for index in range(len(outline)) if outline.role(index) == "assistant"), default=-1)
        frozen: list[tuple[int, int, _Sent]] = []
        for index, key in _identified(outline):
            now, sent = _Sent(outline.blocks(index), sizes[index]), self._sent.get(key)
            if sent and not sent.blocks:
                continue
            if sent and index < last_reply and sent.size > now.size and self._is_cut(sent.blocks, now.blocks):
                frozen.append((index, key, sent))
            elif sent and index > last_reply and outline.session == UNKNOWN and sent.size != now.size:
                self._remember(key, _Sent((), 0))
            elif not sent or sent.size != now.size or index > last_reply:
                self._remember(key, now)

        is_due = 100 * sum(sent.size - sizes[index] for index, _, sent in frozen) > self._edit.percent * sum(sizes)
        for index, key, sent in frozen:
            if is_due:
                self._remember(key, _Sent(outline.blocks(index), sizes[index]))
            else:
                outline.set_blocks(index, with_markings_of(outline.blocks(index), sent.blocks))

    def _remember(self, key: int, sent: _Sent) -> None:
        self._sent.put(key, sent, sent.size)

    def _is_cut(self, old: Sequence[Block], new: Sequence[Block]) -> bool:
        """Whether the old message says all that the new one does, apart from a note of the cut."""
        if self._edit.what == RESULTS:
            return len(old) == len(new) and all(map(_is_same_or_result_of_same_call, old, new))
        keys = {block.key for block in old}
        return all(block.key in keys or any(_holds(other, block) for other in old) for block in new)


def _identified(outline: Outline) -> Iterator[tuple[int, int]]:
    """Each of the user's messages, with a key that stays the same when it is cut: that of the replies before it.

    Without a session, the first has none, so that no user is ever sent another's.
    """
    replies, since_reply, is_distinct = hash((outline.session, outline.cache)), 0, outline.session != UNKNOWN
    for index in range(len(outline)):
        since_reply += 1
        if outline.role(index) == "assistant":
            said = [block.key for block in outline.blocks(index) if block.kind != "thinking"]
            replies, since_reply, is_distinct = hash((replies, *said)), 0, True
        elif is_distinct and outline.role(index) == "user":
            yield index, hash((replies, since_reply))


def _is_same_or_result_of_same_call(old: Block, new: Block) -> bool:
    if old.kind == new.kind == "tool_result":
        return all(old.json.get(key) == new.json.get(key) for key in _ID_KEYS)
    return old.key == new.key


def _holds(whole: Block, part: Block) -> bool:
    return bool(part.text) and part.text in whole.text
