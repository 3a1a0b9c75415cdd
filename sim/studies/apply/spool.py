"""Reads a log again for its bodies, and keeps them on disk, since a log need be neither in order nor small."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from sim.errors import InputError
from sim.files import PathLike
from sim.progress import Progress
from sim.prompt.blocks import Blocks
from sim.prompt.bodies.whole import Fields, edited_fields
from sim.trace.calls import Call, Label, LoggedBody
from sim.trace.io.sources import Source, find_sources
from sim.trace.reading import Reading
from sim.trace.trace import Trace


class Extent(NamedTuple):
    offset: int
    size: int


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0

    def add(self, fields: Fields) -> Extent:
        json = msgspec.json.encode(fields)
        if b"\n" in json or b"\r" in json:  # between values, as in a log that was laid out for reading
            json = msgspec.json.format(json, indent=-1)
        self._file.seek(self._end)
        self._end += self._file.write(json)
        return Extent(self._end - len(json), len(json))

    def __getitem__(self, extent: Extent) -> bytes:
        self._file.seek(extent.offset)
        return self._file.read(extent.size)


@contextmanager
def spool_beside(out: PathLike) -> Iterator[Spool]:
    """The text goes only to the disk that the user chose for it, in a file with no name. Raises InputError."""
    try:
        with tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(out))) as file:
            yield Spool(file)
    except OSError as error:
        raise InputError(f"{out}: cannot write: {error.strerror or error}") from None


class Spooled(Struct, gc=False):
    """A request's body after its edits of text, and what else its line is to say."""

    body: Extent
    sent_last: int
    model: str | None
    scope: Label
    ttft_s: float | None


def spool_bodies(trace: Trace, spool: Spool, progress: Progress) -> dict[int, Spooled]:
    """By request, for those that have a whole body. Raises InputError."""
    rows = trace.requests
    # A line can hold several calls, and a call can be logged twice.
    wanted: defaultdict[tuple[str, int, int], list[int]] = defaultdict(list)
    for request in np.flatnonzero(~rows.inferred & (rows.api != 0)).tolist():
        prompt = _digest(trace.tree.blocks(rows.tip[request]))
        wanted[trace.file_of(request), int(rows.line[request]), prompt].append(request)

    reading = Reading(trace.read_under, lambda source, offset: progress("Reading again", offset, source.size))
    found: dict[int, Spooled] = {}

    def take(source: Source, call: Call, logged: LoggedBody) -> None:
        reading.hashing.hash_body(source, call, logged)
        requests = call.prompt and wanted.get((source.name, call.line, _digest(call.prompt.unpacked())))
        if not (requests and logged.body):
            return
        request = min(requests, key=lambda request: abs(int(rows.time_us[request]) - call.time.micros))
        requests.remove(request)
        edited = reading.hashing.edited
        body = spool.add(edited_fields(logged.whole(), edited.body if edited and edited.body else logged.body))
        # An upstream has a cache of its own, which a request log can say only by its scope.
        scope = call.scope if call.upstream in (None, call.scope) else f"{call.scope or ''}/{call.upstream}".lstrip("/")
        model = trace.model_of(request).name if call.model or trace.read_under.model else None
        found[request] = Spooled(body, edited.sent_last if edited else 0, model, scope, call.ttft_s)

    # Every file, in the same order as before, so that edits which remember see the same requests.
    for source in find_sources(
        [name for name in trace.file_names if name in trace.files_with_bodies], trace.file_sizes
    ):
        for _ in reading.calls(source, partial(take, source)):
            pass
    return found


def _digest(blocks: Blocks) -> int:
    return xxh3_64_intdigest(blocks["id"].tobytes())
