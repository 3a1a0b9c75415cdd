"""Cuts a CSV or Parquet file into batches of rows, each a list for every column."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

import msgspec

from sim.errors import InputError, shown
from sim.trace.io.records import Record
from sim.trace.io.sources import DamagedError, Opened

MAX_ROW_CHARACTERS = 1 << 20
BATCH_ROWS = 8192

_SEPARATORS = ",;\t|"
_TITLE_CHARACTERS = 8192  # that may come before a header
_BATCH_CHARACTERS = 4 << 20


class Rows(NamedTuple):
    names: list[str]
    columns: Sequence[Sequence[Any]]  # of text, numbers and None
    lines: Sequence[int]

    @classmethod
    def of_values(cls, names: list[str], columns: list[list[Any]], lines: Sequence[int]) -> "Rows":
        """From cells of any type. One that is not text or a number is written out."""
        plain = (str, int, float, type(None))
        return cls(names, [[cell if type(cell) in plain else str(cell) for cell in cells] for cells in columns], lines)

    def halves(self) -> list["Rows"]:
        middle = len(self.lines) // 2
        parts = (slice(middle), slice(middle, None))
        return [Rows(self.names, [cells[part] for cells in self.columns], self.lines[part]) for part in parts]

    def take(self, rows: Sequence[int]) -> "Rows":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return Rows(self.names, columns, [self.lines[row] for row in rows])

    def as_dicts(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row, with its line."""
        for line, *cells in zip(self.lines, *self.columns, strict=True):
            yield line, dict(zip(self.names, cells, strict=True))

    def as_json(self) -> Iterator[Record]:
        """For the formats that are mostly kept as JSON, and can be exported as a table."""
        return (Record(line, msgspec.json.encode(row)) for line, row in self.as_dicts())


class _Header(NamedTuple):
    names: list[str]
    separator: str
    line: int


def table_in(
    opened: Opened,
    is_header: Callable[[list[str]], bool],
    is_used: Callable[[str], object],
    on_torn: Callable[[int], None] | None = None,
) -> Iterator[Rows] | None:
    """The rows that are not blank, or None if the file is neither Parquet nor has a line that `is_header` accepts.

    Reading them raises InputError. Given `on_torn`, a last row that is cut short is skipped, and it hears of the line.
    """
    if opened.is_parquet():
        return _parquet_rows(opened, is_used)
    header = _find_header(opened.head(), is_header)
    if header is None:
        return None
    if repeated := [name for name, count in Counter(header.names).items() if count > 1 and is_used(name)]:
        raise InputError(f"{opened.name}, line {header.line}: two columns are called {shown(repeated[0])}")
    return _csv_rows(opened, header, on_torn)


def _find_header(head: TextIO, is_header: Callable[[list[str]], bool]) -> _Header | None:
    title_characters = 0
    for line, text in enumerate(head, 1):
        if text.lstrip().startswith("{") or title_characters > _TITLE_CHARACTERS:
            return None
        title_characters += len(text.strip())
        if text.lstrip().startswith("["):
            continue
        for separator in _SEPARATORS:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            if is_header(names := [cell.strip() for cell in cells]):
                return _Header(names, separator, line)
    return None


def _csv_rows(opened: Opened, header: _Header, on_torn: Callable[[int], None] | None) -> Iterator[Rows]:
    names, text, characters, line_text = header.names, opened.text(), 0, ""
    for _ in range(header.line):
        text.readline()

    def checked_lines() -> Iterator[str]:
        nonlocal characters, line_text
        while line := text.readline(MAX_ROW_CHARACTERS + 1):
            line_text = line
            if len(line) > MAX_ROW_CHARACTERS:
                raise csv.Error(f"a row is at most {MAX_ROW_CHARACTERS >> 20} MiB")
            if not line.isascii() and line.encode(errors="ignore").decode() != line:
                raise csv.Error("not UTF-8; save the file as CSV UTF-8")
            characters += len(line)
            yield line

    csv.field_size_limit(MAX_ROW_CHARACTERS)
    reader = csv.reader(checked_lines(), delimiter=header.separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    lines: list[int] = []
    line, fault = header.line + 1, None
    try:
        for cells in reader:
            is_plain = len(cells) == len(names) and cells[0].strip() not in ("", names[0])
            if is_plain or (cells := _fitted(cells, names)):
                rows.append(cells)
                lines.append(line)
            line = header.line + reader.line_num + 1
            if rows and (len(rows) >= BATCH_ROWS or characters >= _BATCH_CHARACTERS):
                yield Rows(names, list(zip(*rows, strict=True)), lines)
                rows, lines, characters = [], [], 0
    except csv.Error as error:
        # A quote that was opened further up would swallow every row after it.
        is_one_line = header.line + reader.line_num <= line
        if on_torn and is_one_line and _is_cut_short(line_text, header) and not text.read(_TITLE_CHARACTERS).strip():
            on_torn(line)
        else:
            fault = InputError(f"{opened.name}, line {line}: {error}")
    if rows:  # first, as one of them may be wrong too
        yield Rows(names, list(zip(*rows, strict=True)), lines)
    if fault:
        raise fault


def _is_cut_short(line: str, header: _Header) -> bool:
    if len(line) > MAX_ROW_CHARACTERS:
        return False
    cells = next(csv.reader([line], delimiter=header.separator, skipinitialspace=True))
    return len(cells) < len(header.names) or (len(cells) == len(header.names) and line.count('"') % 2 == 1)


def _fitted(cells: list[str], names: list[str]) -> list[str]:
    """A cell for each name, or none if the row is blank or repeats the header, as in files joined end to end."""
    filled = [cell.strip() for cell in cells]
    if not any(filled) or filled == names:
        return []
    if any(filled[len(names) :]) or any(names[len(cells) :]):
        raise csv.Error(f"expected {len(names)} cells, got {len(cells)}")
    return (cells + [""] * len(names))[: len(names)]


def _parquet_rows(opened: Opened, is_used: Callable[[str], object]) -> Iterator[Rows]:
    """Rows are numbered from 1, in place of lines. A column that is not used is left empty."""
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(io.BytesIO(opened.plain.read()))
        used = [name for name in table.schema_arrow.names if is_used(name)]
        unused = [name for name in table.schema_arrow.names if name not in used]
        first = 1
        for batch in table.iter_batches(BATCH_ROWS, columns=used):
            columns = [_cells(column) for column in batch.columns] + [[None] * len(batch)] * len(unused)
            yield Rows.of_values(used + unused, columns, range(first, first + len(batch)))
            first += len(batch)
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DamagedError(f"{opened.name}: cannot be read as Parquet: {error}") from None


def _cells(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):  # to the microsecond in UTC, though pandas writes nanoseconds
        column = column.cast(pyarrow.timestamp("us"), safe=False).cast(pyarrow.string())
    cells: list[Any] = column.to_pylist()
    return cells
