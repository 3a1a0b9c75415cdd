"""Counts a call once, however many files hold it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.columns import UNKNOWN, Ints, take
from sim.trace.notes import Notes
from sim.trace.overlaps import with_ids_for_overlaps
from sim.units import counted

_USAGE = (
    "output_tokens",
    "recorded_prompt",
    "recorded_read",
    "recorded_written",
    "recorded_written_long",
    "server_tools",
    "batch",
    "speed",
    "region",
    "extras",
    "stated_nanodollars",
)
_TIMES = ("time_us", "answered_us")


def merge_copies(columns: dict[str, NDArray[Any]], notes: Notes) -> None:
    """Keeps one row of each call: the first, unless only a later one has its prompt.

    It gets the earliest time of any copy, and the usage of the one that saw most of the output.
    """
    ids, resumes = columns.pop("id"), columns.pop("resumes")
    ids = with_ids_for_overlaps(ids, columns, notes)
    rows = np.flatnonzero(ids)
    rows = rows[np.lexsort((columns["inferred"][rows], ids[rows]))]
    repeats = ids[rows[1:]] == ids[rows[:-1]]
    if not repeats.any():
        return
    notes.assume(f"Left out {counted(int(repeats.sum()), 'repeat')} of calls that the logs hold more than once.")
    # From here on, only the calls that have copies.
    is_copy = np.append(False, repeats)
    repeated = is_copy | np.append(repeats, False)
    rows, is_copy = rows[repeated], is_copy[repeated]
    starts, call = np.flatnonzero(~is_copy), (~is_copy).cumsum() - 1
    originals, copies = rows[starts], rows[is_copy]

    splits_no_writes = columns["recorded_written_long"][rows] == UNKNOWN
    fullest = rows[np.lexsort((splits_no_writes, -columns["output_tokens"][rows].clip(0), call))][starts]
    for name in _USAGE:
        _set(columns, name, originals, columns[name][fullest])
    earliest = rows[np.lexsort((columns["time_us"][rows], call))][starts]
    for name in _TIMES:
        _set(columns, name, originals, columns[name][earliest])
    _set(columns, "placeholder_output", originals, np.logical_and.reduceat(columns["placeholder_output"][rows], starts))

    in_order = np.argsort(copies)
    copies, copied = copies[in_order], originals[call[is_copy]][in_order]
    columns["session"] = _joined_sessions(columns["session"], copies[resumes[copies]], copied[resumes[copies]])

    kept = np.ones(len(ids), bool)
    kept[copies] = False
    for name in columns:
        columns[name] = take(columns[name], kept)


def _set(columns: dict[str, NDArray[Any]], name: str, rows: Ints, values: NDArray[Any]) -> None:
    if not np.array_equal(columns[name][rows], values):
        columns[name] = columns[name].copy()
        columns[name][rows] = values


def _joined_sessions(sessions: Ints, copies: Ints, originals: Ints) -> Ints:
    """A session that copies another's calls becomes that one."""
    carries_on: dict[int, int] = {}

    def first_of(session: int) -> int:
        while session in carries_on:
            session = carries_on[session]
        return session

    for resumed, original in dict.fromkeys(zip(sessions[copies].tolist(), sessions[originals].tolist(), strict=True)):
        if first_of(resumed) != first_of(original):
            carries_on[first_of(resumed)] = first_of(original)
    if not carries_on:
        return sessions
    numbers = np.append(np.arange(sessions.max() + 1, dtype=sessions.dtype), sessions.dtype.type(-1))  # and UNKNOWN
    numbers[list(carries_on)] = [first_of(session) for session in carries_on]
    return numbers[sessions]
