"""Reads a log again for the text of a few blocks."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from sim import _core
from sim.progress import Progress
from sim.prompt.blocks import Prompt
from sim.prompt.bodies.pieces import Source
from sim.trace.load import reread
from sim.trace.trace import Trace

Sources = dict[tuple[int, int], Source]  # by request and depth


def read_sources(trace: Trace, depths: Mapping[int, set[int]], progress: Progress) -> Sources:
    """Those that the log still holds. `depths` is by request."""
    if not trace.can_reread or not depths:
        return {}
    wanted: defaultdict[tuple[str | None, int], list[int]] = defaultdict(list)
    for request in depths:
        row = trace.requests[request]
        wanted[trace.name(row["file"]), int(row["line"])].append(request)
    found: Sources = {}

    def on_body(file: str, line: int, prompt: Prompt, sources: Callable[[], list[Source]]) -> None:
        # A line can hold several calls, and the file can have changed since.
        for request in wanted.get((file, line), ()):
            ids = trace.tree.blocks(trace.requests["tip"][request])["id"]
            if np.array_equal(np.frombuffer(prompt.blocks, _core.BLOCK)["id"], ids):
                listed = sources()
                found.update({(request, depth): listed[depth - 1] for depth in depths[request]})

    reread(trace, trace.read_under, progress, on_body)
    return found
