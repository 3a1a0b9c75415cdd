"""Reads files into batches of calls that hold no text. No file depends on another, so any process can read any."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from sim.errors import FieldError, InputError
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.prompt.edits.edit import chained
from sim.prompt.request import Request
from sim.scenario import Scenario
from sim.trace.calls import Call, CallBatch, Conversation, LoggedBody, batch_of
from sim.trace.io.records import Record, Records
from sim.trace.io.sources import Opened, Source, open_source
from sim.trace.io.tables import Rows, table_in
from sim.trace.notes import Notes
from sim.trace.readers import READERS
from sim.trace.readers.base import Context, Reader, Yielded
from sim.trace.readers.usage_table import UsageTableReader, column_of, is_header
from sim.trace.usage import billed
from sim.units import counted, some

_RECOGNISE_WITHIN = 200  # records
_BATCH_CALLS, _BATCH_BYTES = 4096, 1 << 20  # the second is of their blocks

OnBody = Callable[[Call, LoggedBody], None]


class _NotATraceError(InputError):
    pass


class Reading:
    """Some files, under one scenario. Its methods raise InputError."""

    def __init__(self, scenario: Scenario, on_progress: Callable[[Source, int], None] = lambda *_: None) -> None:
        """`on_progress` hears of the offset reached in each file."""
        self.notes = Notes()
        self.catalog = scenario.catalog()
        self._scenario = scenario
        self._on_progress = on_progress
        self._edit_text = chained(scenario.client.normalize or ())
        self._encoder = BodyEncoder()

    def batches(self, sources: Iterable[Source]) -> Iterator[CallBatch | Conversation]:
        """Every call of these files, in their order."""
        held: list[Call] = []
        held_bytes = 0
        for source in sources:
            for found in self.calls(source, partial(self._hash_body, source)):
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
                table = table_in(opened, _heads_a_table, column_of)
                yield from _from_table(table, context, on_body) if table else _from_json(opened, context, on_body)
            except _NotATraceError:
                if not source.in_folder:
                    raise
                self.notes.unknown_files.append(source.name)

    def edited(self, call: Call, body: Body) -> Request:
        """The request, with the scenario's edits made to its text."""
        return self._edit_text(Request(model=self.catalog.model(call.model), body=body))

    def _can_be_replayed(self, call: Call) -> bool:
        if call.prompt or call.usage.prompt_tokens is not None or call.failed:
            return True
        self.notes.count("Left out {} with neither a whole body nor usage.")
        return False

    def _hash_body(self, source: Source, call: Call, logged: LoggedBody) -> None:
        if logged.body:
            call.usage = billed(call.usage, logged.body)
            if logged.body.prompt_cache_key:  # it partitions OpenAI's cache
                call.scope = f"{call.scope or ''}/{logged.body.prompt_cache_key}"
            try:
                request = self.edited(call, logged.body)
                assert request.body
                call.prompt = self._encoder.encode(request.body, request.model)
            except FieldError as error:
                if not call.failed:  # else that may be why it failed
                    raise error.under(logged.field) from None
            if call.prompt:
                call.prompt.moved_tokens = round(request.moved_tokens * request.model.rules.token_scale)
                self.notes.files_with_bodies.add(source.name)
        if not call.prompt and not call.failed and call.usage.prompt_tokens is not None:
            self.notes.count("The body is missing or cut short for {}, so only the usage is used.")


def is_trace(source: Source) -> bool:
    """Whether a file that was found in a folder is in a known format."""
    reading = Reading(Scenario())
    with contextlib.suppress(InputError):  # a fault in a trace
        next(reading.calls(source, lambda call, body: None), None)
    return not reading.notes.unknown_files


def _heads_a_table(names: list[str]) -> bool:
    return is_header(names) or "@message" in names  # the second is an export from CloudWatch


def _from_table(table: Iterator[Rows], context: Context, on_body: OnBody) -> Iterator[Yielded]:
    first = next(table, None)
    if first is None:
        return
    records, table = Records(context.source.name), chain([first], table)
    reader, _ = _recognise(records, first.as_json(), context)
    if isinstance(reader, UsageTableReader):
        yield from map(reader.read_rows, table)
    else:
        yield from _read(records, chain.from_iterable(rows.as_json() for rows in table), reader, context, on_body)


def _from_json(opened: Opened, context: Context, on_body: OnBody) -> Iterator[Yielded]:
    records = Records(context.source.name)
    stream = records.cut(opened)
    first = next(stream, None)
    if first is None:
        return
    reader, head = _recognise(records, chain([first], stream), context)
    records.offer_lines_to(reader.take_plain_lines)
    yield from _read(records, chain(head, stream), reader, context, on_body)


def _recognise(records: Records, stream: Iterator[Record], context: Context) -> tuple[Reader, list[Record]]:
    """A reader for the first record that any recognises, and the records that were taken to find it."""
    head = []
    for record in islice(stream, _RECOGNISE_WITHIN):
        head.append(record)
        for fields in records.fields(record):
            for reader in READERS:
                if reader.recognises(fields):
                    return reader(context), head
    known = ", ".join(reader.name for reader in READERS)
    what = "not a known trace format" if records.fields(head[0]) else "not JSON or a usage table"
    raise _NotATraceError(f"{context.source.name}, line {head[0].line}: {what}; sim reads: {known}")


def _read(
    records: Records, stream: Iterable[Record], reader: Reader, context: Context, on_body: OnBody
) -> Iterator[Yielded]:
    def read(record: bytes, line: int) -> Iterator[Yielded]:
        """A body is parsed as it is hashed, so that is where a fault in its JSON shows."""
        for found in reader.read(record, line):
            if isinstance(found, Call) and found.body:
                on_body(found, found.body)
                found.body = None
            yield found

    yield from records.decoded(stream, read, reader.ready)
    yield from reader.finish()
    if skipped := records.skipped:
        name, lines = context.source.name, "lines" if len(skipped) > 1 else "line"
        context.notes.skipped_lines[name] = skipped
        context.notes.assume(
            f"Skipped {counted(len(skipped), 'line')} of {name} as torn or not JSON: {lines} {some(skipped, 20)}."
        )
