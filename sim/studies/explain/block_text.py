"""Reads a log again for the text of a few blocks."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from sim.errors import FieldError
from sim.progress import Progress
from sim.prompt.bodies.pieces import BlockText
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.sources import Source, find_sources
from sim.trace.reading import Reading
from sim.trace.trace import Trace

BlockTexts = dict[tuple[int, int], BlockText]  # by request and depth


def read_block_texts(trace: Trace, depths: Mapping[int, set[int]], progress: Progress) -> BlockTexts:
    """Those that the log still holds. `depths` is by request."""
    if not trace.can_reread or not depths:
        return {}
    wanted: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for request in depths:
        wanted[trace.file_of(request)][int(trace.requests.line[request])].append(request)

    reading = Reading(trace.read_under, lambda source, offset: progress("Reading again", offset, source.size))
    found: BlockTexts = {}

    def take_texts(source: Source, call: Call, logged: LoggedBody) -> None:
        requests = wanted[source.name].get(call.line, ())
        if not logged.body or not (requests or logged.body.can_be_continued()):
            return
        with contextlib.suppress(FieldError):  # as in the body of a call that failed
            reading.hashing.hash_body(source, call, logged)
            # A line can hold several calls, and the file can have changed since.
            for request in requests:
                ids = trace.tree.blocks(trace.requests.tip[request])["id"]
                if call.prompt and np.array_equal(call.prompt.unpacked()["id"], ids):
                    texts = reading.hashing.block_texts(call, logged.body)
                    found.update({(request, at): text for at in depths[request] if (text := texts[at - 1])})

    for source in find_sources(sorted(trace.files_with_bodies & wanted.keys())):
        for _ in reading.calls(source, partial(take_texts, source)):
            pass
    return found
