"""Qwen Bailian traces: Mooncake's fields with times in seconds, 16-token blocks, and a parent for each turn."""

import msgspec
from msgspec import Struct

from sim.prompt.blocks import Prompt
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Fields, Reader
from sim.trace.readers.mooncake import fits, misfit
from sim.trace.usage import Name, Tokens, Usage

_BLOCK_TOKENS = 16


class _Line(Struct, gc=False):
    chat_id: int
    parent_chat_id: int
    timestamp: float
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[int]
    type: Name | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class BailianReader(Reader):
    name = "Qwen Bailian traces"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._turns: list[tuple[Call, _Line, int, int]] = []

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"hash_ids", "parent_chat_id"} <= record.keys()

    def add(self, record: bytes, line: int) -> None:
        turn = _decode(record)
        depth = len(turn.hash_ids)
        if not fits(turn.input_length, depth, _BLOCK_TOKENS):
            raise misfit(turn.input_length, depth, _BLOCK_TOKENS)
        usage = Usage(output_tokens=turn.output_length)
        call = Call(time=self.time(turn.timestamp, "timestamp"), line=line, route=turn.type, usage=usage)
        tip = self.builder.tree.insert_hashes(self.builder.root(call, _BLOCK_TOKENS), turn.hash_ids)
        turn.hash_ids = []
        self._turns.append((call, turn, tip, depth))

    def end_file(self) -> None:
        """A session is named after its first turn, which can come later in the file."""
        sessions: dict[int, int] = {}
        for call, turn, tip, depth in sorted(self._turns, key=lambda held: (held[0].time, held[1].chat_id)):
            parent = turn.chat_id if turn.parent_chat_id < 0 else turn.parent_chat_id
            call.session = sessions[turn.chat_id] = sessions.get(parent, parent)
            self.builder.add_tip(call, tip, turn.input_length, Prompt(b"", [(depth, False)]))
        self.builder.assume_well_placed(_BLOCK_TOKENS)
        self._turns = []
