"""Claude Code transcripts. They hold usage and no prompts, a line per content block, and copies of each other."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct, field

from sim.errors import FieldError
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Fields, Reader
from sim.trace.usage import LoggedUsage, Name
from sim.units import MICROS

# A stream reports a few output tokens as it starts, and many transcripts never get the final count.
_MOST_IN_A_PLACEHOLDER = 30


class _Message(Struct, gc=False):
    id: str | None = None
    model: Name | None = None
    usage: LoggedUsage | None = None
    stop_reason: Any = None


class _Progress(Struct, rename="camel"):
    agent_id: Name | None = None
    message: "_Line | str | None" = None


class _Line(Struct, rename="camel"):
    type: str | None = None
    subtype: str | None = None
    timestamp: float | str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: Name | None = None
    request_id: str | None = None
    is_sidechain: bool | None = None
    agent_id: Name | None = None
    tool_use_id: Name | None = field(default=None, name="parentToolUseID")
    message: _Message | str | None = None
    data: _Progress | str | list[Any] | None = None


class _Event(Struct, gc=False):
    """Something that bears on when a call was sent, or on what it extends."""

    time_us: int
    kind: str  # user, compact_boundary or assistant
    session: str
    agent: str | None
    inline_uuid: str | None  # of a subagent's line that names no agent
    call: Call | None


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class ClaudeCodeReader(Reader):
    name = "Claude Code transcripts"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._calls: dict[object, Call] = {}
        self._events: list[_Event] = []
        self._parents: dict[str, str | None] = {}  # of this file's subagent lines
        self._continues: dict[str, str] = {}  # a resumed conversation, to the one whose history it copies

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "type" in record and bool(record.keys() & {"sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate"})

    def add(self, record: bytes, line: int) -> None:
        outer = entry = _decode(record)
        agent, path = outer.agent_id if outer.is_sidechain is not False else None, ""
        if isinstance(outer.data, _Progress) and isinstance(outer.data.message, _Line):
            entry, agent, path = (
                outer.data.message,
                outer.data.agent_id or outer.tool_use_id or "agent",
                "data.message.",
            )
        inline_uuid = outer.uuid or "" if outer.is_sidechain and not agent else None
        if inline_uuid is not None:
            self._parents[inline_uuid] = outer.parent_uuid

        kind = entry.subtype if entry.subtype == "compact_boundary" else entry.type
        message = entry.message if kind == "assistant" and isinstance(entry.message, _Message) else None
        if kind == "assistant" and not (message and message.usage and message.model != "<synthetic>"):
            return
        timestamp = outer.timestamp if entry.timestamp is None else entry.timestamp
        if timestamp is None and message:
            raise FieldError("timestamp", "is missing")
        if timestamp is not None and kind in ("user", "assistant", "compact_boundary"):
            time = self.time(timestamp, path + "timestamp")
            call = self._call(entry, message, Call(time=time, line=line), path) if message else None
            session = outer.session_id or self.builder.file
            self._events.append(_Event(time[0], kind, session, agent, inline_uuid, call))

    def _call(self, entry: _Line, message: _Message, new: Call, path: str) -> Call:
        """The call that a line belongs to. Its lines repeat the usage, the last with the best output count."""
        assert message.usage
        usage = message.usage.normalised(path + "message.usage")
        named = message.id or entry.request_id
        call = self._calls.setdefault((message.id, entry.request_id) if named else entry.uuid or id(new), new)
        if call is new:
            call.model, call.file, call.placeholder_output = message.model, self.builder.file, True
        if call is new or (usage.output_tokens or 0) > (call.usage.output_tokens or 0):
            call.usage = usage
        if message.stop_reason or (usage.output_tokens or 0) > _MOST_IN_A_PLACEHOLDER:
            call.placeholder_output = False
        return call

    def end_file(self) -> None:
        threads: defaultdict[tuple[str, str | None], list[_Event]] = defaultdict(list)
        for event in sorted(self._events, key=lambda event: event.time_us):
            agent = event.agent if event.inline_uuid is None else self._first_line(event.inline_uuid) or "agent"
            threads[event.session, agent].append(event)
        for (session, agent), events in threads.items():
            self._follow(f"{session}/{agent}" if agent else session, "subagent" if agent else "main", events)
        self._events, self._parents = [], {}

    def finish(self) -> None:
        for call in self._calls.values():
            call.session = self._original(str(call.session))
            self.builder.add_usage_only(call)

    def _follow(self, session: str, route: str, events: list[_Event]) -> None:
        """A line is stamped when its block ends, so the user line before a call is nearer to its start."""
        sent_us, compacted, seen = None, False, set()
        for event in events:
            if event.call is None:
                sent_us = event.time_us
                compacted |= event.kind == "compact_boundary"
            elif id(event.call) not in seen:
                call = event.call
                seen.add(id(call))
                if call.session is None:
                    sent_us = event.time_us if sent_us is None else sent_us
                    call.time, call.session, call.route = (sent_us, call.time[1]), session, route
                    call.answered_s, call.restarts = (event.time_us - sent_us) / MICROS, compacted
                    call.answered_s = call.answered_s or None
                elif (original := self._original(str(call.session))) != self._original(session):
                    self._continues[self._original(session)] = original
                sent_us, compacted = None, False

    def _original(self, session: str) -> str:
        while session in self._continues:
            session = self._continues[session]
        return session

    def _first_line(self, uuid: str) -> str:
        """The root of an inline subagent's chain of lines, which tells parallel ones apart."""
        chain = {uuid: None}
        while (parent := self._parents[uuid]) in self._parents and parent not in chain:
            uuid = str(parent)
            chain[uuid] = None
        for line in chain:
            self._parents[line] = uuid if line != uuid else None
        return uuid
