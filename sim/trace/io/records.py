"""Cuts a file into JSON records: one a line, in an array, pretty-printed one after another, or table rows."""

import re
from collections.abc import Callable, Iterable, Iterator

import msgspec

from sim._core import json_extent
from sim.errors import FieldError, InputError, field_error
from sim.trace.io.sources import Opened
from sim.trace.io.tables import csv_header, csv_rows, parquet_rows
from sim.trace.readers.base import Fields, Reader

MAX_RECORD_BYTES = 128 << 20
MAX_DEPTH = 200
MAX_BAD_SHARE = 0.01

Record = tuple[int, bytes]  # its first line, and its JSON

_SPANS_LINES = re.compile(r"\s*(\[\s*(\{|\]|$)|\{\s*$)")
_decode_fields = msgspec.json.Decoder(Fields).decode
_TITLE_CHARACTERS = 8192  # that may come before a table's header
_CUT_SHORT = "it is cut short"
_BETWEEN = re.compile(rb"[\s,\[\]]*")
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
# Python writes these though JSON has none. NaN is a missing value; infinity is refused where it matters.
_NON_NUMBERS = {b"NaN": b"null", b"Infinity": b"1e999"}
_STRING_OR_NON_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|Infinity')


class Records:
    """The records of one file, and the lines of it that were not JSON."""

    def __init__(self, name: str, opened: Opened, on_read: Callable[[], None]) -> None:
        self.name = name
        self.skipped: list[int] = []
        self._plain, self._text = opened.plain, opened.text
        self._on_read = on_read
        self._reader: Reader | None = None
        self._count = 0
        self._torn = False
        self._first_fault = ""

    def __iter__(self) -> Iterator[Record]:
        if self._plain.peek()[:4] == b"PAR1":
            return parquet_rows(self.name, self._plain)
        line, head = 1, ""  # the head is what has been read from `line` on
        while text := self._text.readline(4096):
            if not head and text.isspace():
                line += text.endswith("\n")
                continue
            if not head and _SPANS_LINES.match(text):
                return self._values(text, line)
            if header := csv_header(text):
                return csv_rows(self.name, self._text, header, line + head.count("\n"))
            head += text
            if text.lstrip().startswith("{") or len(head) > _TITLE_CHARACTERS:
                break
        return self._lines(head, line)

    def feed(self, records: Iterable[Record], reader: Reader) -> None:
        """Pass this file's records to a reader. Raises InputError."""
        self._reader, add, line = reader, reader.add, 0
        for line, record in records:
            self._count += 1
            try:
                try:
                    add(record, line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    self._add_mended(record, line, add)
            except FieldError as error:
                raise self.error(line, str(error)) from None
        count, torn = self._count, self._torn and self.skipped[-1] == line
        if len(self.skipped) - torn > MAX_BAD_SHARE * count or len(self.skipped) == count > 0:
            share = f"{len(self.skipped):,} of {count:,} lines are not, and at most 1% can be skipped"
            raise self.error(self.skipped[0], f"not valid JSON: {self._first_fault} ({share})")

    def fields(self, record: Record) -> list[Fields]:
        """The objects on a line, for recognising its format; none if it is not JSON."""
        line, data = record
        try:
            return [_decode_fields(data)]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return [_decode_fields(value) for value in self._mended(data, line) if value.startswith(b"{")]

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def _add_mended(self, record: bytes, line: int, add: Callable[[bytes, int], None]) -> None:
        values = self._mended(record, line)
        if not values:
            self.skipped.append(line)
            self._torn = record.lstrip().startswith(b"{") and json_extent(record, 0)[0] < 0
            self._first_fault = self._first_fault or _fault(record)
        for value in values:
            try:
                add(value, line)
            except msgspec.ValidationError as error:
                raise field_error(error) from None

    def _mended(self, record: bytes, line: int) -> list[bytes]:
        """The values on a line, which can be several, or none if it is not JSON."""
        # JavaScript cuts strings between the halves of a character. That is JSON, but not Unicode.
        record = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], record).rstrip(b", \t\r\n")
        if b"NaN" in record or b"Infinity" in record:
            record = _STRING_OR_NON_NUMBER.sub(lambda found: _NON_NUMBERS.get(found[0], found[0]), record)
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

    def _read(self, size: int) -> str:
        self._on_read()
        return self._text.read(size)

    def _lines(self, head: str, line: int) -> Iterator[Record]:
        text = head
        while data := (text + self._text.readline(MAX_RECORD_BYTES + 1)).encode(errors="surrogateescape"):
            start = 0
            while start < len(data):
                if self._reader:
                    start, taken = self._reader.add_plain(data, start, line)
                    line += taken
                    self._count += taken
                    self._torn &= not taken
                record = data[start : data.find(b"\n", start) + 1 or None]
                if len(record) > MAX_RECORD_BYTES:
                    raise self.error(line, f"a line is at most {MAX_RECORD_BYTES >> 20} MiB")
                if len(record) > MAX_DEPTH:
                    self._end(record, 0, line)
                if record and not record.isspace():
                    yield line, record
                line += bool(record)
                start += len(record)
            text = self._read(1 << 16)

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
            elif more := self._read(max(1 << 20, len(data) - start)):
                data, start = data[start:] + more.encode(errors="surrogateescape"), 0
            else:
                break
        if rest := data[start:]:
            # An unclosed bracket further up would swallow every record after it.
            if _fault(rest) != _CUT_SHORT:
                raise self.error(line, "this record is not valid JSON")
            yield line, rest


def _fault(record: bytes) -> str:
    try:
        msgspec.json.decode(record.decode().rstrip(), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return _CUT_SHORT if "truncated" in str(error) else str(error).removeprefix("JSON is malformed: ")
    except UnicodeDecodeError as error:
        return _CUT_SHORT if error.end == len(record) else f"not UTF-8 (byte {error.start})"
    return ""
