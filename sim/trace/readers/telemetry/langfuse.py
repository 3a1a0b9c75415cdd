"""Langfuse's observations: in a downloaded trace, a page of its API, or the rows of a batch or blob export."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.errors import FieldError
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Context, Reader, call_id
from sim.trace.readers.common.counters import Counters
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, is_chat_model, without_account
from sim.trace.readers.common.labels import as_name
from sim.trace.readers.common.nested import Document, Item, as_object, converted, faults_at, first_keys
from sim.trace.readers.telemetry.span_tree import SpanTree
from sim.trace.usage import Usage
from sim.units import Name, Tokens

# Each integration names its own kinds of usage. The first pattern that a name has says what it counts.
_KINDS = {
    "written_long": re.compile(r"(cache|ephemeral).*1h"),
    "written_short": re.compile(r"(cache|ephemeral).*5m"),
    "written": re.compile(r"cache_?(creation|write)"),
    "read": re.compile(r"cache_?(read|hit)|cached"),
    "reasoning": re.compile(r"reasoning|thoughts"),
    "input": re.compile(r"^(input|prompt)(_?tokens|_token_count)?$|^input_(priority|flex|audio)$"),
    "output": re.compile(r"^(output|completion|candidates)(_?tokens|_token_count)?$|^output_(priority|flex|audio)$"),
    "total": re.compile(r"^total(_?tokens|_token_count)?$"),
}
_SUMS = ("AGENT", "CHAIN")
_AS_THE_PROVIDER_COUNTS = re.compile(r"prompt_details|cached_content")


class _Observation(Struct):
    """With no underscores or capitals in its names, since the API and the exports spell them differently."""

    id: Name | None = None
    traceid: Name | None = None
    parentobservationid: Name | None = None
    type: Name | None = None
    name: Name | None = None
    promptname: Name | None = None
    sessionid: Name | None = None
    level: Name | None = None
    starttime: float | str | None = None
    completionstarttime: float | str | None = None
    endtime: float | str | None = None
    model: Name | None = None
    providedmodelname: Name | None = None
    modelparameters: Any = None
    usagedetails: Any = None
    usage: Any = None  # in earlier versions
    release: Any = None


class _Record(Struct, rename="camel"):
    """A trace or a page, if it is not an observation."""

    trace: "_Record | None" = None
    session_id: Name | None = None
    observations: list[Raw] | None = None
    data: list[Raw] | None = None


class LangfuseReader(Reader):
    name = "Langfuse exports"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tree = SpanTree(self.notes)

    @staticmethod
    def recognises(record: Fields) -> bool:
        holders = (key for key in ("observations", "data") if key in record)
        trace = msgspec.json.decode(record["trace"], type=Fields) if first_keys(record, "trace") else {}
        candidates = (set(record), first_keys(trace, "observations"), *(first_keys(record, key) for key in holders))
        return any(
            {"traceId", "startTime", "type"} <= keys or {"trace_id", "start_time", "type", "project_id"} <= keys
            for keys in candidates
        )

    def read(self, record: bytes, line: int) -> Iterable[Call]:
        logged = msgspec.json.decode(record, type=_Record)
        trace = logged.trace or logged
        lists = {"observations": logged.observations, "data": logged.data, "trace.observations": trace.observations}
        path = next((path for path, raws in lists.items() if raws), None)
        if path:
            items = Document(self.source.name, record, line).items(lists[path] or (), dict[str, Any], path)
        else:
            items = [Item(msgspec.json.decode(record, type=dict[str, Any]), line, "")]
        for item in items:
            with faults_at(self.source.name, item.line, item.path):
                fields = {key.replace("_", "").lower(): value for key, value in item.value.items() if value != ""}
                self._add(converted(fields, _Observation, ""), trace.session_id, item)
        return ()

    def finish(self) -> Iterator[Call]:
        return self._tree.calls()

    def _add(self, logged: _Observation, session: str | None, item: Item[Any]) -> None:
        model, kind, call = logged.model or logged.providedmodelname, (logged.type or "").upper(), None
        if kind == "EMBEDDING" or not is_chat_model(model or ""):
            self.notes.count(OTHER_ENDPOINTS, "call")
        elif kind == "GENERATION" or (model and as_object(logged.usagedetails)):
            call = self._call(logged, model and without_account(model), item.line)
            call.session = logged.sessionid or session
        parent = logged.parentobservationid and (logged.traceid, logged.parentobservationid)
        self._tree.add(
            (logged.traceid, logged.id or (item.line, item.path)), parent, call, logged.name or "", kind in _SUMS
        )

    def _call(self, logged: _Observation, model: str | None, line: int) -> Call:
        if logged.starttime is None:
            raise FieldError("startTime", "is missing")
        call = Call(
            time=self.time(logged.starttime, "startTime"),
            line=line,
            model=model,
            route=logged.promptname or logged.name,
            usage=_usage(logged, model),
            client_version=as_name(logged.release),
            id=call_id(logged.traceid, logged.id) if logged.id else 0,
        )
        call.failed = logged.level == "ERROR" and not call.usage.output_tokens
        if call.failed:  # Langfuse counts the prompt itself where the provider has not
            call.usage = Usage()
        call.ttft_s = self.seconds_until(logged.completionstarttime, "completionStartTime", call.time)
        call.answered_s = self.seconds_until(logged.endtime, "endTime", call.time)
        return call


def _usage(logged: _Observation, model: str | None) -> Usage:
    """Langfuse means each token to be of one kind, so that its input leaves out the cache and its output reasoning."""
    details = as_object(logged.usagedetails) or as_object(logged.usage)
    counts: dict[str, int] = {}
    for name, value in details.items():
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(name.lower())), None)
        if kind and value is not None:
            count, earlier = converted(value, Tokens, f"usageDetails.{name}"), counts.get(kind, 0)
            counts[kind] = earlier + count if name.endswith(("_priority", "_flex", "_audio")) else max(earlier, count)
    if not counts.get("input") and not counts.get("read"):
        return Usage()
    by_ttl = counts.pop("written_short", 0) + counts.get("written_long", 0)
    if by_ttl:
        counts["written"] = max(counts.get("written", 0), by_ttl)
    tier = as_name(as_object(logged.modelparameters).get("service_tier"))
    tier = next((tier for tier in ("priority", "flex") if f"input_{tier}" in details), tier)
    is_raw = any(map(_AS_THE_PROVIDER_COUNTS.search, details))
    return Counters(**counts).usage(
        "usageDetails",
        model,
        input_has_cache=is_raw,
        output_has_reasoning=any(name.startswith("completion_details") for name in details),
        service_tier=tier,
    )
