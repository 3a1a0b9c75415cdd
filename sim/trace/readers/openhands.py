"""OpenHands' completion logs: a file for each call, with what was handed to LiteLLM and what came back."""

import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.io.times import Time
from sim.trace.readers.base import Reader
from sim.trace.readers.common.labels import as_name
from sim.trace.readers.common.nested import as_object, has_turns
from sim.trace.readers.common.responses import take_response
from sim.units import MICROS, Seconds

_FILE_NAME = re.compile(r"(.+?)-\d{10}\.\d+[\w-]*\.json")  # the model, with __ for /, and the time


class _Log(Struct):
    timestamp: float | str  # of the end
    latency_sec: Seconds | None = None
    kwargs: Body = field(default_factory=Body)
    messages: list[Raw] | None = None
    instructions: Raw = ABSENT
    input: list[Raw] | str | None = None
    tools: Raw = ABSENT
    # With either of these, the tools were described in the messages instead of being sent.
    raw_messages: Raw = ABSENT
    fncall_messages: Raw = ABSENT
    response: dict[str, Any] | str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Log, strict=False).decode


class OpenHandsReader(Reader):
    name = "OpenHands completion logs"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return {"kwargs", "timestamp"} <= record.keys() and bool(record.keys() & {"messages", "input"})

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = _decode(record)
        ended, body, response = self.time(logged.timestamp, "timestamp"), _body(logged), as_object(logged.response)
        named = _FILE_NAME.match(os.path.basename(self.source.path))
        asked = body.model or (named[1].replace("__", "/") if named else None)
        call = Call(
            time=Time(ended.micros - round((logged.latency_sec or 0) * MICROS), ended.dated),
            line=line,
            body=LoggedBody(body if has_turns(body) else None, ""),
            model=asked and asked.removeprefix("litellm_proxy/"),
            session=as_name(as_object(body.metadata).get("session_id")),
            answered_s=logged.latency_sec,
        )
        usage = as_object(response.get("usage"))
        take_response(call, [response | {"usage": usage}], "response.usage", bool(logged.error))
        call.served_model = call.served_model and call.served_model.removeprefix("litellm_proxy/")
        self.identify_by_response(call)
        yield call


def _body(logged: _Log) -> Body:
    body = logged.kwargs
    body.messages, body.input, body.instructions = logged.messages, logged.input, logged.instructions
    if body.tools is ABSENT and logged.raw_messages is ABSENT and logged.fncall_messages is ABSENT:
        body.tools = logged.tools
    return body
