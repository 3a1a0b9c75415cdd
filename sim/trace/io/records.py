"""Cuts a file into JSON records: one a line, in an array, or pretty-printed one after another."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from sim._core import json_extent
from sim.errors import FieldError, InputError, field_error
from sim.trace.io.sources import Opened

MAX_RECORD_BYTES = 128 << 20
MAX_DEPTH = 200
MAX_BAD_SHARE = 0.01

Fields = dict[str, Raw]  # a record, decoded one level deep
Decoded = TypeVar("Decoded")
# Takes some lines of a chunk from an offset, given the number of the first. Returns the offset reached and their count.
LineTaker = Callable[[bytes, int, int], tuple[int, int]]

_SPANS_LINES = re.compile(rb"\s*(\[\s*[{\]]|[\[{][ \t]*(\n|\Z))")
_decode_fields = msgspec.json.Decoder(Fields).decode
_CUT_SHORT = "it is cut short"
_BETWEEN = re.compile(rb"[\s,\[\]]*")
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
# Python writes these though JSON has none. NaN is a missing value; infinity is refused where it matters.
_NON_NUMBERS = {b"NaN": b"null", b"Infinity": b"1e999"}
_STRING_OR_NON_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|Infinity')


class Record(Struct, gc=False):
    line: int  # its first
    json: bytes  # empty for lines that a LineTaker took


class Records:
    """The records of one file, and the lines of it that were not JSON. Its methods raise InputError."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.skipped: list[int] = []
        self._take_lines: LineTaker = lambda chunk, start, line: (start, 0)
        self._count = 0
        self._ends_torn = False
        self._first_fault = ""

    def cut(self, opened: Opened) -> Iterator[Record]:
        chunks = opened.chunks(MAX_RECORD_BYTES)
        first = next(chunks, b"")
        chunks = chain([first], chunks)
        return self._values(chunks) if _SPANS_LINES.match(first) else self._lines(chunks)

    def offer_lines_to(self, take_lines: LineTaker) -> None:
        """From now on, before they are cut into records."""
        self._take_lines = take_lines

    def decoded(
        self,
        records: Iterable[Record],
        decode: Callable[[bytes, int], Iterable[Decoded]],
        taken: Callable[[], Iterable[Decoded]],
    ) -> Iterator[Decoded]:
        """What `decode` makes of each record, and what the LineTaker has made of those that it has `taken`."""
        for record in records:
            self._ends_torn = False
            if not record.json:
                yield from taken()
                continue
            self._count += 1
            try:
                try:
                    found = list(decode(record.json, record.line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    found = self._decode_mended(record, decode)
            except FieldError as error:
                raise error.at(self.name, record.line) from None
            yield from found
        self._check_skipped()

    def fields(self, record: Record) -> list[Fields]:
        """The objects on a line, for recognising its format; none if it is not JSON."""
        try:
            return [_decode_fields(record.json)]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return [_decode_fields(value) for value in self._mended(record.json, record.line) if value.startswith(b"{")]

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def _check_skipped(self) -> None:
        """A torn last line is what a log that is still being written looks like, so it does not count."""
        skipped = len(self.skipped)
        unexcused = skipped - 1 if self._ends_torn else skipped
        if unexcused > MAX_BAD_SHARE * self._count or skipped == self._count > 0:
            share = f"{skipped:,} of {self._count:,} lines are not, and at most 1% can be skipped"
            raise self.error(self.skipped[0], f"not valid JSON: {self._first_fault} ({share})")

    def _decode_mended(self, record: Record, decode: Callable[[bytes, int], Iterable[Decoded]]) -> list[Decoded]:
        values = self._mended(record.json, record.line)
        if not values:
            self.skipped.append(record.line)
            self._ends_torn = record.json.lstrip().startswith(b"{") and json_extent(record.json, 0)[0] < 0
            self._first_fault = self._first_fault or json_fault(record.json)
        try:
            return [found for value in values for found in decode(value, record.line)]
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

    def _lines(self, chunks: Iterator[bytes]) -> Iterator[Record]:
        line = 1
        for chunk in chunks:
            start = 0
            while start < len(chunk):
                start, taken = self._take_lines(chunk, start, line)
                if taken:
                    self._count += taken
                    yield Record(line, b"")
                    line += taken
                    continue
                text = chunk[start : chunk.find(b"\n", start) + 1 or None]
                if len(text) > MAX_RECORD_BYTES:
                    raise self.error(line, f"a line is at most {MAX_RECORD_BYTES >> 20} MiB")
                if len(text) > MAX_DEPTH:
                    self._end(text, 0, line)
                if not text.isspace():
                    yield Record(line, text)
                line += 1
                start += len(text)

    def _values(self, chunks: Iterator[bytes]) -> Iterator[Record]:
        data, start, line = b"", 0, 1
        while True:
            between = _BETWEEN.match(data, start)
            assert between
            line += between[0].count(b"\n")
            start = between.end()
            if data[start : start + 1] not in (b"{", b""):
                raise self.error(line, "expected a JSON object")
            end = self._end(data, start, line)
            if end > 0:
                yield Record(line, data[start:end])
                line += data.count(b"\n", start, end)
                start = end
            # Reading as much again as is held keeps a long record linear.
            elif more := _at_least(len(data) - start, chunks):
                data, start = data[start:] + more, 0
            else:
                break
        if rest := data[start:]:
            # An unclosed bracket further up would swallow every record after it.
            if json_fault(rest) != _CUT_SHORT:
                raise self.error(line, "this record is not valid JSON")
            yield Record(line, rest)


def _at_least(size: int, chunks: Iterator[bytes]) -> bytes:
    """Or all that is left."""
    taken = bytearray()
    for chunk in chunks:
        taken += chunk
        if len(taken) > size:
            break
    return bytes(taken)


def json_fault(record: bytes) -> str:
    """Empty if it has none."""
    try:
        msgspec.json.decode(record.decode().rstrip(), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return _CUT_SHORT if "truncated" in str(error) else str(error).removeprefix("JSON is malformed: ")
    except UnicodeDecodeError as error:
        return _CUT_SHORT if error.end == len(record) else f"not UTF-8 (byte {error.start})"
    return ""
