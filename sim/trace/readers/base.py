"""What every reader provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from msgspec import Raw

from sim.errors import FieldError
from sim.trace.builder import Builder
from sim.trace.io.times import Time, parse_time

Fields = dict[str, Raw]  # a record, decoded one level deep


class Reader(ABC):
    """Reads every file of its format in a run, one after another, into the builder."""

    name: ClassVar[str]

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._dated: dict[str, bool] = {}

    @staticmethod
    @abstractmethod
    def recognises(record: Fields) -> bool:
        """Whether a file that holds this record is in this format."""

    @abstractmethod
    def add(self, record: bytes, line: int) -> None:
        """Take one record. Raises FieldError, or msgspec's errors before it has changed anything."""

    def add_plain(self, lines: bytes, start: int, line: int) -> tuple[int, int]:
        """An optional fast path: take any number of lines from `start`. Returns the offset reached and their count."""
        return start, 0

    def end_file(self) -> None:  # noqa: B027
        """Add what had to wait for the end of the file."""

    def finish(self) -> None:  # noqa: B027
        """Add what had to wait for the last file."""

    def time(self, value: str | float, field: str) -> Time:
        """Parse a time. A file cannot mix dates with seconds from its start: nothing relates the two."""
        time = parse_time(value, field)
        if self._dated.setdefault(self.builder.file, time[1]) != time[1]:
            raise FieldError(field, "this file mixes dates with seconds from the start")
        return time
