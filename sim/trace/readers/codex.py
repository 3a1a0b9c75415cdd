"""Codex CLI rollouts. They hold usage after each response, and not the bodies that were sent."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from sim.errors import FieldError, field_error
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.io.times import Time
from sim.trace.readers.base import Context, Reader
from sim.trace.usage import LoggedUsage
from sim.units import MICROS, Name

_ASSUMED_MODEL = "gpt-5-codex"


class _Info(Struct):
    last_token_usage: LoggedUsage | None = None
    total_token_usage: dict[str, Any] | None = None


class _Payload(Struct):
    type: Any = None
    id: Any = None
    role: Any = None
    model: Name | None = None
    info: Any = None


class _Line(Struct):
    type: str
    timestamp: float | str | None = None
    payload: _Payload | None = None


class _Event(Struct, gc=False):
    time: Time
    line: int
    kind: str
    model: str | None = None
    info: _Info | None = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class CodexReader(Reader):
    name = "Codex rollouts"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._events: list[_Event] = []
        self._session: str | None = None
        self._seen: set[bytes] = set()

    @staticmethod
    def recognises(record: Fields) -> bool:
        kinds = (b'"session_meta"', b'"turn_context"', b'"event_msg"', b'"response_item"')
        return "payload" in record and bytes(record.get("type", b"")) in kinds

    def read(self, record: bytes, line: int) -> Iterable[Call]:
        logged = _decode(record)
        payload = logged.payload or _Payload()
        kind, info = _kind(logged.type, payload), None
        if logged.type == "session_meta" and payload.id:
            self._session = self._session or str(payload.id)[:200]
        if kind == "usage":
            try:
                info = msgspec.convert(payload.info, _Info, strict=False)
            except msgspec.ValidationError as error:
                raise field_error(error, "payload.info") from None
            if info.last_token_usage:
                info.last_token_usage.normalised("payload.info.last_token_usage")
            if logged.timestamp is None:
                raise FieldError("timestamp", "is missing")
        if kind and logged.timestamp is not None:
            self._events.append(_Event(self.time(logged.timestamp, "timestamp"), line, kind, payload.model, info))
        return ()

    def finish(self) -> Iterator[Call]:
        events = sorted(self._events, key=lambda event: event.time)
        model = next((event.model for event in events if event.kind == "model" and event.model), None)
        sent: Time | None = None
        answered: Time | None = None
        compacted = False
        for event in events:
            if event.kind == "model":
                model = event.model or model
            elif event.kind == "compacted":
                compacted = True
            elif event.kind == "input" and answered is None:
                sent = event.time
            elif event.kind == "output":
                answered = answered or event.time
            elif event.info and event.info.last_token_usage and self._is_new(event.info):
                call = Call(time=sent or answered or event.time, line=event.line, model=model, restarts=compacted)
                call.answered_s = ((answered or event.time).micros - call.time.micros) / MICROS
                if event.info.total_token_usage is not None:  # a fork copies its parent's events
                    call.id = xxh3_64_intdigest(msgspec.json.encode(event.info))
                yield from self._completed(call, event.info.last_token_usage)
                # Tool output can be logged before the usage of the call that asked for it.
                sent, answered, compacted = event.time if answered else None, None, False

    def _is_new(self, info: _Info) -> bool:
        """Codex repeats an event when only its rate limits change."""
        key = msgspec.json.encode(info)
        new = info.total_token_usage is None or key not in self._seen
        self._seen.add(key)
        return new

    def _completed(self, call: Call, usage: LoggedUsage) -> Iterator[Call]:
        call.usage, call.session = usage.normalised("payload.info"), self._session or self.source.name
        if not call.usage.prompt_tokens:  # an estimate after compaction, not a call
            return
        if call.model is None:
            call.model = _ASSUMED_MODEL
            if not self.scenario.model:
                self.notes.count(f"No model on {{}} from Codex: {_ASSUMED_MODEL} is assumed (choose with --model).")
        yield call


def _kind(line_type: str, payload: _Payload) -> str | None:
    if line_type == "event_msg":
        if payload.type == "token_count" and payload.info:
            return "usage"
        return "input" if payload.type == "user_message" else None
    if line_type == "response_item":
        return "input" if payload.role in ("user", "developer") or str(payload.type).endswith("_output") else "output"
    return {"turn_context": "model", "compacted": "compacted"}.get(line_type)
