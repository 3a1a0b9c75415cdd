"""Captures by claude-trace and similar proxies: a request and its response a line, in order of completion."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.errors import field_error
from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, endpoint_of, take_request
from sim.trace.readers.common.nested import as_body, first_keys
from sim.trace.readers.common.responses import events_in, is_failure, take_response


class _Request(Struct):
    timestamp: float | str
    url: str = "/messages"
    headers: dict[str, Any] | None = None
    body: Raw = ABSENT


class _Response(Struct):
    timestamp: float | str | None = None
    status_code: int | None = None
    status: Any = None
    body: Any = None
    body_raw: str | None = None


class _Line(Struct):
    request: _Request
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class ClaudeTraceReader(Reader):
    name = "claude-trace captures"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"timestamp", "url"} <= first_keys(record, "request")

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        request, response = logged.request, logged.response or _Response()
        endpoint = endpoint_of(request.url)
        if not endpoint:
            self.notes.count(OTHER_ENDPOINTS, "call")
            return
        try:
            body = as_body(msgspec.json.decode(request.body, type=Body | str | None, strict=False), "request.body")
        except msgspec.ValidationError as error:
            raise field_error(error, "request.body") from None
        call = Call(time=self.time(request.timestamp, "request.timestamp"), line=line)
        failed = bool(logged.error) or is_failure(response.status_code or response.status)
        take_response(call, events_in(response.body) + events_in(response.body_raw), "response.usage", failed)
        take_request(call, endpoint, request.headers or {}, body, "request.body")
        call.model = self.on_platform(endpoint.platform, call.model)
        # Headers or the whole body, by version. Either way the response had begun.
        call.answered_s = self.seconds_until(response.timestamp, "response.timestamp", call.time)
        self.identify_by_response(call)
        yield call
