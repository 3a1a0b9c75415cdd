"""Edits of markers and their TTLs."""

import pytest
from spelling import blocks, spelled, with_tools
from support import (
    SONNET,
    assumed,
    causes,
    native,
    reads,
    run,
)

import sim
from sim.prompt.edits.markers import Places


@pytest.mark.parametrize(
    ("prompt", "settings", "sent"),
    [
        ("a!bc.d", ["markers=1,2,last"], "a!b.cd."),
        ("ab!cd", ["markers=last,1"], "a!bcd!"),
        ("abcd", ["markers=-2"], "abc.d"),
        ("a!b!c.d", ["markers=1,2,3,4"], "a!b!c.d."),
        ("ab.cd", ["markers=1"], "a.bcd"),
        ("a.b.c.d", ["long_markers=2"], "a!b!c.d"),
        ("a!b!c!d", ["long_markers=0"], "a.b.c.d"),
        ("abcd", ["markers=tools,2,last", "long_markers=2"], "ab!cd."),  # a place that it lacks still counts
        ("abcd", ["markers=last,1", "long_markers=1"], "a!bcd!"),  # a short TTL cannot come before a long one
        ("a!b.cd", ["ttl=5m"], "a.b.cd"),
    ],
)
def test_markers_and_their_ttls(prompt, settings, sent):
    assert spelled([native(0) | {"blocks": blocks(prompt)}], *(f"client.{setting}" for setting in settings)) == [sent]


@pytest.mark.parametrize(
    ("prompt", "fields", "setting", "mended"),
    [
        ("a.b.c.d.e.", {}, "markers=last", True),
        ("a.b.c.d.e.", {}, "ttl=1h", False),
        ("a.bc!", {}, "ttl=1h", True),
        ("a.bc!", {}, "long_markers=1", True),
        ("abc.", {"refused": "unknown_ttl"}, "ttl=5m", True),
        ("abc.", {"refused": "misplaced_marker"}, "markers=last", True),
        ("abc.", {"refused": "logged_error"}, "markers=1", False),
        ("abc.", {"refused": "bad_prewarm"}, "markers=1", False),
    ],
)
def test_an_edit_mends_only_the_refusals_that_are_its_own(prompt, fields, setting, mended):
    assert (
        causes(run([native(0, **fields) | {"blocks": blocks(prompt)}], f"client.{setting}")) != ["rejected"]
    ) == mended


def test_a_ttl_goes_only_to_the_models_that_offer_it():
    lines = [native(n, ("a", 5000, "5m"), model=model) for n, model in enumerate((SONNET, "gpt-4o", "gpt-4o"))]
    result = run(lines, "client.ttl=1h")
    assert [result.trace.markers_of(n) for n in range(3)] == [[(1, True)], [(1, False)], [(1, False)]]
    assert "A TTL of 1h is not offered to 2 requests." in assumed(result)
    assert "not offered" not in assumed(run(lines[:1], "client.ttl=1h"))
    assert run(lines[1:], "client.long_markers=1", "client.markers=1,2,3,4,5").trace.markers_of(0) == [(1, False)]


@pytest.mark.parametrize(("place", "sent"), [("tools", "ab.stqrx"), ("system", "abst.qrx"), ("turn", "abstq.rx")])
def test_a_marker_goes_to_the_place_that_is_named(place, sent):
    prompt = blocks("ab", "tools") + blocks("st", "system") + blocks("qrx")
    prompt[-2]["reply"] = True
    assert spelled([native(0) | {"blocks": prompt}], f"client.markers={place}") == [sent]


@pytest.mark.parametrize("text", ["0", "head", "1234567", ""])
def test_a_place_that_cannot_be_found_is_refused(text):
    with pytest.raises(ValueError, match="is not none, tools, system, turn, last or a block's number"):
        Places.parse(text)


def test_a_provider_that_needs_no_markers_caches_without_them():
    lines = [native(time, ("a", 1280), model="gpt-4o") for time in (0, 9)]
    assert reads(run(lines, "client.markers=none")) == [0, 1280]


def test_a_ttl_that_no_model_offers_is_refused():
    with pytest.raises(sim.InputError, match=r"client\.ttl=2h: anthropic offers 5m or 1h"):
        run([with_tools(0, "ab.")], "client.ttl=2h")


def test_an_edit_that_cannot_be_made_is_refused_though_another_route_has_none():
    with pytest.raises(sim.InputError, match="a request has at most 4"):
        run([with_tools(0, "ab.", route=route) for route in "xy"], "routes.x.markers=1,2,3,4,5")


def test_edited_markers_cannot_be_written_to():
    trace = run([with_tools(0, "ab.")], "client.ttl=1h").trace
    with pytest.raises(ValueError, match="read-only"):
        trace.markers["depth"][0] = 1
