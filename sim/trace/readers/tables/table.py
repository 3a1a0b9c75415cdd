"""A batch of rows, by what each column means. Each distinct cell is parsed once."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sim.columns import UNKNOWN, Int64s
from sim.errors import FieldError, shown
from sim.trace.io.cells import plain_counts
from sim.trace.io.tables import Rows
from sim.trace.readers.tables.layout import spelling

_BLANK = {"", "null", "none", "nan", "na", "n/a", "-", "--"}
_MOST_REMEMBERED_CELLS = 1 << 17


def filled(cell: Any) -> Any:
    """A cell without the spaces around it, or None if it is blank."""
    cell = cell.strip() if isinstance(cell, str) else cell
    return None if str(cell).lower() in _BLANK else cell


class Parsed(dict[Hashable, int]):
    """What each cell stands for, worked out when it is first seen. A blank one is UNKNOWN."""

    def __init__(self, parse: Callable[[Any], int]) -> None:
        self._parse = parse

    def __missing__(self, cell: Hashable) -> int:
        if len(self) >= _MOST_REMEMBERED_CELLS:
            self.clear()
        content = filled(cell)
        value = self[cell] = UNKNOWN if content is None else self._parse(content)
        return value


class Table:
    """Its methods raise FieldError."""

    def __init__(self, rows: Rows, meanings: Mapping[str, list[str]]) -> None:
        self.rows, self.meanings = rows, meanings
        self.cells: dict[str, Sequence[Any]] = {}
        self.headers: dict[str, str] = {}
        by_header = dict(zip(rows.names, rows.columns, strict=True))
        for column, headers in meanings.items():
            for header in headers:
                cells = by_header[header]
                if column in self.cells:
                    pairs = zip(self.cells[column], cells, strict=True)
                    cells = [_one_cell(first, second, self.headers[column], header) for first, second in pairs]
                self.put(column, cells, header)

    def __len__(self) -> int:
        return len(self.rows.lines)

    def put(self, column: str, cells: Sequence[Any], header: str) -> None:
        """`header` is the one that errors name."""
        self.cells[column], self.headers[column] = cells, header

    def under(self, header: str) -> Sequence[Any]:
        """The cells of a column that has no meaning of its own. They are blank if the table lacks it."""
        found = (cells for name, cells in zip(*self.rows[:2], strict=True) if spelling(name) == spelling(header))
        return next(found, [None] * len(self))

    def counts(self, column: str, values: Parsed) -> Int64s:
        plain = plain_counts(self.cells[column]) if column in self.cells else None
        return self.parsed(column, values) if plain is None else plain

    def parsed(self, column: str, values: Parsed) -> Int64s:
        if column not in self.cells:
            return np.full(len(self), UNKNOWN)
        try:
            return np.fromiter(map(values.__getitem__, self.cells[column]), np.int64, len(self))
        except FieldError as error:
            raise error.under(self.headers[column]) from None


def _one_cell(first: Any, second: Any, first_header: str, second_header: str) -> Any:
    """From two columns that mean the same, or of which one has the date and the other the time of day."""
    first, second = filled(first), filled(second)
    if first is None or second is None:
        return second if first is None else first
    if "date" in (first_header.lower(), second_header.lower()):
        date, time = map(str, (second, first) if second_header.lower() == "date" else (first, second))
        if re.fullmatch(r"\d{5}", date) and re.fullmatch(r"0([.,]\d+)?", time):  # as a spreadsheet holds them
            return date + time[1:]
        return f"{date} {time}" if re.match(r"\d\d?:", time) else time
    if first != second:
        raise FieldError(second_header, f"means the same as the column {shown(first_header)}; keep one")
    return first
