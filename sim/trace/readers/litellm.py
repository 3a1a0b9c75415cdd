"""LiteLLM's standard logging payloads, and rows of its spend log."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.errors import field_error
from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.usage import streamed_usage
from sim.units import MICROS, Name, Tokens

_CHAT_CALLS = ("completion", "messages", "responses", "generate_content", "pass_through")


class _Line(Struct):
    start: float | str = field(name="startTime")
    first_token: float | str | None = field(default=None, name="completionStartTime")
    end: float | str | None = field(default=None, name="endTime")
    call_type: str | None = None
    status: str | None = None
    cache_hit: Any = None
    model: Name | None = None
    model_group: Name | None = None
    model_id: Name | None = None
    session_id: Name | None = None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    metadata: dict[str, Any] | str | None = None
    messages: Raw = ABSENT
    model_parameters: Body | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class LiteLLMReader(Reader):
    name = "LiteLLM logs"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "startTime" in record and ("call_type" in record or "model_parameters" in record)

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        if str(logged.cache_hit).lower() == "true":
            self.notes.count("Left out {} that LiteLLM answered from its own response cache.")
            return
        if logged.call_type and not any(kind in logged.call_type for kind in _CHAT_CALLS):
            self.notes.count("Left out {} of other endpoints, such as embeddings.", "call")
            return
        metadata = _object(logged.metadata)
        failed = "failure" in (logged.status, metadata.get("status"))
        totals = {"prompt_tokens": logged.prompt_tokens or None, "completion_tokens": logged.completion_tokens}
        counters = {} if failed else _object(metadata.get("usage_object")) or totals
        alias = metadata.get("user_api_key_alias")
        call = Call(
            time=self.time(logged.start, "startTime"),
            line=line,
            model=logged.model,
            session=logged.session_id,
            route=logged.model_group or (alias if isinstance(alias, str) else None),
            scope=logged.model_id,  # deployments can be on different accounts
            usage=streamed_usage([{"usage": counters}], "metadata.usage_object"),
            failed=failed,
        )
        if logged.first_token is not None:
            first_us = self.time(logged.first_token, "completionStartTime").micros
            call.answered_s = max(first_us - call.time.micros, 0) / MICROS
            # Where no first token was seen, LiteLLM gives the end of the call.
            if logged.end is not None and self.time(logged.end, "endTime").micros - first_us > MICROS / 100:
                call.ttft_s = call.answered_s
        call.body = LoggedBody(_body(logged), "")
        yield call


def _body(logged: _Line) -> Body | None:
    """A spend log's own copy of the body is never used: it is cut, and the database reorders its keys."""
    messages = bytes(logged.messages)
    if not messages.startswith(b"[") or logged.model_parameters is None:
        return None
    try:
        logged.model_parameters.messages = msgspec.json.decode(messages, type=list[Raw])
    except msgspec.ValidationError as error:
        raise field_error(error, "messages") from None
    return logged.model_parameters if logged.model_parameters.messages else None


def _object(value: object) -> dict[str, Any]:
    """A database export holds nested objects as strings."""
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}
