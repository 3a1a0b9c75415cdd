"""HTTP archives, as browsers, mitmproxy and Polly save them: one document, with every exchange of a recording."""

import base64
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.trace.calls import Call
from sim.trace.io.records import MAX_RECORD_BYTES, Fields
from sim.trace.readers.base import Reader
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, endpoint_of, take_request
from sim.trace.readers.common.nested import Document, Item, as_body, faults_at, first_keys, parsed
from sim.trace.readers.common.responses import events_in, is_failure, take_response


class _Header(Struct, gc=False):
    name: str = ""
    value: Any = None


class _Content(Struct):
    text: str | None = None
    encoding: str | None = None


class _Request(Struct, rename="camel"):
    url: str
    method: str = "POST"
    headers: list[_Header] = []
    post_data: _Content | None = None


class _Response(Struct):
    status: int | None = None  # 0 if none came
    content: _Content | None = None


class _Entry(Struct, rename="camel"):
    started_date_time: str
    request: _Request
    response: _Response = field(default_factory=_Response)
    time: float | None = None  # milliseconds, to the end of the response


class _Log(Struct):
    entries: list[Raw]


class _Archive(Struct):
    log: _Log


class HarReader(Reader):
    name = "HAR files"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "entries" in first_keys(record, "log")

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        entries = msgspec.json.decode(record, type=_Archive).log.entries
        for item in Document(self.source.name, record, line).items(entries, _Entry, "log.entries"):
            with faults_at(self.source.name, item.line, item.path):
                call = self._call(item)
            if call:
                yield call
            else:
                self.notes.count(OTHER_ENDPOINTS, "call")

    def _call(self, item: Item[_Entry]) -> Call | None:
        entry, request, response = item.value, item.value.request, item.value.response
        endpoint = endpoint_of(request.url) if request.method.upper() == "POST" else None
        if not endpoint:
            return None
        call = Call(time=self.time(entry.started_date_time, "startedDateTime"), line=item.line)
        failed = response.status == 0 or is_failure(response.status)
        take_response(call, events_in(_received(response.content)), "response.content.text.usage", failed)
        sent = _received(request.post_data)
        # A browser's archive has every site's traffic, and other sites have /messages too.
        if not endpoint.model and call.usage.prompt_tokens is None and b'"model"' not in sent:
            return None
        body = as_body(sent.decode(errors="replace"), "request.postData.text")
        headers = {header.name: header.value for header in request.headers}
        take_request(call, endpoint, headers, body, f"{item.path}.request.postData.text")
        call.model = self.on_platform(endpoint.platform, call.model)
        if entry.time is not None and 0 < entry.time < 1e9:
            call.answered_s = entry.time / 1000
        self.identify_by_response(call)
        return call


def _received(content: _Content | None) -> bytes:
    """Empty if it was not saved, or cannot be decoded."""
    if not content or not content.text:
        return b""
    if content.encoding != "base64":
        return content.text.encode()
    try:
        if not content.text.startswith("["):
            return base64.b64decode(content.text)
        # Polly keeps a list of the chunks as they came, which is to say compressed.
        chunks = b"".join(map(base64.b64decode, parsed(content.text, list[str]) or ()))
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(chunks, MAX_RECORD_BYTES)
    except (ValueError, zlib.error):
        return b""
