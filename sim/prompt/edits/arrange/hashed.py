"""An outline whose blocks are known by a key and a size: that of a text-free prompt, or of a sampled body."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec import structs
from xxhash import xxh3_64_intdigest

from sim._core import BLOCK, Flag, Kind, Marking, Tier, estimate_tokens, pack_block, sketch
from sim.prompt.blocks import Blocks
from sim.prompt.dialect import Api
from sim.prompt.drafts import Block
from sim.prompt.drafts.block import BlockKind, Json
from sim.prompt.drafts.draft import SYSTEM, TOOLS
from sim.prompt.edits.arrange.outline import Arranger, Outline
from sim.prompt.edits.parameters import with_parameters_of
from sim.prompt.request import Request

_BYTES_PER_TOKEN = 4
_KINDS: dict[int, BlockKind] = {Kind.TOOL_USE: "tool_use", Kind.TOOL_RESULT: "tool_result"}


class SizedBlock(Block, frozen=True, kw_only=True):
    """Its `json` is empty where the text is not known."""

    id: int
    tokens: float
    records: bytes = b""  # its BLOCK records, if it came from a tree

    @classmethod
    def of_text(cls, text: str, tokens: float, marking: int = Marking.UNMARKED) -> Self:  # type: ignore[override]
        return cls("text", {"text": text}, marking, id=xxh3_64_intdigest(text.encode()), tokens=tokens)

    @property
    def text(self) -> str:
        return str(self.json.get("text", "")) if self.kind == "text" else ""

    @property
    def key(self) -> int:
        return self.id

    def with_text(self, text: str) -> "SizedBlock":
        return self.of_text(text, self.tokens * len(text) / len(self.text), self.marking)

    def marked(self, marking: int = Marking.SHORT_TTL) -> "SizedBlock":
        return self if marking == self.marking else structs.replace(self, marking=marking)


def size_of(blocks: Sequence[Block]) -> int:
    """In bytes, roughly."""
    return sum(
        round(block.tokens * _BYTES_PER_TOKEN)
        if isinstance(block, SizedBlock)
        else len(block.text) or len(msgspec.json.encode(block.json))
        for block in blocks
    )


def sketch_of(block: Block) -> int:
    if isinstance(block, SizedBlock) and block.records:
        return int(np.frombuffer(block.records, BLOCK)["sketch"][0])
    return sketch(block.text.encode())


class Turn(NamedTuple):
    role: str
    blocks: tuple[Block, ...]
    is_whole: bool = False


class HashedOutline(Outline):
    def __init__(
        self, request: Request, tools: tuple[Block, ...], system: tuple[Block, ...], turns: list[Turn], scale: float
    ) -> None:
        """New text has `scale` times its estimated tokens."""
        super().__init__(request)
        self.scale = scale
        self.system_leads = self.dialect.rules.system_before_tools and self.dialect.api == Api.CHAT
        self.head, self.turns = {TOOLS: tools, SYSTEM: system}, turns
        self.sent_last: tuple[Block, ...] = ()
        self.hidden: Blocks = np.empty(0, BLOCK)
        self.hidden_tokens = self.late_hidden_tokens = 0.0  # ahead of the system prompt, and after it

    @classmethod
    def of_prompt(cls, request: Request) -> Self:
        """Hashes do not show where a message ends, so each run of one role counts as one."""
        assert request.prompt
        records = request.prompt.blocks()
        is_hidden = records["kind"] == Kind.PARAMETERS
        found = list(_whole_blocks(records[~is_hidden]))
        first_message = next((n for n, (role, _) in enumerate(found) if role in ("user", "assistant")), len(found))
        tools, system = (tuple(b for role, b in found[:first_message] if role == part) for part in ("tool", "system"))
        runs = groupby(found[first_message:], key=lambda pair: pair[0])
        turns = [Turn(role, tuple(block for _, block in run)) for role, run in runs]
        outline = cls(request, tools, system, turns, request.model.rules.token_scale)
        outline.hidden = hidden = records[is_hidden]
        outline.late_hidden_tokens = float(hidden["tokens"][hidden["tier"] == Tier.MESSAGES].sum())
        outline.hidden_tokens = float(hidden["tokens"].sum()) - outline.late_hidden_tokens
        outline.system_leads = request.model.rules.system_before_tools and not (found and found[0][0] == "tool")
        return outline

    @classmethod
    def edited(cls, request: Request, arrange: Arranger) -> Request:
        if not request.prompt:
            return request
        logged = cls.of_prompt(request)
        outline = logged.copy()
        arrange(outline)
        if outline.in_order() == logged.in_order():
            return request
        prompt = request.prompt.with_blocks(outline._records())
        return structs.replace(request, prompt=prompt)

    def copy(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), head=self.head.copy(), turns=self.turns.copy())
        return other

    def __len__(self) -> int:
        return len(self.turns)

    def blocks(self, holder: int) -> tuple[Block, ...]:
        return self.head[holder] if holder < 0 else self.turns[holder].blocks

    def set_blocks(self, holder: int, blocks: Iterable[Block]) -> None:
        blocks = tuple(blocks)
        if holder < 0:
            self.head[holder] = blocks
        elif blocks:
            self.turns[holder] = self.turns[holder]._replace(blocks=blocks)
        else:
            del self.turns[holder]

    def role(self, index: int) -> str:
        return self.turns[index].role

    def text(self, text: str) -> Block:
        return SizedBlock.of_text(text, estimate_tokens(text.encode()) * self.scale)

    def tool(self, json: Json) -> Block:
        said = msgspec.json.encode(json)
        return SizedBlock("tool", json, id=xxh3_64_intdigest(said), tokens=estimate_tokens(said) * self.scale)

    def send_last(self, blocks: Sequence[Block], as_system: bool) -> None:
        self.sent_last += tuple(block.unmarked() for block in blocks)

    @property
    def has_sent_last(self) -> bool:
        return bool(self.sent_last)

    def settings(self) -> Blocks:
        return self.hidden

    def use_settings(self, settings: Blocks) -> bool:
        self.hidden = settings
        return True

    def takes_text(self, holder: int) -> bool:
        return super().takes_text(holder) and (holder < 0 or not self.turns[holder].is_whole)

    def in_order(self) -> list[tuple[str, tuple[Block, ...]]]:
        """Each holder's role and blocks, as the provider lays them out, and then what was sent last."""
        tools, system = self.head[TOOLS], self.head[SYSTEM]
        head = [("tool", tools), ("system", system)]
        if self.system_leads:
            head.reverse()
        return [*head, *[(turn.role, turn.blocks) for turn in self.turns], ("last", self.sent_last)]

    def _records(self) -> Blocks:
        parts = [_records_of(block, role) for role, blocks in self.in_order() for block in blocks]
        return with_parameters_of(self.hidden, np.concatenate(parts, dtype=BLOCK))


def _whole_blocks(records: Blocks) -> Iterable[tuple[str, SizedBlock]]:
    """With the role of each. Where any prefix can hit, a block is several records."""
    starts = np.flatnonzero(records["flags"] & Flag.JOINED == 0).tolist()
    for start, stop in pairwise([*starts, len(records)]):
        own = records[start:stop]
        tier, kind, flags = (int(own[field][0]) for field in ("tier", "kind", "flags"))
        role = "tool" if tier == Tier.TOOLS else "system" if tier == Tier.SYSTEM else "user"
        content: BlockKind = "tool" if role == "tool" else "text" if flags & Flag.MARKABLE else "thinking"
        id, tokens = xxh3_64_intdigest(own["id"].tobytes()), float(own["tokens"].sum())
        marking = int(own["marking"][-1])
        block = SizedBlock(_KINDS.get(kind, content), {}, marking, id=id, tokens=tokens, records=own.tobytes())
        yield "assistant" if flags & Flag.REPLY else role, block


def _records_of(block: Block, role: str) -> Blocks:
    assert isinstance(block, SizedBlock)
    packed = block.records or pack_block(block.id, block.tokens, 0, Tier.MESSAGES, Kind.CONTENT, Flag.MARKABLE)
    records = np.frombuffer(packed, BLOCK).copy()
    records["tier"] = {"tool": Tier.TOOLS, "system": Tier.SYSTEM}.get(role, Tier.MESSAGES)
    records["marking"][-1] = block.marking
    if role == "last":  # no marker can be placed on it, so it is not the block that it was
        records["flags"] &= ~np.uint8(Flag.MARKABLE)
        records["id"] ^= np.uint64(1)
    return records
