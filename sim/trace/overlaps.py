"""Finds the copies among calls that have no ids.

Equal rows in two files are not enough: workers that log to a file each make equal calls in the same second. But where
two exports overlap, one has nearly all the rows that the other has for that period. Equal rows in one file are
distinct calls, so the second of them can only be a copy of the second in another.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.columns import Bools, Ints, Uint64s, group_rows, is_constant
from sim.trace.notes import Notes
from sim.units import counted

_LEAST_SHARE = 0.9  # the rest can have been logged between the two exports
_SAMPLE_ROWS = 256  # of each pair of files, so that many files take no longer than their rows
_NOT_OF_THE_CALL = ("file", "line", "tip", "first_marker", "marker_count", "opens")


def with_ids_for_overlaps(ids: Uint64s, columns: dict[str, NDArray[Any]], notes: Notes) -> Uint64s:
    """`ids`, in which a row with none shares one with its copies."""
    if is_constant(columns["file"]) or ids.all():
        return ids
    rows = _in_shared_periods(ids, columns)
    keys = _fingerprints(columns, rows)
    ordered = np.sort(keys)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return ids
    files, times = columns["file"][rows], columns["time_us"][rows]
    alike = np.flatnonzero(_are_in(keys, repeated))
    keys[alike] = _mixed(keys[alike], _earlier_in_file(keys[alike], files[alike]))
    order = alike[np.lexsort((files[alike], keys[alike]))]
    repeats = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    if not len(repeats):
        return ids

    earlier, later = order[repeats], order[repeats + 1]
    firsts, pair = group_rows(files[earlier], files[later])
    logs = _Files(files, times, keys)
    overlap = np.array([logs.overlap(files[earlier[first]], files[later[first]]) for first in firsts])[pair]
    if kept := int(np.count_nonzero(~overlap)):
        notes.assume(
            f"Kept {counted(kept, 'request')} with no id and an equal in another file, since those files differ "
            "otherwise over the same period."
        )
    # A run of copies takes its id from its first row.
    is_copy: Bools = np.zeros(len(order), bool)
    is_copy[repeats[overlap] + 1] = True
    firsts = np.maximum.accumulate(np.where(is_copy, 0, np.arange(len(order))))
    copied = np.flatnonzero(is_copy | np.append(is_copy[1:], False))
    ids = ids.copy()
    ids[rows[order[copied]]] = _mixed(keys[order[copied]], firsts[copied])
    return ids


def note_tables_beside_logs(columns: dict[str, NDArray[Any]], file_names: list[str], notes: Notes) -> None:
    """An export and an application's own log time and name one call differently, so neither can be told for a copy."""
    if not notes.tables or len(notes.tables) == len(file_names):
        return
    in_table = np.array([name in notes.tables for name in file_names])[columns["file"]]
    tables, logs = (columns["time_us"][columns["dated"] & among] for among in (in_table, ~in_table))
    if len(tables) and len(logs) and max(tables.min(), logs.min()) <= min(tables.max(), logs.max()):
        notes.assume(
            "A table and a log in another format cover the same period, and their calls cannot be matched. "
            "If they hold the same calls, those are billed twice: run each alone."
        )


class _Files:
    """The rows of each file, by time and by key."""

    def __init__(self, files: Ints, times: Ints, keys: Uint64s) -> None:
        by_time = np.lexsort((times, files))
        self._times, self._keys = times[by_time], keys[by_time]
        self._starts = np.append(0, np.bincount(files).cumsum())
        self._sorted_keys = np.concatenate([np.sort(part) for part in np.split(self._keys, self._starts[1:-1])])

    def overlap(self, one: int, other: int) -> bool:
        return self._holds_most(one, other) or self._holds_most(other, one)

    def _holds_most(self, holder: int, file: int) -> bool:
        """Of the file's rows from the period that the holder covers."""
        held, own = (slice(self._starts[each], self._starts[each + 1]) for each in (holder, file))
        first = np.searchsorted(self._times[own], self._times[held][0])
        end = np.searchsorted(self._times[own], self._times[held][-1], "right")
        sample = self._keys[own][first : end : -(-(end - first) // _SAMPLE_ROWS)]
        return bool(_are_in(sample, self._sorted_keys[held]).mean() >= _LEAST_SHARE)


def _are_in(keys: Uint64s, ordered: Uint64s) -> Bools:
    found: Bools = ordered[np.searchsorted(ordered, keys) % len(ordered)] == keys
    return found


def _in_shared_periods(ids: Uint64s, columns: dict[str, NDArray[Any]]) -> Ints:
    """The rows with no id, from the files whose periods meet another's."""
    files, times = columns["file"], columns["time_us"]
    starts = np.flatnonzero(np.append(True, files[1:] != files[:-1]))
    firsts, lasts = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    order = np.argsort(firsts)
    meets_earlier = np.append(False, firsts[order[1:]] <= np.maximum.accumulate(lasts[order])[:-1])
    meets = np.zeros(len(starts), bool)
    meets[order] = meets_earlier | np.append(meets_earlier[1:], False)
    # With no date, and no prompt either, equal rows show only that two runs began alike.
    comparable = (ids == 0) & (columns["dated"] | ~columns["inferred"])
    return np.flatnonzero(np.repeat(meets, np.diff(starts, append=len(files))) & comparable)


def _fingerprints(columns: dict[str, NDArray[Any]], rows: Ints) -> Uint64s:
    # The blocks that were inferred for a converted trace depend on the rest of its log.
    keys = _mixed(np.zeros(len(rows), np.uint64), np.where(columns["inferred"][rows], 0, columns["tip"][rows]))
    for name, column in columns.items():
        if name not in _NOT_OF_THE_CALL and not is_constant(column):
            keys = _mixed(keys, column[rows])
    return keys


def _earlier_in_file(keys: Uint64s, files: Ints) -> Ints:
    """How many equal rows come before each."""
    order, places = np.lexsort((files, keys)), np.arange(len(keys))
    is_repeat = np.append(False, (keys[order[1:]] == keys[order[:-1]]) & (files[order[1:]] == files[order[:-1]]))
    counts = np.empty(len(keys), np.int64)
    counts[order] = places - np.maximum.accumulate(np.where(is_repeat, 0, places))
    return counts


def _mixed(keys: Uint64s, values: NDArray[Any]) -> Uint64s:
    """SplitMix64's finalizer."""
    mixed: Uint64s = keys + values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
