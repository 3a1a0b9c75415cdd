"""Results as tables: in memory, or as JSON lines, CSV or Parquet."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from sim.errors import InputError
from sim.files import replacing
from sim.privacy.redaction import SIGNS, Redactor

if TYPE_CHECKING:
    import pyarrow


def as_table(records: Sequence[object]) -> "pyarrow.Table":
    """A list from a result as a PyArrow table, with a row for each item."""
    import pyarrow as pa

    return pa.Table.from_struct_array(pa.array(msgspec.to_builtins(records))) if records else pa.table({})


def check_table_path(path: Path) -> None:
    """Raise InputError unless the suffix names a format that `write_table` knows."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: expected a name that ends in {', '.join(_WRITERS)}")


def write_table(table: "pyarrow.Table", path: Path) -> None:
    """Write a PyArrow table in the format that the suffix names, without what is private. Raises InputError."""
    check_table_path(path)
    with replacing(path) as scratch:
        _WRITERS[path.suffix.lower()](_redacted(table), scratch)


def _redacted(table: "pyarrow.Table") -> "pyarrow.Table":
    import pyarrow as pa
    from pyarrow import compute

    redactor = Redactor()
    for index, column in enumerate(table.columns):
        if column.type == pa.string():
            coded = column.combine_chunks().dictionary_encode()
            redact = redactor.model if table.column_names[index] == "model" else redactor.name
            suspect = compute.match_substring_regex(coded.dictionary, SIGNS.pattern, ignore_case=True)
            redacted = pa.array(map(redact, coded.dictionary.filter(suspect).to_pylist()), pa.string())
            names = compute.replace_with_mask(coded.dictionary, suspect, redacted)
            table = table.set_column(index, table.column_names[index], names.take(coded.indices))
    return table


def _write_jsonl(table: "pyarrow.Table", path: Path) -> None:
    with path.open("wb") as file:
        for batch in table.to_batches(10_000):
            file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))


def _write_csv(table: "pyarrow.Table", path: Path) -> None:
    import pyarrow as pa
    from pyarrow import compute, csv

    # A spreadsheet would run a name that starts like a formula.
    for index, column in enumerate(table.columns):
        if column.type == pa.string():
            quoted = compute.replace_substring_regex(column, r"^([=+\-@\t\r\n])", r"'\1")
            table = table.set_column(index, table.column_names[index], quoted)
    csv.write_csv(table, path, csv.WriteOptions(quoting_header="none"))


def _write_parquet(table: "pyarrow.Table", path: Path) -> None:
    from pyarrow import parquet

    parquet.write_table(table, path)


_WRITERS = {".jsonl": _write_jsonl, ".csv": _write_csv, ".parquet": _write_parquet}
