"""Reads files into batches of calls that hold no text. No file depends on another, so any process can read any."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from sim.errors import InputError
from sim.scenario import Scenario
from sim.trace.calls import Call, CallBatch, Conversation, batch_of
from sim.trace.hashing import Hashing
from sim.trace.io.sources import Source, open_source
from sim.trace.notes import Notes
from sim.trace.readers.base import Context, Yielded
from sim.trace.recognition import NotATraceError, OnBody, read_file

_BATCH_CALLS, _BATCH_BYTES = 4096, 1 << 20  # the second is of their blocks


class Reading:
    """Some files, under one scenario. Its methods raise InputError."""

    def __init__(self, scenario: Scenario, on_progress: Callable[[Source, int], None] = lambda *_: None) -> None:
        """`on_progress` hears of the offset reached in each file."""
        self.notes = Notes()
        self.catalog = scenario.catalog()
        self._scenario = scenario
        self._on_progress = on_progress
        self.hashing = Hashing(scenario, self.catalog, self.notes)

    def batches(self, sources: Iterable[Source]) -> Iterator[CallBatch | Conversation]:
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
            try:
                yield from read_file(opened, context, on_body)
            except NotATraceError:
                if not source.in_folder:
                    raise
                self.notes.unknown_files.append(source.name)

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
