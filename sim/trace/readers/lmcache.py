"""LMCache's agent traces: a call a line, with its prompt and its reply as plain text."""

import math
import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from xxhash import xxh3_64

from sim._core import estimate_tokens
from sim.prompt.blocks import PackedPrompt
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.usage import Usage
from sim.units import Name

_BLOCK_TOKENS = 16
# A few words. A cut depends only on the text just after it, so prompts that begin alike are cut alike.
_PIECE = re.compile(rb".{1,48}\S{0,16}", re.DOTALL)
_TEXT = re.compile(rb'"[^A-Za-z\\\x80-\xff]*[A-Za-z\\\x80-\xff]')


class _Line(Struct, gc=False):
    timestamp: int | float | str
    input: str
    output: str | None = None
    session_id: Name | int | None = None
    model: Name | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class LMCacheReader(Reader):
    name = "LMCache text traces"

    @staticmethod
    def recognises(record: Fields) -> bool:
        has_counters = any("token" in key.lower() or "usage" in key.lower() for key in record)
        is_text = _TEXT.match(bytes(record.get("input", b"")))  # a table's `input` is a count
        return {"timestamp", "output", "session_id"} <= record.keys() and bool(is_text) and not has_counters

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        scale = self.catalog.model(logged.model).rules.token_scale
        reply = None if logged.output is None else math.ceil(estimate_tokens(logged.output.encode()) * scale)
        self.assume_well_placed(_BLOCK_TOKENS)
        self.notes.assume("The prompts and replies are plain text, so their sizes in tokens are estimates.")
        yield Call(
            time=self.precise_time(logged.timestamp, "timestamp"),
            line=line,
            model=logged.model,
            session=logged.session_id,
            prompt=_hashed(logged.input.encode(), scale),
            usage=Usage(output_tokens=reply),
        )


def _hashed(text: bytes, scale: float) -> PackedPrompt:
    """Each whole block has the hash of all the text up to its end."""
    so_far, tokens = xxh3_64(), 0.0
    ids: list[int] = []
    for piece in _PIECE.findall(text):
        so_far.update(piece)
        tokens += estimate_tokens(piece) * scale
        while tokens >= _BLOCK_TOKENS * (len(ids) + 1):
            ids.append(so_far.intdigest())
    return PackedPrompt.of_hashes(ids, _BLOCK_TOKENS, int(tokens))
