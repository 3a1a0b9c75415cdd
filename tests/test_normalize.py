"""What `client.normalize` makes of a body's text."""

import json

import msgspec
import pytest

from sim.prompt.bodies.body import Body
from sim.prompt.edits import normalize
from sim.prompt.edits.normalize import Normalize
from sim.prompt.request import Request
from sim.rules import Catalog


def request_of(**body):
    return Request(
        model=Catalog().model(None), body=msgspec.json.decode(json.dumps({"messages": []} | body), type=Body)
    )


def edited(setting, request):
    return Normalize.parse(setting).start()(request)


def system_after(setting, system):
    return msgspec.json.decode(edited(setting, request_of(system=system)).body.system_prompt())


@pytest.mark.parametrize(
    ("place", "sent"),
    [
        ("system", ["<clock>", "<clock>", "<clock>"]),
        ("system[0]", ["<clock>", "10:00", "11:00"]),
        ("system[1]", ["09:00", "<clock>", "11:00"]),
        ("system[3]", ["09:00", "10:00", "11:00"]),
    ],
)
def test_only_the_item_that_is_named_is_edited(place, sent):
    assert system_after(f"clock@{place}", ["09:00", "10:00", "11:00"]) == sent


@pytest.mark.parametrize(
    ("cut", "sent"),
    [("[2:-3]", "ab<edit>efg"), ("[2:]", "ab<edit>"), ("[4:-3]", "abcd<edit>efg"), ("[5:-3]", "abcdefg")],
)
def test_a_slice_is_cut_from_the_longest_text_if_that_is_long_enough(cut, sent):
    assert system_after(f"edit@system{cut}", ["short", "abcdefg"]) == ["short", sent]


@pytest.mark.parametrize("part", ["tools", "system", "messages"])
def test_a_request_with_nothing_to_take_out_is_passed_on_as_it_is(part):
    steady = request_of(tools=[{"description": "a"}], system="b", messages=[{"content": "c"}])
    for request in (steady, request_of(), Request(model=steady.model)):
        assert edited(f"clock@{part}", request) is request


@pytest.mark.parametrize("text", ["clock", "date@system", "clock@body", "edit@system", "clock@system[3:]"])
def test_a_misspelt_edit_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="should be like clock@system"):
        Normalize.parse(text)


def test_an_edit_that_is_read_equals_the_one_that_was_written():
    edit = Normalize("clock", "system", 0)
    assert Normalize.parse(str(edit)) == edit


def test_values_that_are_not_text_are_left_as_they_are():
    assert system_after("clock@system", [1_790_000_000, None, "09:00"]) == [1_790_000_000, None, "<clock>"]


def test_text_that_comes_again_is_edited_once_until_too_much_is_remembered(monkeypatch):
    monkeypatch.setattr(normalize, "_REMEMBERED_BYTES", 2 * len('"09:00"'))
    editor = Normalize.parse("clock@system").start()
    first, _, remembered, _, forgotten = (
        editor(request_of(system=time)).body.system for time in ("09:00", "10:00", "09:00", "11:00", "09:00")
    )
    assert remembered is first
    assert forgotten is not first
    assert forgotten == first
