"""What every reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from sim.errors import FieldError
from sim.rules import Catalog
from sim.scenario import Scenario
from sim.trace.calls import Call, CallBatch, Conversation
from sim.trace.io.records import Fields
from sim.trace.io.sources import Source
from sim.trace.io.times import Time, parse_time
from sim.trace.notes import Notes
from sim.trace.totals import BucketBatch

Yielded = Call | CallBatch | Conversation | BucketBatch


class Context(NamedTuple):
    source: Source
    scenario: Scenario
    catalog: Catalog
    notes: Notes


class Reader(ABC):
    """Turns the records of one file into calls."""

    name: ClassVar[str]

    def __init__(self, context: Context) -> None:
        self.source, self.scenario, self.catalog, self.notes = context
        self._is_dated: bool | None = None

    @staticmethod
    @abstractmethod
    def recognises(record: Fields) -> bool:
        """Whether a file that holds this record is in this format."""

    @abstractmethod
    def read(self, record: bytes, line: int) -> Iterable[Yielded]:
        """The calls of one record. Raises FieldError, or msgspec's errors before it has changed anything."""

    def take_plain_lines(self, lines: bytes, start: int, line: int) -> tuple[int, int]:
        """An optional fast path: take any number of lines from `start`. Returns the offset reached and their count."""
        return start, 0

    def ready(self) -> Iterable[Yielded]:
        """What the fast path has gathered, if that is enough for a batch."""
        return ()

    def finish(self) -> Iterable[Yielded]:
        """What had to wait for the end of the file."""
        return ()

    def time(self, value: str | float, field: str) -> Time:
        """Parse a time. A file cannot mix dates with seconds from its start: nothing relates the two."""
        time = parse_time(value, field)
        if self._is_dated is None:
            self._is_dated = time.dated
        if time.dated != self._is_dated:
            raise FieldError(field, "this file mixes dates with seconds from the start")
        return time

    def assume_well_placed(self, block_tokens: int) -> None:
        if not self.catalog.on_engine:
            self.notes.assume(
                f"Hashes of {block_tokens:,}-token blocks have no markers; they replay as if markers were well placed."
            )
