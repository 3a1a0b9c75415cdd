"""OpenTelemetry's spans and log records in one form, from OTLP's JSON or from the console exporters'."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.trace.readers.common.nested import Document

Attributes = dict[str, Any]


class Signal(Struct, kw_only=True):
    line: int
    path: str  # in its record
    is_span: bool
    name: str
    trace: str | None
    span: str | None  # for a log record, the one that it was made in
    parent: str | None = None
    start: int | float | str | None
    end: int | float | str | None = None
    failed: bool = False
    attributes: Attributes
    resource: Attributes
    library: str = ""  # that recorded it


class _Attribute(Struct, gc=False):
    key: str
    value: dict[str, Any] | None = None


class _Described(Struct):
    """A resource or a scope."""

    name: str = ""
    attributes: list[_Attribute] | None = None


class _Status(Struct):
    code: int | str | None = None
    status_code: int | str | None = None

    def is_error(self) -> bool:
        return (self.code or self.status_code) in (2, "STATUS_CODE_ERROR", "ERROR")


class _Otlp(Struct, rename="camel"):
    name: str = ""
    event_name: str = ""
    body: Any = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | float | str | None = None
    end_time_unix_nano: int | float | str | None = None
    time_unix_nano: int | float | str | None = None
    observed_time_unix_nano: int | float | str | None = None
    status: _Status | None = None
    attributes: list[_Attribute] | None = None


class _Scope(Struct, rename="camel"):
    scope: _Described = field(default_factory=_Described)
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None


class _Resource(Struct, rename="camel"):
    resource: _Described = field(default_factory=_Described)
    scope_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None


class _Context(Struct):
    trace_id: str | None = None
    span_id: str | None = None


class _Record(Struct):
    """A batch in OTLP, or one span or log record as Python's SDK prints it."""

    resource_spans: list[_Resource] | None = field(default=None, name="resourceSpans")
    resource_logs: list[_Resource] | None = field(default=None, name="resourceLogs")
    name: str = ""
    event_name: str | None = None
    context: _Context | None = None
    trace_id: str | None = None
    span_id: str | None = None
    parent_id: str | None = None
    start_time: int | float | str | None = None
    end_time: int | float | str | None = None
    timestamp: int | float | str | None = None
    observed_timestamp: int | float | str | None = None
    status: _Status | None = None
    attributes: Attributes | None = None
    resource: Any = None


def signals_in(file: str, record: bytes, line: int) -> list[Signal]:
    logged = msgspec.json.decode(record, type=_Record)
    if logged.attributes is not None or logged.context:
        return [_printed(logged, line)]
    return [
        *_exported(Document(file, record, line), logged.resource_spans or [], is_span=True),
        *_exported(Document(file, record, line), logged.resource_logs or [], is_span=False),
    ]


def _printed(logged: _Record, line: int) -> Signal:
    context = logged.context or _Context(logged.trace_id, logged.span_id)
    resource = logged.resource.get("attributes") if isinstance(logged.resource, dict) else None
    return Signal(
        line=line,
        path="",
        is_span=logged.context is not None,
        name=logged.name or logged.event_name or "",
        trace=_hex(context.trace_id),
        span=_hex(context.span_id),
        parent=_hex(logged.parent_id),
        start=logged.start_time or logged.timestamp or logged.observed_timestamp,
        end=logged.end_time,
        failed=logged.status is not None and logged.status.is_error(),
        attributes=logged.attributes or {},
        resource=resource if isinstance(resource, dict) else {},
    )


def _exported(document: Document, resources: list[_Resource], is_span: bool) -> Iterator[Signal]:
    path = "resourceSpans[{}].scopeSpans[{}].spans" if is_span else "resourceLogs[{}].scopeLogs[{}].logRecords"
    for r, resource in enumerate(resources):
        described = _values(resource.resource.attributes)
        for s, scope in enumerate(resource.scope_spans or resource.scope_logs or ()):
            for found, line, where in document.items(scope.spans or scope.log_records or (), _Otlp, path.format(r, s)):
                body = found.body.get("stringValue") if isinstance(found.body, dict) else None
                times = (found.start_time_unix_nano, found.time_unix_nano, found.observed_time_unix_nano)
                yield Signal(
                    line=line,
                    path=where,
                    is_span=is_span,
                    name=found.name or found.event_name or (body if isinstance(body, str) else ""),
                    trace=_hex(found.trace_id),
                    span=_hex(found.span_id),
                    parent=_hex(found.parent_span_id),
                    start=next((time for time in times if time not in (None, 0, "0")), None),
                    end=found.end_time_unix_nano,
                    failed=found.status is not None and found.status.is_error(),
                    attributes=_values(found.attributes),
                    resource=described,
                    library=scope.scope.name,
                )


def _values(attributes: list[_Attribute] | None) -> Attributes:
    """Each is wrapped in an object whose one key is its type."""
    return {each.key: next(iter(each.value.values())) for each in attributes or () if each.value}


def _hex(id: str | None) -> str | None:
    """None for an id of zeros, which stands for none."""
    digits = (id or "").removeprefix("0x")
    return digits if digits.strip("0") else None
