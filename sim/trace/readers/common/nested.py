"""JSON inside JSON: the items of one large document, and values that were logged as strings."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from sim._core import json_extent
from sim.errors import FieldError, field_error
from sim.prompt.bodies.body import Body
from sim.trace.io.records import MAX_DEPTH, MAX_RECORD_BYTES, Fields
from sim.trace.io.sources import Source, open_source

Value = TypeVar("Value")


class Item(NamedTuple, Generic[Value]):
    value: Value
    line: int
    path: str  # in its record


class Document:
    """A record that holds many calls. Its items get the lines that they are on, and must be taken in order."""

    def __init__(self, file: str, record: bytes, line: int) -> None:
        self._file, self._record = file, record
        self._offset, self._line = 0, line

    def items(self, raws: Iterable[Raw], kind: type[Value], path: str) -> list[Item[Value]]:
        """All are decoded before any is used, since a record that proves to need mending is read again."""
        items = []
        for index, raw in enumerate(raws):
            text = bytes(raw)
            start = max(self._record.find(text, self._offset), self._offset)
            line = self._line + self._record.count(b"\n", self._offset, start)
            self._offset, self._line = start + len(text), line + text.count(b"\n")
            try:
                items.append(Item(msgspec.json.decode(text, type=kind, strict=False), line, f"{path}[{index}]"))
            except msgspec.ValidationError as error:
                raise field_error(error, f"{path}[{index}]").at(self._file, line) from None
        return items


@contextmanager
def faults_at(file: str, line: int, path: str = "") -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise error.under(path).at(file, line) from None


def converted(value: object, kind: type[Value], field: str) -> Value:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise field_error(error, field) from None


def first_keys(record: Fields, key: str) -> set[str]:
    """Of the object under `key`, or of the first in a list there. It is for recognising a format."""
    text = bytes(record.get(key, b"")).lstrip(b"[ \t\r\n")
    try:
        return set(msgspec.json.decode(text[: json_extent(text, 0)[0]], type=Fields))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return set()


def parsed(text: str | bytes, kind: Any = Any, field: str = "") -> Any:
    """JSON that was logged as a string, or None if it was cut short. Raises FieldError if it is not of `kind`."""
    data = text.encode() if isinstance(text, str) else text
    try:
        return None if json_extent(data, 0)[1] > MAX_DEPTH else msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise field_error(error, field) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def as_object(value: object) -> dict[str, Any]:
    """Empty if it is not one. A database's export holds objects as strings."""
    if isinstance(value, str):
        value = parsed(value)
    return value if isinstance(value, dict) else {}


def as_body(logged: Body | str | None, field: str) -> Body | None:
    """None if it was left out or cut short. Raises FieldError."""
    body: Body | None = parsed(logged, Body | None, field) if isinstance(logged, str) else logged
    return body


def has_turns(body: Body | None) -> bool:
    return body is not None and any(turns is not None for turns in (body.messages, body.input, body.contents))


def in_file(path: Path, kind: Any) -> Any:
    """The JSON of a file that a log refers to, or None if it is missing or torn. Raises InputError."""
    if not os.path.isfile(path):
        return None
    with open_source(Source(str(path), str(path), 0, 0)) as opened:
        text = opened.text().read(MAX_RECORD_BYTES + 1)
    with faults_at(str(path), 1):
        if len(text) > MAX_RECORD_BYTES:
            raise FieldError("", f"a record is at most {MAX_RECORD_BYTES >> 20} MiB")
        return parsed(text.encode(errors="surrogateescape"), kind)
