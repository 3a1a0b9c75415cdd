"""Claude Code's own events and spans. A call can have four: its counters, its span and its two bodies."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field, structs

from sim.errors import FieldError
from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.times import Time
from sim.trace.readers.base import Reader, call_id
from sim.trace.readers.claude_code import id_of_request
from sim.trace.readers.common.counters import Counters
from sim.trace.readers.common.exchanges import without_account
from sim.trace.readers.common.labels import as_name, stand_in
from sim.trace.readers.common.nested import converted, faults_at, has_turns, parsed
from sim.trace.readers.common.responses import events_in, take_response
from sim.trace.readers.telemetry.claude_code_bodies import body_file, thread_of
from sim.trace.readers.telemetry.signals import Signal
from sim.trace.usage import Usage
from sim.units import MICROS, Name, Seconds, Tokens

_EVENTS = ("api_request", "api_error", "llm_request", "api_request_body", "api_response_body", "compaction")
_SENT_WITHIN_US = MICROS  # of a body's event and the start of its call


class _Event(Struct, gc=False):
    timestamp: float | str | None = field(default=None, name="event.timestamp")  # of the end of a call
    session: Name | None = field(default=None, name="session.id")
    organization: Name | None = field(default=None, name="organization.id")
    provider: Name | None = field(default=None, name="anthropic.provider")
    version: Name | None = field(default=None, name="app.version")
    agent_id: Name | None = None
    query_source: Name | None = None
    query_source_safe: Name | None = None
    model: Name | None = None
    request_id: Name | None = None
    request_body_id: Name | None = None
    duration_ms: Seconds | None = None
    ttft_ms: Seconds | None = None
    speed: Name | None = None
    success: bool = True
    input_tokens: Tokens | None = None  # neither read nor written
    cache_read_tokens: Tokens | None = None
    cache_creation_tokens: Tokens | None = None
    cache_creation_1h_tokens: Tokens | None = None
    cache_ttl: Any = None
    output_tokens: Tokens | None = None
    body: str | None = None
    body_ref: str | None = None

    def thread(self) -> tuple[str | None, ...]:
        return self.session, self.query_source or self.query_source_safe, self.model


def event_of(signal: Signal) -> str | None:
    """Its name, if it is one of Claude Code's that bears on a call."""
    name = as_name(signal.attributes.get("event.name")) or signal.name
    service = as_name(signal.resource.get("service.name")) or ""
    is_its_own = (
        "claude_code." in name + signal.name or service.startswith("claude-code") or "session.id" in signal.attributes
    )
    name = name.removeprefix("claude_code.")
    return name if is_its_own and name in _EVENTS else None


class ClaudeCodeEvents:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._calls: list[tuple[Call, _Event]] = []
        self._spans: list[tuple[Call, _Event]] = []
        self._starts: dict[tuple[bool, int], Time] = {}
        self._responses: dict[str, _Event] = {}  # by request_id
        self._requests: dict[str, _Event] = {}  # by request_body_id
        self._unnamed_requests: defaultdict[tuple[object, ...], list[tuple[int, _Event]]] = defaultdict(list)
        self._compactions: list[tuple[Time, str | None]] = []

    def add(self, name: str, signal: Signal) -> None:
        event = converted(signal.resource | signal.attributes, _Event, "attributes")
        stamp = signal.start if signal.is_span else event.timestamp or signal.start
        if stamp is None:
            raise FieldError("event.timestamp", "is missing")
        time = self._reader.precise_time(stamp, "event.timestamp")
        if name == "compaction":
            self._compactions += [(time, event.session)] if event.success else []
        elif name == "api_response_body":
            self._responses[event.request_id or ""] = event
        elif name == "api_request_body" and event.request_body_id:
            self._requests[event.request_body_id] = event
        elif name == "api_request_body":
            self._unnamed_requests[*event.thread(), time.micros // _SENT_WITHIN_US].append((time.micros, event))
        else:
            if not signal.is_span:
                time = Time(time.micros - round((event.duration_ms or 0) * 1000), time.dated)
            call = self._call(event, time, signal, failed=name == "api_error" or not event.success)
            # A mock server can give every call one id.
            if self._starts.setdefault((signal.is_span, call.id), time) != time and call.id:
                call.id = call_id(call.id, time.micros)
            (self._spans if signal.is_span else self._calls).append((call, event))

    def calls(self) -> Iterator[Call]:
        """Bodies are opened one at a time."""
        # A session's spans repeat its events, which say more.
        with_events = {event.session for _, event in self._calls}
        self._calls += [(call, event) for call, event in self._spans if event.session not in with_events]
        compactions, compacted = sorted(self._compactions, key=lambda pair: pair[0], reverse=True), set()
        for call, event in sorted(self._calls, key=lambda pair: pair[0].time):
            while compactions and compactions[-1][0] <= call.time:
                compacted.add(compactions.pop()[1])
            if call.session in compacted and not call.failed:
                call.restarts = True
                compacted.remove(event.session)
            with faults_at(self._reader.source.name, call.line):
                call = self._with_bodies(structs.replace(call), event)
            if call.usage.written and call.usage.written_long is None and not (call.body and call.body.body):
                self._reader.notes.count("Claude Code's events give no TTL for the writes of {}: 5m is assumed.")
            yield call

    def _call(self, event: _Event, time: Time, signal: Signal, failed: bool) -> Call:
        reader = self._reader
        call = Call(
            time=time,
            line=signal.line,
            model=reader.on_platform(event.provider, event.model and without_account(event.model)),
            scope=event.organization and stand_in("organization", event.organization),
            usage=_usage(event),
            ttft_s=event.ttft_ms and event.ttft_ms / 1000,
            answered_s=event.duration_ms and event.duration_ms / 1000,
            client_version=event.version or as_name(signal.resource.get("service.version")),
        )
        call.failed = failed and not call.usage.prompt_tokens
        call.session, call.route = thread_of(event.session or reader.file_session, event.thread()[1], event.agent_id)
        call.id = id_of_request(event.request_id)
        if not call.id and not signal.is_span:
            call.id = reader.numbered_id(event.session, signal.attributes.get("event.sequence"), time, call.usage)
        return call

    def _with_bodies(self, call: Call, event: _Event) -> Call:
        response = self._responses.get(event.request_id) if event.request_id else None
        if response and not call.failed:
            counted = call.usage
            take_response(call, events_in(self._body(response, Any)), "body.usage")
            call.usage = call.usage if call.usage.prompt_tokens else counted
        request = self._requests.get(response.request_body_id or "") if response else None
        if request := request or self._request_at(call.time.micros, event):
            body = self._body(request, Body)
            # It is hashed after the file has been read, so only this can say where a fault is.
            call.body = LoggedBody(
                body if has_turns(body) else None, f"{self._reader.source.name}, line {call.line}: body"
            )
        return call

    def _request_at(self, start_us: int, event: _Event) -> _Event | None:
        """Before bodies had ids, only the time ties one to its call. Of two at once, neither can be trusted."""
        slot = start_us // _SENT_WITHIN_US
        near = [
            request
            for step in (-1, 0, 1)
            for time_us, request in self._unnamed_requests.get((*event.thread(), slot + step), [])[:3]
            if abs(time_us - start_us) <= _SENT_WITHIN_US // 2
        ]
        return near[0] if len(near) == 1 else None

    def _body(self, event: _Event, kind: Any) -> Any:
        return parsed(event.body, kind, "body") if event.body else body_file(self._reader.source, event.body_ref, kind)


def _usage(event: _Event) -> Usage:
    written, long = event.cache_creation_tokens, event.cache_creation_1h_tokens
    if long is None and event.cache_ttl in ("5m", "1h"):
        long = written if event.cache_ttl == "1h" else 0
    counters = Counters(
        input=event.input_tokens,
        read=event.cache_read_tokens,
        written=written,
        written_long=long,
        output=event.output_tokens,
    )
    usage = counters.usage("attributes", event.model, input_has_cache=False)
    return structs.replace(usage, speed="fast") if event.speed == "fast" else usage
