"""Finds the reader of a file from its content, and hands it the records."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from sim.errors import InputError
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Record, Records
from sim.trace.io.sources import Opened
from sim.trace.io.tables import Rows, table_in
from sim.trace.readers import READERS
from sim.trace.readers.base import Context, Reader, Yielded
from sim.trace.readers.tables.usage_table import UsageTableReader, column_of, is_header
from sim.units import counted, some

_RECOGNISE_WITHIN = 200  # records

OnBody = Callable[[Call, LoggedBody], None]


class NotATraceError(InputError):
    pass


def read_file(opened: Opened, context: Context, on_body: OnBody) -> Iterator[Yielded]:
    """Each body is handed to `on_body`, and then let go. Raises InputError."""
    table = table_in(opened, _heads_a_table, column_of)
    return _from_table(table, context, on_body) if table else _from_json(opened, context, on_body)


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
    raise NotATraceError(f"{context.source.name}, line {head[0].line}: {what}; sim reads: {known}")


def _read(
    records: Records, stream: Iterable[Record], reader: Reader, context: Context, on_body: OnBody
) -> Iterator[Yielded]:
    def read(record: bytes, line: int) -> Iterator[Yielded]:
        """A body is parsed as it is hashed, so that is where a fault in its JSON shows."""
        for found in reader.read(record, line):
            yield settled(found)

    def settled(found: Yielded) -> Yielded:
        if isinstance(found, Call):
            if found.served_model:
                found.model = context.catalog.billed_name(found.model, found.served_model)
            if found.body:
                on_body(found, found.body)
                found.body = None
        return found

    yield from records.decoded(stream, read, reader.ready)
    yield from map(settled, reader.finish())
    if skipped := records.skipped:
        name, lines = context.source.name, "lines" if len(skipped) > 1 else "line"
        context.notes.skipped_lines[name] = skipped
        context.notes.assume(
            f"Skipped {counted(len(skipped), 'line')} of {name} as torn or not JSON: {lines} {some(skipped, 20)}."
        )
