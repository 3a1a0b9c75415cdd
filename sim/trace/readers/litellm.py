"""LiteLLM's standard logging payloads, and rows of its spend log."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.errors import field_error
from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call, Label, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Context, Reader, call_id
from sim.trace.readers.common.conversations import name_conversations
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, without_account
from sim.trace.readers.common.labels import as_name, host_label, stand_in, version_in
from sim.trace.readers.common.nested import as_object
from sim.trace.readers.common.responses import is_failure, take_response
from sim.units import Name, Tokens

_CHAT_CALLS = ("completion", "messages", "responses", "generate_content", "pass_through")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MOST_HELD = 100_000  # calls that wait for a second one of their session


class _Line(Struct):
    start: float | str = field(name="startTime")
    first_token: float | str | None = field(default=None, name="completionStartTime")
    end: float | str | None = field(default=None, name="endTime")
    id: Name | int | None = None
    request_id: Name | int | None = None
    call_type: str | None = None
    status: str | int | None = None
    error_str: Any = None
    cache_hit: Any = None
    model: Name | None = None
    model_group: Name | None = None
    model_id: Name | None = None
    custom_llm_provider: Name | None = None
    api_base: Name | None = None
    user_agent: Any = None
    session_id: Name | None = None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    metadata: dict[str, Any] | str | None = None
    messages: Raw = ABSENT
    response: Any = None
    model_parameters: Body | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class LiteLLMReader(Reader):
    name = "LiteLLM logs"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._alone: dict[Label, Call] = {}  # by session
        self._sessions: set[Label] = set()  # that have had two calls

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "startTime" in record and ("call_type" in record or "model_parameters" in record)

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        if str(logged.cache_hit).lower() == "true":
            self.notes.count("Left out {} that LiteLLM answered from its own response cache.")
            return
        if logged.call_type and not any(kind in logged.call_type for kind in _CHAT_CALLS):
            self.notes.count(OTHER_ENDPOINTS, "call")
            return
        call = self._call(logged, line)
        is_spend_log = logged.model_parameters is None
        if is_spend_log and call.session not in self._sessions and _UUID.fullmatch(str(call.session)):
            yield from self._once_its_session_is_known(call)
        else:
            yield call

    def finish(self) -> Iterator[Call]:
        calls, self._alone = list(self._alone.values()), {}
        for call in calls:
            self.notes.count("LiteLLM's session_id is not used for {} that shared it with no other: it is a trace id.")
            call.session = None
        name_conversations(calls, self.notes)
        return iter(calls)

    def _call(self, logged: _Line, line: int) -> Call:
        metadata, response = as_object(logged.metadata), as_object(logged.response)
        call = Call(
            time=self.time(logged.start, "startTime"),
            line=line,
            body=LoggedBody(_body(logged), ""),
            model=self.on_platform(logged.custom_llm_provider, logged.model and without_account(logged.model)),
            session=logged.session_id,
            route=logged.model_group or _key_label(metadata),
            scope=logged.model_id,  # deployments can be on different accounts
            upstream=_deployment(logged),
            client_version=version_in(logged.user_agent or metadata.get("user_agent")),
        )
        failed = is_failure(logged.status) or is_failure(metadata.get("status")) or bool(logged.error_str)
        totals = {"prompt_tokens": logged.prompt_tokens or None, "completion_tokens": logged.completion_tokens}
        counters = as_object(metadata.get("usage_object")) or as_object(response.get("usage")) or totals
        # The counters of a failure are LiteLLM's own count of a prompt that was not billed.
        response = response | {"usage": {} if failed else counters}
        take_response(call, [response], "metadata.usage_object", failed)
        if call.served_model == logged.model_group:  # the proxy answers with the name that it was asked for
            call.served_model = None
        if logged.request_id:  # the primary key of a spend log
            call.id = call_id(logged.request_id, call.time.micros)
        elif logged.id:
            call.id = self.numbered_id(logged.id, call.time.micros)
        call.answered_s = self.seconds_until(logged.first_token, "completionStartTime", call.time)
        ended_s = self.seconds_until(logged.end, "endTime", call.time)
        # Where no first token was seen, LiteLLM gives the end of the call.
        if call.answered_s is not None and ended_s is not None and ended_s - call.answered_s > 0.01:
            call.ttft_s = call.answered_s
        return call

    def _once_its_session_is_known(self, call: Call) -> Iterator[Call]:
        """Unless its client names a session, a row has a trace id in its place, which only its own retries share."""
        if call.failed:
            call.session = None
            yield call
        elif first := self._alone.pop(call.session, None):
            self._sessions.add(call.session)
            yield from (first, call)
        else:
            self._alone[call.session] = call
            if len(self._alone) > _MOST_HELD:
                yield from self.finish()


def _key_label(metadata: dict[str, Any]) -> Label:
    """A key's alias, unless it is named after the person who holds it."""
    alias = as_name(metadata.get("user_api_key_alias"))
    holders = (as_name(metadata.get(f"user_api_key_{key}")) for key in ("user_id", "user_email"))
    if alias and any(holder and holder.partition("@")[0].lower() in alias.lower() for holder in holders):
        return stand_in("key", alias)
    return alias


def _deployment(logged: _Line) -> str | None:
    host = host_label(logged.api_base) if logged.api_base else logged.custom_llm_provider
    deployment = logged.model_id and f"deployment {logged.model_id[:36]}"
    return ", ".join(filter(None, [host, deployment])) or None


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
