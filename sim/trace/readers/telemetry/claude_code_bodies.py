"""The folder that Claude Code fills under OTEL_LOG_RAW_API_BODIES=file:DIR. Its index.jsonl has a line a call."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.io.sources import Source
from sim.trace.readers.base import Reader
from sim.trace.readers.claude_code import id_of_request, platform_in
from sim.trace.readers.common.nested import has_turns, in_file
from sim.trace.readers.common.responses import events_in, take_response
from sim.units import Name

_BODY_FILE = re.compile(r"[\w-]{1,200}\.(request|response)\.json")


class _Line(Struct):
    timestamp: float | str | None = None  # of the response
    session_id: Name | None = None
    query_source: Name | None = None
    model: Name | None = None
    request_id: Name | None = None
    request_file: Name | None = None
    response_file: Name | None = None


class ClaudeCodeBodiesReader(Reader):
    name = "Claude Code's body files"

    @staticmethod
    def recognises(record: Fields) -> bool:
        keys = record.keys()
        is_request = {"model", "messages"} <= keys and b"session" in bytes(record.get("metadata", b""))
        is_response = {"id", "model", "role", "usage", "stop_reason"} <= keys
        is_dated = any("time" in key.lower() or "date" in key.lower() or "created" in key for key in keys)
        return {"request_file", "response_file", "query_source"} <= keys or (
            (is_request or is_response) and not is_dated
        )

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        logged = msgspec.json.decode(record, type=_Line, strict=False)
        if logged.timestamp is None:
            if not os.path.isfile(Path(self.source.path).with_name("index.jsonl")):
                self.notes.count(
                    "Passed over {} of a body with no time. Claude Code's are read through the index.jsonl or the "
                    "OpenTelemetry events that name them.",
                    "record",
                )
            return
        call = Call(time=self.time(logged.timestamp, "timestamp"), line=line, id=id_of_request(logged.request_id))
        call.session, call.route = thread_of(logged.session_id or self.file_session, logged.query_source)
        take_response(call, events_in(body_file(self.source, logged.response_file, Any)), "response_file.usage")
        body = body_file(self.source, logged.request_file, Body)
        call.body = LoggedBody(body if has_turns(body) else None, "request_file")
        call.model = self.on_platform(platform_in(call.response_id), logged.model)
        yield call


def thread_of(session: str, query_source: str | None, agent: str | None = None) -> tuple[str, str]:
    """The session and the route, named as a transcript's are."""
    source = query_source or "repl_main_thread"
    if agent or source.startswith("agent"):
        return f"{session}/{agent or source}", "subagent"
    if source.startswith(("repl_main_thread", "sdk")):
        return session, "main"
    return f"{session}/{source}", source


def body_file(log: Source, reference: str | None, kind: Any) -> Any:
    """It is looked for only beside the log or one folder down, so that a log cannot have any other file read."""
    *folders, name = re.split(r"[/\\]", reference or "")
    if not _BODY_FILE.fullmatch(name):
        return None
    beside = Path(log.path).parent
    below = [beside / folder for folder in folders[-1:] if folder.strip(".") and ":" not in folder]
    found = (in_file(folder / name, kind) for folder in (beside, *below))
    return next((body for body in found if body is not None), None)
