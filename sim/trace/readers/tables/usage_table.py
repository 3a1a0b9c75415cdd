"""A plain table of calls, for any log that has no reader of its own: time, model, session and token counters.

Tables are the largest logs, so they are read a column at a time, and each distinct cell is parsed once.
"""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from sim.columns import UNKNOWN, Int64s, group_rows
from sim.errors import FieldError, shown
from sim.trace.calls import CallBatch, Calls, Names
from sim.trace.io.cells import as_count, as_seconds, plain_counts
from sim.trace.io.records import Fields
from sim.trace.io.tables import BATCH_ROWS, Rows
from sim.trace.readers.base import Context, Reader
from sim.trace.usage import OVER_THE_PROMPT, OVER_THE_WRITES, speed_of
from sim.units import MICROS

_SPELLINGS = {
    "time": "time timestamp start_time created_at datetime date",
    "model": "model model_id model_name",
    "session": "session session_id conversation conversation_id",
    "route": "route",
    "scope": "scope workspace workspace_id",
    "ttft_s": "ttft_s",
    "service_tier": "service_tier",
    "speed": "speed",
    "inference_geo": "inference_geo",
    "input_tokens": "input_tokens input uncached_input_tokens",
    "prompt_tokens": "prompt_tokens",
    "cache_read_input_tokens": "cache_read_input_tokens cache_read_tokens cache_read",
    "cached_input_tokens": "cached_input_tokens cached_tokens",
    "cache_creation_input_tokens": (
        "cache_creation_input_tokens cache_creation_tokens cache_write_input_tokens cache_write_tokens cache_write"
    ),
    "short_writes": "ephemeral_5m_input_tokens cache_creation_5m_input_tokens cache_write_5m_tokens",
    "long_writes": "ephemeral_1h_input_tokens cache_creation_1h_input_tokens cache_write_1h_tokens",
    "output_tokens": "output_tokens output completion_tokens",
}
_COLUMNS = {name.replace("_", ""): column for column, names in _SPELLINGS.items() for name in names.split()}
_BLANK = {"", "null", "none", "nan", "na", "n/a", "-"}
_MOST_REMEMBERED_CELLS = 1 << 17


@functools.lru_cache(4096)
def column_of(header: str) -> str | None:
    """Letter case, spaces and a dotted path before the name do not count."""
    return _COLUMNS.get(re.sub(r"[\W_]", "", header.rpartition(".")[2].lower()))


def is_header(names: Iterable[str]) -> bool:
    columns = set(map(column_of, names))
    return "time" in columns and bool(columns & {"input_tokens", "prompt_tokens"})


class UsageTableReader(Reader):
    name = "usage tables (CSV or Parquet, with time and input_tokens columns)"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._counts = _Parsed(lambda cell: as_count(cell, ""))
        self._objects: list[dict[str, Any]] = []
        self._lines: list[int] = []

    @staticmethod
    def recognises(record: Fields) -> bool:
        return is_header(record)

    def read(self, record: bytes, line: int) -> Iterable[CallBatch]:
        """A row that is a JSON object waits for others."""
        self._objects.append(msgspec.json.decode(record, type=dict[str, Any]))
        self._lines.append(line)
        return self.finish() if len(self._lines) >= BATCH_ROWS else ()

    def finish(self) -> Iterator[CallBatch]:
        objects, lines = self._objects, self._lines
        self._objects, self._lines = [], []
        if objects:
            headers = list(dict.fromkeys(header for row in objects for header in row))
            self._note_unused(headers)
            used = list(filter(column_of, headers))
            yield self.read_rows(Rows.of_values(used, [[row.get(header) for row in objects] for header in used], lines))

    def read_rows(self, rows: Rows) -> CallBatch:
        """Raises InputError for the first row that is wrong."""
        self._note_unused(rows.names)
        try:
            return self._batch(rows)
        except FieldError as error:
            if len(rows.lines) == 1:
                raise error.at(self.source.name, rows.lines[0]) from None
            for half in rows.halves():
                self.read_rows(half)
            raise

    def _note_unused(self, headers: Iterable[str]) -> None:
        self.notes.unused_fields.update(header[:100] for header in headers if header and not column_of(header))

    def _batch(self, rows: Rows) -> CallBatch:
        table, names = _Table(rows), Names()
        times = self._times(table)
        prompt, read, written, written_long = _counters(lambda column: table.counts(column, self._counts))
        labels = _Parsed(lambda cell: names[str(cell)[:2048]])
        keywords = _Parsed(lambda cell: names[str(cell)[:2048].lower()])
        model = table.parsed("model", labels)
        tier, speed = table.parsed("service_tier", keywords), table.parsed("speed", keywords)
        firsts, pair = group_rows(speed, tier)
        words = [*names.texts, None]  # UNKNOWN indexes the last
        speeds = [names[speed_of(words[speed[row]], words[tier[row]])] for row in firsts]
        calls = Calls.filled(
            len(rows.lines),
            time_us=times,
            dated=bool(self._is_dated),
            file=self.source.number,
            line=rows.lines,
            model=model,
            logged_model=model,
            session=table.parsed("session", labels),
            route=table.parsed("route", labels),
            scope=table.parsed("scope", labels),
            region=table.parsed("inference_geo", keywords),
            speed=np.array(speeds)[pair],
            batch=tier == names["batch"],
            output_tokens=table.counts("output_tokens", self._counts),
            recorded_prompt=prompt,
            recorded_read=read,
            recorded_written=written,
            recorded_written_long=written_long,
            recorded_ttft_us=table.parsed("ttft_s", _Parsed(lambda cell: round(as_seconds(str(cell), "") * MICROS))),
            inferred=True,
        )
        return CallBatch(calls, names.texts)

    def _times(self, table: "_Table") -> list[int]:
        if "time" not in table.cells:
            raise FieldError("time", "is missing")
        header, cells = table.headers["time"], table.cells["time"]
        try:
            return [self.time(cell, header).micros for cell in map(str, cells)]
        except FieldError:
            return [self.time(_as_time(cell), header).micros for cell in cells]


class _Parsed(dict[Hashable, int]):
    """What each cell stands for, worked out when it is first seen. A blank one is UNKNOWN."""

    def __init__(self, parse: Callable[[Any], int]) -> None:
        self._parse = parse

    def __missing__(self, cell: Hashable) -> int:
        if len(self) >= _MOST_REMEMBERED_CELLS:
            self.clear()
        filled = _filled(cell)
        value = self[cell] = UNKNOWN if filled is None else self._parse(filled)
        return value


class _Table:
    """Rows, by what each column means."""

    def __init__(self, rows: Rows) -> None:
        self._count = len(rows.lines)
        self.cells: dict[str, Sequence[Any]] = {}
        self.headers: dict[str, str] = {}
        for header, cells in zip(rows.names, rows.columns, strict=True):
            if not (column := column_of(header)):
                continue
            if column in self.cells:
                pairs = zip(self.cells[column], cells, strict=True)
                cells = [_one_cell(first, second, self.headers[column], header) for first, second in pairs]
            self.cells[column], self.headers[column] = cells, header

    def counts(self, column: str, values: _Parsed) -> Int64s:
        plain = plain_counts(self.cells.get(column, ()))
        return self.parsed(column, values) if plain is None else plain

    def parsed(self, column: str, values: _Parsed) -> Int64s:
        if column not in self.cells:
            return np.full(self._count, UNKNOWN)
        try:
            return np.fromiter(map(values.__getitem__, self.cells[column]), np.int64, self._count)
        except FieldError as error:
            raise error.under(self.headers[column]) from None


def _counters(counts: Callable[[str], Int64s]) -> tuple[Int64s, Int64s, Int64s, Int64s]:
    """The whole prompt, and what was read, written, and written at the long TTL, as LoggedUsage gives for one call."""
    plain, prompt, read = counts("input_tokens"), counts("prompt_tokens"), counts("cache_read_input_tokens")
    included, written = counts("cached_input_tokens"), counts("cache_creation_input_tokens")
    short, long = counts("short_writes"), counts("long_writes")
    if ((plain == UNKNOWN) & (prompt == UNKNOWN)).any():
        raise FieldError("input_tokens", "is missing")

    is_split = (short != UNKNOWN) | (long != UNKNOWN)
    written = np.where(is_split, _first(written, short.clip(0) + long.clip(0)), written)
    long = np.where(is_split, _first(long, (written - short.clip(0)).clip(0)), UNKNOWN)

    # Beside OpenAI's name for a read, or no cache counter at all, the input is the whole prompt.
    is_whole = (prompt != UNKNOWN) | (included != UNKNOWN) | ((read == UNKNOWN) & (written == UNKNOWN))
    prompt = np.where(is_whole, _first(prompt, plain), plain + read.clip(0) + written.clip(0))
    written = np.where(is_whole, written, written.clip(0))
    read = _first(read, included)
    read = np.where(written == UNKNOWN, read, read.clip(0))
    if (read.clip(0) + written.clip(0) > prompt).any():
        raise FieldError("usage", OVER_THE_PROMPT)
    if (long > written).any():
        raise FieldError("usage", OVER_THE_WRITES)
    return prompt, read, written, long


def _first(counts: Int64s, otherwise: Int64s) -> Int64s:
    return np.where(counts == UNKNOWN, otherwise, counts)


def _filled(cell: Any) -> Any:
    """A cell without the spaces around it, or None if it is blank."""
    cell = cell.strip() if isinstance(cell, str) else cell
    return None if str(cell).lower() in _BLANK else cell


def _as_time(cell: Any) -> str:
    if (filled := _filled(cell)) is None:
        raise FieldError("time", "is missing")
    return re.sub(r"^(\d+),(\d+)$", r"\1.\2", str(filled))  # a decimal comma


def _one_cell(first: Any, second: Any, first_header: str, second_header: str) -> Any:
    """From two columns that mean the same, or of which one has the date and the other the time of day."""
    first, second = _filled(first), _filled(second)
    if first is None or second is None:
        return second if first is None else first
    if "date" in (first_header.lower(), second_header.lower()):
        date, time = (second, first) if second_header.lower() == "date" else (first, second)
        return f"{date} {time}" if re.match(r"\d\d?:", str(time)) else time
    if first != second:
        raise FieldError(second_header, f"means the same as the column {shown(first_header)}; keep one")
    return first
