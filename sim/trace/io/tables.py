"""Turns the rows of a CSV or Parquet file into JSON records, so that the same readers serve them."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, TextIO

import msgspec

from sim.errors import InputError, shown
from sim.trace.readers.usage_table import column_of, is_header

Row = tuple[int, bytes]

MAX_ROW_CHARACTERS = 1 << 20
SEPARATORS = ",;\t|"


def parquet_rows(name: str, file: IO[bytes]) -> Iterator[Row]:
    """Rows are numbered from 1, in place of lines."""
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(io.BytesIO(file.read()))
        names = table.schema_arrow.names
        wanted = [name for name in names if column_of(name)]
        unused = dict.fromkeys(name for name in names if name not in wanted)
        rows = (row for batch in table.iter_batches(columns=wanted) for row in _in_microseconds(batch).to_pylist())
        for number, row in enumerate(rows, 1):
            yield number, msgspec.json.encode(row | unused)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: cannot be read as Parquet: {error}") from None


def _in_microseconds(batch: Any) -> Any:
    """Python's datetime holds no nanoseconds, which pandas writes."""
    import pyarrow

    fields = [
        field.with_type(pyarrow.timestamp("us")) if pyarrow.types.is_timestamp(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False)


def csv_header(text: str) -> tuple[list[str], str] | None:
    """The names and separator of a line, if it heads a table that can be read."""
    if text.lstrip().startswith(("{", "[")):
        return None
    for separator in SEPARATORS:
        names = [name.strip() for name in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
        if is_header(names) or "@message" in names:
            return names, separator
    return None


def csv_rows(name: str, text: TextIO, header: tuple[list[str], str], header_line: int) -> Iterator[Row]:
    names = header[0]
    if repeated := [title for title, count in Counter(names).items() if count > 1 and column_of(title)]:
        raise InputError(f"{name}, line {header_line}: two columns are called {shown(repeated[0])}")
    for line, row in table_rows(name, text, header, header_line):
        try:
            yield line, msgspec.json.encode(row)
        except UnicodeEncodeError:
            raise InputError(f"{name}, line {line}: not UTF-8; save the file as CSV UTF-8") from None


def table_rows(
    name: str, text: TextIO, header: tuple[list[str], str], header_line: int
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below a header that are not blank, with their lines."""
    names, separator = header
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    lines = iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), "")
    rows = csv.reader(map(_checked, lines), delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in rows:
            filled = [cell.strip() for cell in cells]
            if any(filled) and filled != names:  # files joined end to end repeat the header
                if any(filled[len(names) :]) or any(names[len(cells) :]):
                    raise csv.Error(f"expected {len(names)} cells, got {len(cells)}")
                yield line, dict(zip(names, cells, strict=False))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}") from None


def _checked(line: str) -> str:
    if len(line) > MAX_ROW_CHARACTERS:
        raise csv.Error(f"a row is at most {MAX_ROW_CHARACTERS >> 20} MiB")
    return line
