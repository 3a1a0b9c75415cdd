"""Makes the edits of markers on a whole trace.

Such an edit looks at where markers and places lie only to compare them. So it does the same to all the requests in
which they lie in one order, and it is run on one of each such shape.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.columns import Bools, Int32s, Ints, Uint8s, batches, group_rows
from sim.hosted.client.editing import EditsByRoute
from sim.prompt.edits.edit import Editor, chained
from sim.prompt.edits.markers import Place, PlaceMarkers
from sim.trace.trace import Trace


def with_markers_edited(trace: Trace, edits: EditsByRoute) -> Trace:
    """The requests keep their links, since their prompts are the same."""
    if not edits:
        return trace
    rows, editors = trace.requests, {route: chained(listed) for route, listed in edits}
    placing = {edit for _, listed in edits for edit in listed if isinstance(edit, PlaceMarkers)}
    places = list({place for edit in placing for place in edit.places})
    parts = [_edited(replace(trace, requests=rows.take(batch)), editors, places) for batch in batches(len(rows))]
    markers = np.concatenate([markers for markers, _, _ in parts], dtype=_core.MARKER)
    counts, refusals = (np.concatenate([part[column] for part in parts]) for column in (1, 2))
    if np.array_equal(counts, rows.marker_count) and np.array_equal(refusals, rows.refusal):
        logged = np.arange(len(markers)) + (rows.first_marker - (counts.cumsum() - counts)).repeat(counts)
        if all(np.array_equal(markers[name], trace.markers[name][logged]) for name in ("depth", "is_long")):
            return trace
    markers.flags.writeable = False
    requests = rows.with_columns(first_marker=counts.cumsum() - counts, marker_count=counts, refusal=refusals)
    return replace(trace, requests=requests, markers=markers)


def _edited(trace: Trace, editors: dict[int, Editor], places: list[Place]) -> tuple[NDArray[np.void], Int32s, Uint8s]:
    """The markers, and each request's count of them and its refusal."""
    rows = trace.requests
    marked, is_long = _markers(trace)
    others = [np.zeros(len(rows), np.int32), *(place.depth_in(trace.tree, rows.tip) for place in places)]
    depths = np.column_stack([marked, *others])
    ranks = [(depths < column[:, None]).sum(axis=1, dtype=np.int16) for column in depths.T]
    firsts, shape = group_rows(rows.route, rows.model, rows.api, rows.refusal, rows.marker_count, *is_long.T, *ranks)

    # For each shape: the column of `depths` that has each of its markers, or -1.
    columns, longs = np.full((len(firsts), depths.shape[1]), -1), np.zeros((len(firsts), depths.shape[1]), bool)
    refusals = np.zeros(len(firsts), np.uint8)
    for number, request in enumerate(replace(trace, requests=rows.take(firsts)).each_request()):
        prompt = (editors[request.route](request) if request.route in editors else request).prompt
        assert prompt
        refusals[number], own = prompt.refusal, depths[firsts[number]].tolist()
        for index, (depth, long) in enumerate(prompt.markers):
            columns[number, index], longs[number, index] = own.index(depth), long
    exists = (columns >= 0)[shape]
    markers = np.zeros(np.count_nonzero(exists), _core.MARKER)
    markers["depth"], markers["is_long"] = np.take_along_axis(depths, columns[shape], 1)[exists], longs[shape][exists]
    return markers, exists.sum(axis=1, dtype=np.int32), refusals[shape]


def _markers(trace: Trace) -> tuple[Ints, Bools]:
    """A row for each request, filled up with zeros."""
    rows = trace.requests
    numbers = np.arange(rows.marker_count.max())
    exists = numbers < rows.marker_count[:, None]
    markers = np.zeros(exists.shape, _core.MARKER)
    markers[exists] = trace.markers[(rows.first_marker[:, None] + numbers)[exists]]
    return markers["depth"], markers["is_long"]
