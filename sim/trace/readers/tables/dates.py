"""A table's column of times. What one cell leaves open, the others often settle."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sim.columns import Int64s
from sim.errors import FieldError, shown
from sim.trace.io.times import LAST_DATE_S, Time, parse_time
from sim.trace.notes import Notes
from sim.trace.readers.tables.layout import spelling
from sim.trace.readers.tables.table import filled
from sim.units import MICROS

_UNIX_EPOCH_DAY = 25_569  # as spreadsheets number days
_LIKELY_DAYS = (43_831, 51_136)  # 2020 to 2039
_LONGEST_LOG_DAYS = 400
_NUMBER = re.compile(r"\d{1,18}(?:[.,](\d{1,20}))?")
_DIGITS_OF_A_DAY = re.compile(r"20[23]\d[01]\d[0-3]\d")
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)(?!\d)")


class UnitError(FieldError):
    """A fault of the whole column, which no single row shows."""


class TimeColumn:
    """Its methods raise FieldError."""

    def __init__(self, unit: str | None, notes: Notes) -> None:
        self.is_dated: bool | None = None
        self._unit, self._notes = unit, notes
        self._day_first: bool | None = None
        self._is_settled = False

    def settle(self, cells: Sequence[Any], header: str) -> None:
        """From the first rows: what a number counts, and whether the day comes before the month."""
        if self._is_settled:
            return
        texts = [text for text in (str(cell).strip() for cell in cells) if text[:1].isdigit()]
        if orders := [(int(date[1]) > 12, int(date[2]) > 12) for date in map(_YEAR_LAST.match, texts) if date]:
            day_first, month_first = map(any, zip(*orders, strict=True))
            self._day_first = day_first if day_first != month_first else None
        if texts and not self._unit:
            self._unit = "digits" if all(map(_DIGITS_OF_A_DAY.fullmatch, texts)) else self._days_if_so(texts, header)
        self._is_settled = True

    def micros(self, cells: Sequence[Any], header: str) -> Int64s:
        times = None if self._unit in ("days", "ms", "digits") or self._day_first is not None else _plain(cells, header)
        if times is None:
            times = [self._time(cell, header) for cell in cells]
        # Among dates, 0 is one that was never set.
        kinds = {time.dated for time in times if time.dated or time.micros}
        if self.is_dated is None and kinds:
            self.is_dated = next(time.dated for time in times if time.dated or time.micros)
        if kinds - {self.is_dated}:
            raise FieldError(header, "this file mixes dates with seconds from the start")
        return np.array([time.micros for time in times], np.int64)

    def _days_if_so(self, texts: list[str], header: str) -> str | None:
        """Day numbers also read as the seconds of two hours after noon."""
        numbers = np.array([float(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)])
        likely = numbers[(numbers >= _LIKELY_DAYS[0]) & (numbers < _LIKELY_DAYS[1])]
        unset = np.count_nonzero(np.isin(numbers, (0, _UNIX_EPOCH_DAY)))
        if len(likely) <= unset or len(likely) + unset < 0.9 * len(texts):
            return None
        if np.ptp(likely) > _LONGEST_LOG_DAYS and not re.search("date|day|created", spelling(header)):
            raise UnitError(
                header,
                f"{likely[0]:g} could be seconds or a spreadsheet's day number; "
                "say which with --set tables.time_unit=s or tables.time_unit=days",
            )
        self._notes.assume("Times are read as a spreadsheet's day numbers, in UTC (else --set tables.time_unit=s).")
        return "days"

    def _time(self, cell: Any, header: str) -> Time:
        if (content := filled(cell)) is None:
            raise FieldError("time", "is missing")
        text = str(content)
        if self._day_first is not None and (date := _YEAR_LAST.match(text)):
            day, month = (date[1], date[2]) if self._day_first else (date[2], date[1])
            text = f"{date[3] if len(date[3]) == 4 else '20' + date[3]}/{month}/{day}{text[date.end() :]}"
        elif number := _NUMBER.fullmatch(text):
            text = text.replace(",", ".")
            if self._unit == "days":
                return _of_day_number(float(text), len(number[1] or ""), header)
            if self._unit == "ms":
                return parse_time(float(text) / 1000, header)
            if self._unit == "digits":
                text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
        return parse_time(text, header)


def _plain(cells: Sequence[Any], header: str) -> list[Time] | None:
    try:
        return [parse_time(cell, header) for cell in map(str, cells)]
    except FieldError:
        return None


def _of_day_number(number: float, decimals: int, header: str) -> Time:
    """To the second if its decimals allow that, since a gap of 300 s must not become 300.04."""
    seconds = (number - _UNIX_EPOCH_DAY) * 86_400
    if seconds > 100 * LAST_DATE_S:
        raise FieldError(header, f"expected a spreadsheet's day number, got {shown(number)}")
    is_whole = abs(seconds - round(seconds)) <= 86_400 * 10.0**-decimals
    return Time(round(seconds) * MICROS if is_whole else round(seconds * 1000) * 1000, True)
