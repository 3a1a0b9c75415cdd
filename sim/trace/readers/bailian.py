"""Qwen Bailian traces: Mooncake's fields with times in seconds, 16-token blocks, and a parent for each turn."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from sim.prompt.blocks import PackedPrompt
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Context, Reader
from sim.trace.readers.mooncake import fits, misfit
from sim.trace.usage import Usage
from sim.units import Name, Tokens

_BLOCK_TOKENS = 16


class _Line(Struct, gc=False):
    chat_id: int
    parent_chat_id: int
    timestamp: float
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[int]
    type: Name | None = None


class _Turn(Struct, gc=False):
    call: Call
    chat_id: int
    parent_id: int  # its own, if it opens a session


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class BailianReader(Reader):
    name = "Qwen Bailian traces"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._turns: list[_Turn] = []

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"hash_ids", "parent_chat_id"} <= record.keys()

    def read(self, record: bytes, line: int) -> Iterable[Call]:
        turn = _decode(record)
        if not fits(turn.input_length, len(turn.hash_ids), _BLOCK_TOKENS):
            raise misfit(turn.input_length, len(turn.hash_ids), _BLOCK_TOKENS)
        call = Call(
            time=self.time(turn.timestamp, "timestamp"),
            line=line,
            route=turn.type,
            usage=Usage(output_tokens=turn.output_length),
            prompt=PackedPrompt.of_hashes(turn.hash_ids, _BLOCK_TOKENS, turn.input_length),
        )
        self._turns.append(_Turn(call, turn.chat_id, turn.chat_id if turn.parent_chat_id < 0 else turn.parent_chat_id))
        return ()

    def finish(self) -> Iterator[Call]:
        """A session is named after its first turn, which can come later in the file."""
        self.assume_well_placed(_BLOCK_TOKENS)
        sessions: dict[int, int] = {}
        for turn in sorted(self._turns, key=lambda turn: (turn.call.time, turn.chat_id)):
            turn.call.session = sessions[turn.chat_id] = sessions.get(turn.parent_id, turn.parent_id)
            yield turn.call
