"""Captures by claude-trace and similar proxies: a request and its response a line, in order of completion."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.errors import field_error
from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.usage import server_sent_events, streamed_usage
from sim.units import MICROS

_MODEL_CALL = re.compile(r"/(messages|chat/completions|responses)/?(\?|$)")
_SESSION = re.compile(r'(?:_session_|"session_id": ?")([\w-]{1,100})')


class _Request(Struct):
    timestamp: float | str
    url: str = "/messages"
    headers: dict[str, Any] | None = None
    body: Raw = ABSENT


class _Response(Struct):
    timestamp: float | str | None = None
    status_code: int = 200
    body: Any = None
    body_raw: str | None = None


class _Line(Struct):
    request: _Request
    response: _Response | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class ClaudeTraceReader(Reader):
    name = "claude-trace captures"

    @staticmethod
    def recognises(record: Fields) -> bool:
        request = bytes(record.get("request", b""))
        return (
            request.startswith(b"{")
            and {"timestamp", "url"} <= msgspec.json.decode(request, type=dict[str, Raw]).keys()
        )

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        request, response = logged.request, logged.response or _Response()
        if not _MODEL_CALL.search(request.url):
            self.notes.count("Left out {} of other endpoints, such as token counting.", "call")
            return
        try:
            body = msgspec.json.decode(request.body, type=Body | str | None, strict=False)
        except msgspec.ValidationError as error:
            raise field_error(error, "request.body") from None
        body = body if isinstance(body, Body) else None
        events = [response.body, *server_sent_events(response.body_raw or "")]
        call = Call(time=self.time(request.timestamp, "request.timestamp"), line=line)
        call.usage = streamed_usage(events, "response.usage")
        errors = any(isinstance(event, dict) and event.get("error") for event in events)
        call.failed = (response.status_code >= 400 or errors) and not call.usage.prompt_tokens
        if response.timestamp is not None:
            # Headers or the whole body, by version. Either way the response had begun.
            answered = self.time(response.timestamp, "response.timestamp")
            call.answered_s = max(answered.micros - call.time.micros, 0) / MICROS
        if body:
            call.model = body.model
            user = body.metadata.get("user_id") if isinstance(body.metadata, dict) else None
            if session := _SESSION.search(str(user)):
                call.session = session[1]
            headers = {name.lower(): value for name, value in (request.headers or {}).items()}
            body.anthropic_beta = body.anthropic_beta or str(headers.get("anthropic-beta") or "") or None
        call.body = LoggedBody(body, "request.body")
        yield call
