"""Agent traces from kv-cache-tester: a JSON object per conversation, as block hashes."""

from collections import Counter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field
from xxhash import xxh3_64_intdigest

from sim.errors import FieldError
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Fields, Reader
from sim.trace.readers.mooncake import fits, misfit
from sim.trace.usage import Name, Seconds, Tokens, Usage
from sim.units import MICROS, Duration

START_SPREAD = Duration(3600)


class _Entry(Struct):
    """A request, or a subagent with requests that are timed from its own `t`."""

    t: Seconds
    model: Name | None = None
    prompt_tokens: Tokens | None = field(default=None, name="in")
    out: Tokens | None = None
    hash_ids: list[int] | None = None
    ttft: Seconds | None = None
    api_time: Seconds | None = None
    agent_id: Name | None = None
    requests: "list[_Entry] | None" = None


class _Conversation(Struct):
    block_size: Annotated[int, Meta(ge=1, le=1 << 20)]
    requests: list[_Entry]
    id: Name | int = "conversation"
    hash_id_scope: Literal["local", "global"] = "local"


_decode = msgspec.json.Decoder(_Conversation, strict=False).decode


class AgentTraceReader(Reader):
    name = "agent traces"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._ids: Counter[str] = Counter()

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"requests", "block_size"} <= record.keys()

    def add(self, record: bytes, line: int) -> None:
        conversation = _decode(record)
        name = str(conversation.id)
        self._ids[name] += 1
        name += f"#{self._ids[name]}" if self._ids[name] > 1 else ""
        logs = self.builder.scenario.logs
        spread = START_SPREAD if logs.start_spread is None else logs.start_spread
        start_us = round(xxh3_64_intdigest(f"{logs.seed} {name}".encode()) / 2**64 * spread * 1000) * 1000
        scope = name if conversation.hash_id_scope == "local" else None
        first = Call(time=(start_us, False), line=line, session=name, route="main", scope=scope)
        self._add_entries(conversation.requests, first, conversation.block_size, "requests")

        self.builder.assume_well_placed(conversation.block_size)
        self.builder.assume(
            f"Conversations have no recorded start: each begins at a uniform draw from the first {spread} "
            f"(logs.start_spread), seeded by its id and logs.seed={logs.seed}."
        )
        if scope:
            self.builder.assume("Hashes are local to each conversation, so a prefix that they share is not seen.")

    def _add_entries(self, entries: list[_Entry], parent: Call, block_tokens: int, path: str) -> None:
        for index, entry in enumerate(entries):
            call = msgspec.structs.replace(parent, time=(parent.time[0] + round(entry.t * MICROS), False))
            if entry.requests is not None:
                call.session, call.route = f"{parent.session}/{entry.agent_id or index}", "subagent"
                self._add_entries(entry.requests, call, block_tokens, f"{path}[{index}].requests")
                continue
            if entry.prompt_tokens is None or entry.hash_ids is None:
                raise FieldError(f"{path}[{index}].{'in' if entry.prompt_tokens is None else 'hash_ids'}", "is missing")
            if not fits(entry.prompt_tokens, len(entry.hash_ids), block_tokens):
                raise misfit(entry.prompt_tokens, len(entry.hash_ids), block_tokens).under(f"{path}[{index}]")
            call.model, call.usage = entry.model, Usage(output_tokens=entry.out)
            call.ttft_s, call.answered_s = entry.ttft, entry.api_time
            self.builder.add_hashes(call, entry.hash_ids, block_tokens, entry.prompt_tokens)
