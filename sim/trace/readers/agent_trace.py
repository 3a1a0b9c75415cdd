"""Agent traces from kv-cache-tester: a JSON object per conversation, as block hashes."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from sim.errors import FieldError
from sim.prompt.blocks import PackedPrompt
from sim.trace.calls import Call, Conversation
from sim.trace.io.records import Fields
from sim.trace.io.times import Time
from sim.trace.readers.base import Reader
from sim.trace.readers.mooncake import fits, misfit
from sim.trace.usage import Usage
from sim.units import MICROS, Name, Seconds, Tokens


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

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"requests", "block_size"} <= record.keys()

    def read(self, record: bytes, line: int) -> Iterator[Conversation]:
        conversation, logs = _decode(record), self.scenario.logs
        start = Call(time=Time(0, False), file=self.source.number, line=line, session="", route="main")
        calls = list(_calls(conversation.requests, start, conversation.block_size, "requests"))
        is_local = conversation.hash_id_scope == "local"
        self.assume_well_placed(conversation.block_size)
        self.notes.assume(
            f"Conversations have no recorded start: each begins at a uniform draw from the first {logs.start_spread} "
            f"(logs.start_spread), seeded by its id and logs.seed={logs.seed}."
        )
        if is_local:
            self.notes.assume("Hashes are local to each conversation, so a prefix that they share is not seen.")
        if calls:
            yield Conversation(str(conversation.id), calls, has_own_cache=is_local)


def _calls(entries: list[_Entry], parent: Call, block_tokens: int, path: str) -> Iterator[Call]:
    for index, entry in enumerate(entries):
        call = msgspec.structs.replace(parent, time=Time(parent.time.micros + round(entry.t * MICROS), False))
        if entry.requests is not None:
            call.session, call.route = f"{parent.session}/{entry.agent_id or index}", "subagent"
            yield from _calls(entry.requests, call, block_tokens, f"{path}[{index}].requests")
            continue
        if entry.prompt_tokens is None or entry.hash_ids is None:
            raise FieldError(f"{path}[{index}].{'in' if entry.prompt_tokens is None else 'hash_ids'}", "is missing")
        if not fits(entry.prompt_tokens, len(entry.hash_ids), block_tokens):
            raise misfit(entry.prompt_tokens, len(entry.hash_ids), block_tokens).under(f"{path}[{index}]")
        call.model, call.usage = entry.model, Usage(output_tokens=entry.out)
        call.ttft_s, call.answered_s = entry.ttft, entry.api_time
        call.prompt = PackedPrompt.of_hashes(entry.hash_ids, block_tokens, entry.prompt_tokens)
        yield call
