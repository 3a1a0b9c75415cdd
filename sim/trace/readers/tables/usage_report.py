"""Totals from Anthropic's Admin API and OpenAI's Usage API: pages of buckets, each with a result for every group."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from sim.errors import FieldError
from sim.trace.io.records import Fields
from sim.trace.readers.base import Yielded
from sim.trace.readers.tables.exports import flattened
from sim.trace.readers.tables.usage_table import UsageTableReader

_Row = dict[str, Any]
_KEYS = [re.compile(rb'"%b"\s*:' % key) for key in (b"(uncached_input_tokens|num_model_requests)", b"\\w*input_tokens")]


class _Page(Struct):
    data: list[_Row] | None = None  # None if the record is itself a bucket
    has_more: bool | None = None


class UsageReportReader(UsageTableReader):
    name = "the usage reports of Anthropic's and OpenAI's admin APIs"

    @staticmethod
    def recognises(record: Fields) -> bool:
        is_bucket = "starting_at" in record or "start_time" in record
        rows = record.get("results" if is_bucket else "data")
        return rows is not None and all(key.search(memoryview(rows)) for key in _KEYS)

    def read(self, record: bytes, line: int) -> Iterable[Yielded]:
        page, rows = msgspec.json.decode(record, type=_Page), []
        for bucket in [msgspec.json.decode(record, type=_Row)] if page.data is None else page.data:
            results = bucket.pop("results", None) or [{}]  # one with no usage still shows how far the report goes
            if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
                raise FieldError("results", "expected a list of objects")
            rows += [flattened(bucket | result) | {"has_more": page.has_more} for result in results]
        return self.hold(rows, line)
