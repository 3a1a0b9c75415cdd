"""The request log: a call a line, with the body as it was sent and, optionally, the response."""

from typing import Any

import msgspec
from msgspec import Struct

from sim.errors import FieldError
from sim.trace.bodies import BodyEncoder
from sim.trace.bodies.body import Body
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Reader
from sim.trace.usage import LoggedUsage, Name, Seconds, Usage


class _Response(Struct, gc=False):
    model: Name | None = None
    usage: LoggedUsage | None = None
    error: Any = None


class _Line(Struct, gc=False):
    timestamp: float | str
    request: Body
    response: _Response | None = None
    session: Name | int | None = None
    route: Name | int | None = None
    scope: Name | int | None = None
    ttft_s: Seconds | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode
_NO_RESPONSE = _Response()


class RequestLogReader(Reader):
    name = "request logs"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._bodies = BodyEncoder()

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return isinstance(record.get("request"), dict) or {"timestamp", "request"} <= record.keys()

    def add(self, record: bytes, line: int) -> None:
        logged = _decode(record)
        body, response = logged.request, logged.response or _NO_RESPONSE
        usage = response.usage.normalised("response.usage") if response.usage else Usage()
        call = Call(
            time=self.time(logged.timestamp, "timestamp"),
            line=line,
            model=body.model or response.model,
            session=logged.session,
            route=logged.route,
            scope=logged.scope,
            usage=body.billed(usage),
            ttft_s=logged.ttft_s,
            failed=bool(response.error) and not usage.prompt_tokens,
        )
        try:
            prompt = self._bodies.encode(body, self.builder.catalog.model(call.model))
        except FieldError as error:
            raise error.under("request") from None
        self.builder.add(call, prompt)
