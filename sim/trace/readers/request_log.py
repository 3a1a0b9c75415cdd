"""The request log: a call a line, with the body as it was sent and, optionally, the response."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from sim.errors import field_error
from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.usage import NO_USAGE, LoggedUsage
from sim.units import Name, Seconds


class _Response(Struct, gc=False):
    model: Name | None = None
    model_version: Name | None = field(default=None, name="modelVersion")
    usage: LoggedUsage | None = None
    usage_metadata: LoggedUsage | None = field(default=None, name="usageMetadata")
    service_tier: Name | None = None
    error: Any = None


class _Line(Struct, gc=False):
    timestamp: float | str
    request: Body | str | None
    response: _Response | None = None
    model: Name | None = None
    session: Name | int | None = None
    route: Name | int | None = None
    scope: Name | int | None = None
    ttft_s: Seconds | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode
_NO_RESPONSE = _Response()


class RequestLogReader(Reader):
    name = "request logs"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "request" in record and ("timestamp" in record or bytes(record["request"]).startswith(b"{"))

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        body = _parsed(logged.request) if isinstance(logged.request, str) else logged.request
        response = logged.response or _NO_RESPONSE
        counters = response.usage or response.usage_metadata
        usage = counters.normalised("response.usage", response.service_tier) if counters else NO_USAGE
        asked = (body.model or body.model_id) if body else None
        call = Call(
            time=self.time(logged.timestamp, "timestamp"),
            line=line,
            model=asked or logged.model or response.model or response.model_version,
            session=logged.session,
            route=logged.route,
            scope=logged.scope,
            usage=usage,
            ttft_s=logged.ttft_s,
            failed=bool(response.error) and not usage.prompt_tokens,
        )
        call.body = LoggedBody(body, "request")
        yield call


def _parsed(text: str) -> Body | None:
    """A body that was logged as a string, or None if the logger cut it short."""
    try:
        return msgspec.json.decode(text, type=Body, strict=False)
    except msgspec.ValidationError as error:
        raise field_error(error, "request") from None
    except (msgspec.DecodeError, RecursionError):
        return None
