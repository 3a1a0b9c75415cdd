"""Puts the calls of every file on one clock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.columns import Bools, Int64s, Ints, compact
from sim.errors import InputError
from sim.trace.io.times import LAST_DATE_S
from sim.trace.notes import Notes
from sim.units import MICROS, counted

DAY_US = 86_400 * MICROS

_AGE_US = 3650 * DAY_US  # no log has a gap as long
_SEASON_US = 180 * DAY_US
_ENOUGH_CALLS = 20  # to show how long a log is


def align_clocks(columns: dict[str, NDArray[Any]], notes: Notes) -> None:
    """Raises InputError."""
    dated, times, file = columns["dated"], columns["time_us"], columns["file"]
    if not dated.any():
        return
    if not dated.all():
        dated = dated | np.isin(file, file[dated])  # among dates, a time of 0 is 1970
    times = without_strays(times, dated, file, columns["line"], notes)
    if not dated.all():
        times = np.where(dated, times, times + times[dated].min() - times[~dated].min())
        notes.assume(f"{counted(int((~dated).sum()), 'request')} with no date start with the first dated one.")
    columns["time_us"], columns["dated"] = times, compact(np.ones(len(dated), bool))


def without_strays(times: Int64s, dated: Bools, file: Ints, line: Ints, notes: Notes) -> Int64s:
    """A date that was never set, or mistyped, would stretch a day's log over decades.

    Its row was still paid for, so it takes the time of the row before it. The rows are in the order of their files.
    Raises InputError for an impossible date that is not a stray.
    """

    def place(row: int) -> str:
        return f"{list(notes.file_sizes)[file[row]]}, line {line[row]}"

    def day(row: int) -> str:
        return str(np.datetime64(int(times[row]), "us").astype("datetime64[D]"))

    first, last = _period(times if dated.all() else times[dated])
    is_stray = dated & ((times < first) | (times > last))
    if first < 0 or last >= LAST_DATE_S * MICROS:
        row = int(np.flatnonzero(dated & (times == (first if first < 0 else last)))[0])
        raise InputError(f"{place(row)}: time: the year of {day(row)} is out of range")
    if not is_stray.any():
        return times
    strays, sound = np.flatnonzero(is_stray), np.flatnonzero(dated & ~is_stray)
    after = np.searchsorted(sound, strays)
    before, after = sound[(after - 1).clip(0)], sound[after.clip(max=len(sound) - 1)]
    mended = times.copy()
    mended[strays] = times[np.where((file[before] != file[strays]) & (file[after] == file[strays]), after, before)]
    notes.assume(
        f"The date of {counted(len(strays), 'row')} is far from all the rest ({day(strays[0])} in {place(strays[0])}), "
        "so the time of the row beside it is used."
    )
    return mended


def _period(times: Int64s) -> tuple[int, int]:
    """The first and last time that is not a stray."""
    if times.max() - times.min() < _SEASON_US:
        return int(times.min()), int(times.max())
    times = np.sort(times)
    ages = np.split(times, np.flatnonzero(np.diff(times) >= _AGE_US) + 1)
    # However many rows are dated 1970 or 9999, those are not the log's own dates.
    times = max(ages, key=lambda age: (_AGE_US < age[0] < LAST_DATE_S * MICROS, len(age)))
    if len(times) >= _ENOUGH_CALLS:
        few = max(1, len(times) // 100)
        first, last = times[few], times[-1 - few]
        reach = max(_SEASON_US, 20 * int(last - first))
        times = times[(times > first - reach) & (times < last + reach)]
    return int(times[0]), int(times[-1])
