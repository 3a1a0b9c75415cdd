"""Tables as a typed array for each column.

A log leaves most columns the same in every row. Such a column is one value with a stride of 0, so that a trace
takes memory only for what its log says.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

UNKNOWN = -1

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Float32s = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Uint8s = NDArray[np.uint8]
Uint64s = NDArray[np.uint64]

_BATCH_ROWS = 1 << 14


@dataclass(frozen=True, kw_only=True)
class Columns:
    """A subclass declares each column as a field, with one of the array types above. Columns cannot be written to."""

    def __post_init__(self) -> None:
        for name in self.dtypes():
            getattr(self, name).flags.writeable = False

    @classmethod
    @functools.cache
    def dtypes(cls) -> dict[str, np.dtype[Any]]:
        return {field.name: np.dtype(_element_type(field.type)) for field in fields(cls)}

    @classmethod
    def filled(cls, rows: int, **given: ArrayLike) -> Self:
        """A column that is not given is UNKNOWN, or else 0 or false. A single value stands for every row."""
        columns = {name: UNKNOWN if dtype.kind == "i" else 0 for name, dtype in cls.dtypes().items()} | given
        return cls(**{name: _as_column(values, cls.dtypes()[name], rows) for name, values in columns.items()})

    @classmethod
    def of_records(cls, records: NDArray[np.void]) -> Self:
        """The fields of an array of C++ records, by name and with no copy."""
        return cls(**{name: records[name] for name in cls.dtypes()})

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.dtypes()))))

    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.dtypes()}

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(**{name: take(column, rows) for name, column in self.columns().items()})

    def with_columns(self, **changed: ArrayLike) -> Self:
        """A table that shares every other column with this one."""
        new = {name: compact(_as_column(values, self.dtypes()[name], len(self))) for name, values in changed.items()}
        return type(self)(**self.columns() | new)


class ColumnBuilder:
    """Collects a column a batch at a time. It stores nothing until two values differ."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._rows = 0
        self._only: Any = 0
        self._stored: bytearray | None = None

    def extend(self, values: NDArray[Any]) -> None:
        if not len(values):
            return
        if not self._rows:
            self._only = values[0]
        if self._stored is None and (values != self._only).any():
            self._stored = bytearray(np.full(self._rows, self._only, self._dtype).data)
        if self._stored is not None:
            self._stored += np.ascontiguousarray(values, self._dtype).data
        self._rows += len(values)

    def column(self) -> NDArray[Any]:
        if self._stored is None:
            return constant(self._only, self._dtype, self._rows)
        return np.frombuffer(self._stored, self._dtype)


def constant(value: ArrayLike, dtype: DTypeLike, rows: int) -> NDArray[Any]:
    one = np.array([value], dtype)
    one.flags.writeable = False
    return np.ndarray(rows, one.dtype, one, strides=(0,))


def is_constant(column: NDArray[Any]) -> bool:
    """Whether it is stored as one value."""
    return len(column) > 0 and column.strides == (0,)


def compact(column: NDArray[Any]) -> NDArray[Any]:
    """The same values, stored once if they are all equal."""
    if len(column) < 2 or is_constant(column) or (column != column[0]).any():
        return column
    return constant(column[0], column.dtype, len(column))


def take(column: NDArray[Any], rows: Ints | Bools | slice) -> NDArray[Any]:
    if isinstance(rows, slice) or not is_constant(column):
        return column[rows]
    return constant(column[0], column.dtype, int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows))


def look_up(table: ArrayLike, indices: Ints) -> NDArray[Any]:
    """`table[indices]`, which is constant if either is."""
    values = compact(np.asarray(table))
    if is_constant(indices) or is_constant(values) or len(values) == 1:
        return constant(values[indices[0] if len(indices) else 0], values.dtype, len(indices))
    return values[indices]


def distinct(column: Ints) -> list[int]:
    """In ascending order, for a column of indices, which can be UNKNOWN."""
    if is_constant(column):
        return [int(column[0])]
    present = np.zeros(int(column.max(initial=0)) + 2, bool)  # UNKNOWN takes the last place
    present[column] = True
    indices: list[int] = np.flatnonzero(present[:-1]).tolist()
    return [UNKNOWN, *indices] if present[-1] else indices


def group_rows(*keys: Ints | Bools) -> tuple[Ints, Int32s]:
    """Numbers the distinct combinations of keys in ascending order. Returns the first row of each, and each row's."""
    rows = len(keys[0])
    combined, combinations = np.zeros(rows, np.int64), 1
    for key in keys:
        if not rows or is_constant(key):
            continue
        least, span = int(key.min()), int(key.max()) - int(key.min()) + 1
        if combinations * span >= 2**62:
            combined, combinations = np.unique(combined, return_inverse=True)[1], rows
        combined *= span
        combined += key
        combined -= least
        combinations *= span
    if combinations == 1:
        return np.arange(min(rows, 1)), constant(0, np.int32, rows)
    if combinations > rows:
        _, firsts, group = np.unique(combined, return_index=True, return_inverse=True)
        return firsts, group.astype(np.int32)
    # So few combinations can be counted off, which is quicker than a sort and needs no memory for one.
    first_row = np.full(combinations, rows, np.int32)
    np.minimum.at(first_row, combined, np.arange(rows, dtype=np.int32))
    present = first_row < rows
    return first_row[present], (present.cumsum(dtype=np.int32) - 1)[combined]


def batches(rows: int) -> Iterator[slice]:
    """For work that would take too much memory on every row at once."""
    return (slice(start, min(start + _BATCH_ROWS, rows)) for start in range(0, rows, _BATCH_ROWS))


def _element_type(annotation: Any) -> Any:
    """Of `NDArray[X]`, which is an alias or `ndarray[Shape, dtype[X]]`, by the version of NumPy."""
    element = get_args(annotation)[-1]
    return get_args(element)[0] if get_args(element) else element


def _as_column(values: ArrayLike, dtype: np.dtype[Any], rows: int) -> NDArray[Any]:
    column = np.asarray(values, dtype)
    return column if column.ndim else constant(column, dtype, rows)
