"""Lets a side call, such as a summariser, read the prefix of the conversation that it repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sim.columns import UNKNOWN
from sim.prompt.dialect import Dialect
from sim.prompt.drafts import Block
from sim.prompt.drafts.draft import SYSTEM, TOOLS
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.hashed import size_of, sketch_of
from sim.prompt.edits.arrange.outline import Arranger, Outline, is_movable
from sim.prompt.edits.memory import Memory

_SEVERAL = 0  # in place of a head, for messages that came with more than one


class _Head(NamedTuple):
    tools: tuple[Block, ...]
    system: tuple[Block, ...]
    settings: Any


@dataclass(frozen=True)
class Share(Arranging):
    """A side call has all the messages of an earlier request and more, under another system prompt or fewer tools.

    It gets that request's head, and its own system text goes last. The conversation's route needs the edit too, since
    that is how it learns the head.
    """

    verb, examples = "share", "share"
    remembers = True

    def described(self, dialect: Dialect) -> str:
        return (
            "Where a side call repeats a conversation, give it the conversation's own tools, system prompt and "
            "parameters, and put its instructions after the newest message. Tell it there to call no tool."
        )

    def arranger(self) -> Arranger:
        return _Sharer().share


class _Sharer:
    def __init__(self) -> None:
        self._sent_with: Memory[int, int] = Memory()  # by a request's messages, the key of its head
        self._heads: Memory[int, _Head] = Memory()

    def share(self, outline: Outline) -> None:
        own = _Head(outline.blocks(TOOLS), outline.blocks(SYSTEM), outline.settings())
        own_key = hash((_keys(own.tools), _keys(own.system)))
        histories = _histories(outline)
        earlier = next(filter(lambda key: key is not None, map(self._sent_with.get, reversed(histories[:-1]))), None)
        head = self._heads.get(earlier) if earlier and earlier != own_key else None
        if head and _is_side_call(own, head) and outline.use_settings(head.settings):
            outline.set_blocks(TOOLS, head.tools)
            outline.set_blocks(SYSTEM, head.system)
            instructions = [block for block in own.system if block.key not in _keys(head.system) and is_movable(block)]
            outline.send_last(instructions, outline.can_append_system)
        elif histories:
            is_only = self._sent_with.get(histories[-1]) in (None, own_key)
            self._sent_with.put(histories[-1], own_key if is_only else _SEVERAL)
            if not self._heads.get(own_key):
                self._heads.put(own_key, own, size_of([*own.tools, *own.system]))


def _histories(outline: Outline) -> list[int]:
    """A key for each start of the messages that can only be of one conversation, so that no tenant gets another's head.

    Without a session, it must hold a reply.
    """
    key, is_distinct = hash((outline.session, outline.cache, outline.dialect.api)), outline.session != UNKNOWN
    keys = []
    for index in range(len(outline)):
        is_distinct |= outline.role(index) == "assistant"
        for block in outline.blocks(index):
            key = hash((key, block.key))
            if is_distinct:
                keys.append(key)
    return keys


def _is_side_call(own: _Head, head: _Head) -> bool:
    """Not if it needs a tool that the head lacks, or if its system prompt is a newer version of the head's."""
    added = [block for block in own.system if block.key not in _keys(head.system)]
    dropped = [block for block in head.system if block.key not in _keys(own.system)]
    is_mostly_kept = bool(added and dropped) and 2 * size_of(dropped) < size_of(head.system)
    is_revised = is_mostly_kept or any(_are_alike(new, old) for new in added for old in dropped)
    return not is_revised and set(_keys(own.tools)) <= set(_keys(head.tools))


def _are_alike(block: Block, other: Block) -> bool:
    ours, theirs = (sketch_of(each).to_bytes(8) for each in (block, other))
    return any(ours) and sum(a == b for a, b in zip(ours, theirs, strict=True)) >= len(ours) // 2


def _keys(blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(block.key for block in blocks)
