"""Helicone's requests, as its query API returns them or its export tool saves them."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader, call_id
from sim.trace.readers.common.counters import Counters
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, Endpoint, endpoint_of, is_chat_model, take_request
from sim.trace.readers.common.labels import as_name, platform_of
from sim.trace.readers.common.nested import Document, Item, as_body, as_object, faults_at, first_keys, parsed
from sim.trace.readers.common.responses import events_in, is_failure, take_response
from sim.units import Name, Tokens

_CANCELLED, _PENDING = -3, -2  # its other statuses below zero are failures


class _Row(Struct):
    request_created_at: float | str
    request_id: Name | None = None
    response_status: int | None = None
    request_model: Name | None = None
    response_model: Name | None = None
    model: Name | None = None
    provider: Name | None = None
    target_url: str | None = None
    request_path: str | None = None
    request_body: Raw = ABSENT
    response_body: Any = None
    request_properties: Any = None
    properties: Any = None
    cache_reference_id: str | None = None
    delay_ms: float | None = None
    time_to_first_token: float | None = None
    prompt_tokens: Tokens | None = None
    prompt_cache_read_tokens: Tokens | None = None
    prompt_cache_write_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    reasoning_tokens: Tokens | None = None
    total_tokens: float | None = None


class _Page(Struct):
    data: list[Raw] | None = None


class HeliconeReader(Reader):
    name = "Helicone exports"

    @staticmethod
    def recognises(record: Fields) -> bool:
        keys = record.keys() if "request_created_at" in record else first_keys(record, "data")
        return "request_created_at" in keys and bool(keys & {"request_body", "response_status", "prompt_tokens"})

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        page = msgspec.json.decode(record, type=_Page).data
        if page is None:
            items = [Item(msgspec.json.decode(record, type=_Row, strict=False), line, "")]
        else:
            items = Document(self.source.name, record, line).items(page, _Row, "data")
        for item in items:
            row = item.value
            if (row.cache_reference_id or "").strip("0-"):
                self.notes.count("Left out {} that Helicone answered from its own response cache.")
            elif not is_chat_model(row.request_model or row.model or ""):
                self.notes.count(OTHER_ENDPOINTS, "call")
            else:
                with faults_at(self.source.name, item.line, item.path):
                    call = self._call(row, item.line, f"{item.path}.request_body".lstrip("."))
                yield call

    def _call(self, row: _Row, line: int, body_field: str) -> Call:
        call = Call(time=self.time(row.request_created_at, "request_created_at"), line=line)
        status = row.response_status or 200
        failed = is_failure(status) or (status < 0 and status not in (_CANCELLED, _PENDING))
        take_response(call, [] if failed else events_in(row.response_body), "response_body.usage", failed)
        endpoint = endpoint_of(row.target_url or row.request_path or "") or Endpoint(None, None, None)
        take_request(call, endpoint, {}, _body(row), body_field)
        platform = platform_of(row.provider) or endpoint.platform
        call.model = self.on_platform(platform, call.model or row.request_model or row.model)
        call.served_model = call.served_model or row.response_model
        call.upstream = call.upstream or (row.provider and row.provider.lower())
        # Its own columns come second: they do not split writes by TTL, and their meaning has changed.
        if call.usage.prompt_tokens is None and not call.failed and (row.prompt_tokens or row.prompt_cache_read_tokens):
            call.usage = _counters(row).usage(
                "prompt_tokens", call.model, input_has_cache=False, output_has_reasoning=False
            )
        properties = {key.lower(): value for key, value in as_object(row.request_properties or row.properties).items()}
        call.session = as_name(properties.get("helicone-session-id")) or call.session
        call.route = as_name(properties.get("helicone-session-name"))
        call.ttft_s, call.answered_s = _seconds(row.time_to_first_token), _seconds(row.delay_ms)
        call.id = call_id(row.request_id, call.time.micros) if row.request_id else 0
        return call


def _body(row: _Row) -> Body | None:
    """Helicone takes images out of a body, and gives each copy a name of its own."""
    text = bytes(row.request_body)
    if b"<helicone-asset-id" in text:
        return None
    return as_body(parsed(text, Body | str | None, "request_body"), "request_body")


def _counters(row: _Row) -> Counters:
    return Counters(
        input=row.prompt_tokens,
        read=row.prompt_cache_read_tokens,
        written=row.prompt_cache_write_tokens,
        output=row.completion_tokens,
        reasoning=row.reasoning_tokens,
        total=row.total_tokens,
    )


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds and 0 < milliseconds < 1e9 else None
