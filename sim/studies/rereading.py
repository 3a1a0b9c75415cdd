"""Reads a log again for the bodies of some of its requests."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from msgspec import ValidationError

from sim.errors import FieldError
from sim.progress import Progress
from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.hashing import Hashing
from sim.trace.io.sources import Source, find_sources
from sim.trace.reading import Reading
from sim.trace.trace import Trace

OnRequest = Callable[[int, Call, Body, Hashing], None]  # just after the body, which is as logged, was hashed


def reread(trace: Trace, requests: Iterable[int], take: OnRequest, progress: Progress) -> None:
    """`take` is given those that the log still holds, in its order."""
    if not trace.can_reread:
        return
    wanted: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for request in requests:
        wanted[trace.file_of(request)][int(trace.requests.line[request])].append(request)
    needs_all = any(edit.remembers for edits in trace.read_under.text_edits().values() for edit in edits)
    reading = Reading(trace.read_under, lambda source, offset: progress("Reading again", offset, source.size))

    def on_body(source: Source, call: Call, logged: LoggedBody) -> None:
        own = wanted[source.name].get(call.line, ())
        if not logged.body or not (own or needs_all or logged.body.can_be_continued()):
            return
        with contextlib.suppress(FieldError, ValidationError):  # as in the body of a call that failed
            reading.hashing.hash_body(source, call, logged)
            # A line can hold several calls, and the file can have changed since.
            for request in own:
                ids = trace.tree.blocks(trace.requests.tip[request])["id"]
                if call.prompt and np.array_equal(call.prompt.unpacked()["id"], ids):
                    take(request, call, logged.body, reading.hashing)

    names = trace.files_with_bodies if needs_all and wanted else trace.files_with_bodies & wanted.keys()
    for source in find_sources([name for name in trace.file_names if name in names]):
        for _ in reading.calls(source, partial(on_body, source)):
            pass
