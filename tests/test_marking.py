"""Markers that are edited once for each shape of request are those that each request would get."""

from hypothesis import given
from strategies import native_traces, policies
from support import run

import sim
from sim.hosted.client.editing import edits_at
from sim.hosted.client.marking import with_markers_edited
from sim.hosted.client.policies import Policies
from sim.prompt.edits.edit import Stage, chained


@given(native_traces(), policies())
def test_each_request_gets_what_its_own_edit_gives(lines, settings):
    trace = run(lines).trace
    edits = edits_at(Stage.MARKERS, Policies.of(trace, sim.Scenario.load(set=settings)))
    one_by_one = [chained(dict(edits).get(request.route, ()))(request) for request in trace.each_request()]
    assert [request.prompt for request in with_markers_edited(trace, edits).each_request()] == [
        request.prompt for request in one_by_one
    ]
