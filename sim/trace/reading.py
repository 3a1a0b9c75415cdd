"""Reads files into batches of calls that hold no text. No file depends on another, so any process can read any."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from sim.errors import InputError
from sim.scenario import Scenario
from sim.trace.calls import Call, CallBatch, Conversation, batch_of
from sim.trace.hashing import Hashing
from sim.trace.io.sources import DamagedError, Opened, Source, open_source
from sim.trace.notes import Notes
from sim.trace.readers.base import Context, Yielded
from sim.trace.recognition import BrokenJsonError, NotATraceError, OnBody, has_keys_of_a_trace, read_file
from sim.trace.totals import BucketBatch

_BATCH_CALLS, _BATCH_BYTES = 4096, 1 << 20  # the second is of their blocks

Batch = CallBatch | Conversation | BucketBatch


class Reading:
    """Some files, under one scenario. Its methods raise InputError."""

    def __init__(self, scenario: Scenario, on_progress: Callable[[Source, int], None] = lambda *_: None) -> None:
        """`on_progress` hears of the offset reached in each file."""
        self.notes = Notes()
        self.catalog = scenario.catalog()
        self._scenario = scenario
        self._on_progress = on_progress
        self.hashing = Hashing(scenario, self.catalog, self.notes)

    def batches(self, sources: Iterable[Source]) -> Iterator[Batch]:
        """Every call of these files, in their order."""
        held: list[Call] = []
        held_bytes = 0
        for source in sources:
            for found in self.calls(source, partial(self.hashing.hash_body, source)):
                if isinstance(found, Call):
                    if self._can_be_replayed(found):
                        found.file = source.number
                        held.append(found)
                        held_bytes += len(found.prompt.blocks) if found.prompt else 0
                    if len(held) < _BATCH_CALLS and held_bytes < _BATCH_BYTES:
                        continue
                if held:
                    yield batch_of(held)
                    held, held_bytes = [], 0
                if not isinstance(found, Call):
                    yield found
        if held:
            yield batch_of(held)

    def calls(self, source: Source, on_body: OnBody) -> Iterator[Yielded]:
        """What the reader of this file's format yields. Each body is handed to `on_body`, and then let go."""
        with open_source(source, lambda offset: self._on_progress(source, offset)) as opened:
            context = Context(source, self._scenario, self.catalog, self.notes)
            found = read_file(opened, context, on_body)
            if source.in_folder:
                yield from self._first_if_a_trace(found, opened)
            yield from found

    def _first_if_a_trace(self, found: Iterator[Yielded], opened: Opened) -> list[Yielded]:
        """A folder can hold anything. A fault before a file's first call stops the run only if it is a trace."""
        start, unused_fields = opened.first_bytes(), set(self.notes.unused_fields)
        is_opaque = opened.is_parquet() or bool(self._scenario.columns.given())
        try:
            return list(islice(found, 1))
        except DamagedError:
            raise
        except (InputError, UnicodeError) as error:
            has_keys = has_keys_of_a_trace(start.decode(opened.encoding, "replace"))
            if not isinstance(error, NotATraceError) and (has_keys or is_opaque):
                raise
            is_damaged = has_keys and isinstance(error, BrokenJsonError)
            (self.notes.damaged_files if is_damaged else self.notes.unknown_files).append(opened.name)
            self.notes.unused_fields = unused_fields
            return []

    def _can_be_replayed(self, call: Call) -> bool:
        if call.prompt or call.usage.prompt_tokens is not None or call.failed:
            return True
        self.notes.count("Left out {} with neither a whole body nor usage.")
        return False


def is_trace(source: Source) -> bool:
    """Whether a file that was found in a folder is in a known format."""
    reading = Reading(Scenario())
    with contextlib.suppress(InputError):  # a fault in a trace
        next(reading.calls(source, lambda call, body: None), None)
    return not reading.notes.unknown_files
