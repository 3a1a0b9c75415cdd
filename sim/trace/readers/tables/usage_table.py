"""A table of calls or of totals: a plain one with time, model, session and token counters, or a known export.

Tables are the largest logs, so they are read a column at a time. What a file does not say of itself, such as whether
its rows are calls, is told from its first batch of rows.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from sim.errors import FieldError
from sim.scenario import ColumnNames
from sim.trace.io.records import Fields
from sim.trace.io.tables import BATCH_ROWS, Rows
from sim.trace.readers.base import Context, Reader, Yielded
from sim.trace.readers.tables.as_calls import as_calls
from sim.trace.readers.tables.as_totals import Grain, as_totals, grain_of
from sim.trace.readers.tables.counters import InputConvention, RowError
from sim.trace.readers.tables.dates import TimeColumn, UnitError
from sim.trace.readers.tables.entries import Entries, counts_parser, names_a_total
from sim.trace.readers.tables.exports import flattened, layout_of
from sim.trace.readers.tables.layout import PROMPT_COLUMNS, USAGE_TABLE, Layout, find_named
from sim.trace.readers.tables.table import Table, filled

_NO_NAMES = ColumnNames()
_MOST_UNKNOWN_KEYS = 100


class UsageTableReader(Reader):
    name = (
        "usage tables (CSV or Parquet, with time and input_tokens columns), the CSV exports of OpenRouter, Langfuse, "
        "Helicone, the Claude Console and OpenAI, the Azure and BurstGPT traces"
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.notes.tables.add(self.source.name)
        self._objects: list[dict[str, Any]] = []
        self._lines: list[int] = []
        self._file: _File | None = None
        self._context = context

    @staticmethod
    def recognises(record: Fields) -> bool:
        return layout_of(record, _NO_NAMES) is not None

    def read(self, record: bytes, line: int) -> Iterable[Yielded]:
        row = msgspec.json.decode(record, type=dict[str, Any])
        return self.hold([flattened(row) if self.scenario.columns != _NO_NAMES else row], line)

    def hold(self, rows: list[dict[str, Any]], line: int) -> Iterable[Yielded]:
        """Rows that are JSON objects wait for others."""
        self._objects += rows
        self._lines += [line] * len(rows)
        return self.finish() if len(self._lines) >= BATCH_ROWS else ()

    def finish(self) -> Iterator[Yielded]:
        objects, lines = self._objects, self._lines
        self._objects, self._lines = [], []
        if objects:
            headers = list(dict.fromkeys(header for row in objects for header in row))
            # Rows may each have keys of their own, which must not make a column apiece.
            layout = layout_of(headers, self.scenario.columns) or USAGE_TABLE
            named = find_named(headers, self.scenario.columns).values()
            kept = [h for n, h in enumerate(headers) if n < _MOST_UNKNOWN_KEYS or layout.knows(h) or h in named]
            yield from self.read_rows(Rows.of_values(kept, [[row.get(h) for row in objects] for h in kept], lines))

    def read_rows(self, rows: Rows) -> Iterable[Yielded]:
        """Raises InputError for the first row that is wrong."""
        self._file = self._file or _File(layout_of(rows.names, self.scenario.columns) or USAGE_TABLE, self._context)
        return self._file.read(rows)


class _File:
    """What is known of a table so far."""

    def __init__(self, layout: Layout, context: Context) -> None:
        self._layout, self._source, self._notes = layout, context.source, context.notes
        self._named, self._settings = context.scenario.columns, context.scenario.tables
        self._dates = TimeColumn(self._settings.time_unit or layout.time_unit, self._notes)
        self._input = InputConvention(self._settings.input_includes_cache, layout.input_includes_cache, self._notes)
        self._counts = counts_parser()
        self._grain: Grain | None = None
        self._is_told = self._settings.rows == "calls" and not layout.biller
        self._input_so_far = 0

    def read(self, rows: Rows) -> Iterator[Yielded]:
        meanings = self._layout.meanings(rows.names, self._named)
        self._notes.named_columns |= find_named(rows.names, self._named).keys()
        try:
            entries = self._entries(rows, meanings)
        except FieldError:
            entries = self._without_total_rows(rows, meanings)
        if not entries:
            return
        self._input_so_far += _input_of(entries)
        lines = entries.table.rows.lines
        try:
            counters = self._input.counters(entries.counts, entries.counts_apart())
            if not self._is_told:
                are_totals = bool(self._layout.biller) or self._settings.rows == "totals"
                self._grain, self._is_told = grain_of(entries, counters, self._dates, are_totals, self._notes), True
            if self._grain:
                yield as_totals(entries, counters, self._grain, self._source.number, self._layout.biller, self._notes)
            else:
                yield as_calls(entries, counters, self._source.number, bool(self._dates.is_dated), self._notes)
        except FieldError as error:
            raise error.at(self._source.name, lines[error.row if isinstance(error, RowError) else 0]) from None
        if self._layout is USAGE_TABLE:
            used = {header for headers in meanings.values() for header in headers}
            self._notes.unused_fields.update(header[:100] for header in rows.names if header and header not in used)

    def _entries(self, rows: Rows, meanings: dict[str, list[str]]) -> Entries | None:
        """None if no row is one of usage. Raises FieldError."""
        table = self._layout.amend(Table(rows, meanings), self._notes)
        if not len(table):
            return None
        self._dates.settle(table.cells.get("time", ()), table.headers.get("time", ""))
        return Entries.of(table, self._dates, self._counts)

    def _located(self, rows: Rows, meanings: dict[str, list[str]]) -> Entries | None:
        """The same, but raises InputError for the first row that is wrong."""
        try:
            return self._entries(rows, meanings)
        except FieldError as error:
            if len(rows.lines) > 1 and not isinstance(error, UnitError):
                for half in rows.halves():
                    self._located(half, meanings)
            raise error.at(self._source.name, rows.lines[0]) from None

    def _without_total_rows(self, rows: Rows, meanings: dict[str, list[str]]) -> Entries | None:
        """Such a row says so in place of a time or a model, or has no time and the sum of the others."""
        columns = dict(zip(rows.names, rows.columns, strict=True))
        times = [columns[header] for header in meanings.get("time", ())]
        labels = times + [columns[header] for header in meanings.get("model", ())]
        labelled, undated, others = list[int](), list[int](), list[int]()
        for row in range(len(rows.lines)):
            has_time = any(filled(cells[row]) is not None for cells in times)
            if any(names_a_total(cells[row]) for cells in (labels if has_time else rows.columns)):
                labelled.append(row)
            else:
                (others if has_time else undated).append(row)
        entries = self._located(rows.take(others), meanings) if others else None
        total = self._input_so_far + (_input_of(entries) if entries else 0)
        inputs = [columns[meanings[column][0]] for column in PROMPT_COLUMNS if column in meanings]
        for row in undated:
            try:
                is_sum = total > 0 and total == sum(max(self._counts[cells[row]], 0) for cells in inputs)
            except FieldError:
                is_sum = False
            # Beside one other row, an equal count is more likely a second call.
            if not is_sum or (len(others) < 2 and not self._input_so_far):
                raise FieldError("time", "is missing").at(self._source.name, rows.lines[row])
        self._notes.count("Did not count {} with the total of other rows.", "row", len(labelled) + len(undated))
        return entries


def _input_of(entries: Entries) -> int:
    return sum(int(entries.counts[column].clip(0).sum()) for column in PROMPT_COLUMNS)
