"""Cuts a text stream into JSON records: one a line, in an array, or pretty-printed one after another."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import msgspec

from sim._core import json_extent
from sim.errors import FieldError, InputError, field_error

MAX_RECORD_BYTES = 128 << 20
MAX_DEPTH = 200
MAX_BAD_SHARE = 0.01

Record = tuple[int, bytes]  # its first line, and its JSON

_SPANS_LINES = re.compile(r"\s*(\[\s*(\{|\]|$)|\{\s*$)")
_BETWEEN = re.compile(rb"[\s,\[\]]*")
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)


class Records:
    """The records of one file, and the lines of it that were not JSON."""

    def __init__(self, name: str, text: TextIO) -> None:
        self.name = name
        self.skipped: list[int] = []
        self._text = text
        self._torn = False

    def __iter__(self) -> Iterator[Record]:
        line = 1
        while (head := self._text.readline(4096)).isspace():
            line += head.endswith("\n")
        return self._values(head, line) if _SPANS_LINES.match(head) else self._lines(head, line)

    def feed(self, records: Iterable[Record], add: Callable[[bytes, int], None]) -> None:
        """Pass each record to `add`, which decodes it before it changes anything. Raises InputError."""
        count = line = 0
        for line, record in records:
            count += 1
            try:
                try:
                    add(record, line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    self._add_mended(record, line, add)
            except FieldError as error:
                raise self.error(line, str(error)) from None
        torn = self._torn and self.skipped[-1] == line
        if len(self.skipped) - torn > MAX_BAD_SHARE * count or len(self.skipped) == count > 0:
            share = f"{len(self.skipped):,} of {count:,} lines are not, and at most 1% can be skipped"
            raise self.error(self.skipped[0], f"not valid JSON in UTF-8 or UTF-16 ({share})")

    def objects(self, record: Record) -> list[Any]:
        """A record decoded, for recognising its format; nothing if it is not JSON."""
        try:
            return [msgspec.json.decode(value) for value in self._mended(record[1], record[0])]
        except msgspec.ValidationError as error:
            raise self.error(record[0], str(field_error(error))) from None

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def _add_mended(self, record: bytes, line: int, add: Callable[[bytes, int], None]) -> None:
        values = self._mended(record, line)
        if not values:
            self.skipped.append(line)
            self._torn = record.lstrip().startswith(b"{")
        for value in values:
            try:
                add(value, line)
            except msgspec.ValidationError as error:
                raise field_error(error) from None

    def _mended(self, record: bytes, line: int) -> list[bytes]:
        """The values on a line, which can be several, or none if it is not JSON."""
        # JavaScript cuts strings between the halves of a character. That is JSON, but not Unicode.
        record = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], record).rstrip(b", \t\r\n")
        values, start = [], 0
        while start < len(record):
            end = self._end(record, start, line)
            value = record[start : end if end > 0 else None].lstrip(b", \t")
            try:
                msgspec.json.decode(value.decode(), type=msgspec.Raw)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return []
            values.append(value)
            start = end if end > 0 else len(record)
        return values

    def _end(self, data: bytes, start: int, line: int) -> int:
        end, depth = json_extent(data, start)
        if depth > MAX_DEPTH:
            raise self.error(line, f"JSON is nested more than {MAX_DEPTH} deep")
        if (end if end > 0 else len(data)) - start > MAX_RECORD_BYTES:
            raise self.error(line, f"a record is at most {MAX_RECORD_BYTES >> 20} MiB")
        return end

    def _lines(self, head: str, line: int) -> Iterator[Record]:
        readline = self._text.readline
        text = head if head.endswith("\n") else head + readline(MAX_RECORD_BYTES)
        while text:
            if not text.isspace():
                record = text.encode(errors="surrogateescape")
                if len(record) > MAX_RECORD_BYTES:
                    raise self.error(line, f"a line is at most {MAX_RECORD_BYTES >> 20} MiB")
                if len(record) > MAX_DEPTH:
                    self._end(record, 0, line)
                yield line, record
            line += 1
            text = readline(MAX_RECORD_BYTES + 1)

    def _values(self, head: str, line: int) -> Iterator[Record]:
        data, start = head.encode(errors="surrogateescape"), 0
        while True:
            between = _BETWEEN.match(data, start)
            assert between
            line += between[0].count(b"\n")
            start = between.end()
            if data[start : start + 1] not in (b"{", b""):
                raise self.error(line, "expected a JSON object")
            end = self._end(data, start, line)
            if end > 0:
                yield line, data[start:end]
                line += data.count(b"\n", start, end)
                start = end
            # Reading as much again as is held keeps a long record linear.
            elif more := self._text.read(max(1 << 20, len(data) - start)):
                data, start = data[start:] + more.encode(errors="surrogateescape"), 0
            else:
                break
        if rest := data[start:]:
            # An unclosed bracket further up would swallow every record after it.
            if not _only_cut_short(rest):
                raise self.error(line, "this record is not valid JSON")
            yield line, rest


def _only_cut_short(record: bytes) -> bool:
    try:
        msgspec.json.decode(record.rstrip(), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False
