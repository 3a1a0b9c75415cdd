"""What `client.normalize` makes of a body's text."""

import pytest
from forms import FORMS, body_in
from support import MARK, SONNET, applied, assistant, counters, logged, run, text, user

import sim
from sim.prompt.edits import memory
from sim.prompt.edits.normalize import Normalize

QUESTION = {"type": "text", "text": "Why?"}


def edited(setting, **body):
    editor = sim.RequestEditor(sim.Scenario.load(set=[f"client.normalize={setting}"]))
    sent = editor({"model": SONNET, "messages": [user(QUESTION)]} | body)
    assert not editor.failures
    return sent


def blocks(*texts):
    return [{"type": "text", "text": said} for said in texts]


@pytest.mark.parametrize(
    ("place", "system", "moved"),
    [
        ("system", ["<clock>", "<clock>"], ["Each <clock>, in order:\n09:00\n10:00"]),
        ("system[0]", ["<clock>", "10:00"], ["<clock>:\n09:00"]),
        ("system[1]", ["09:00", "<clock>"], ["<clock>:\n10:00"]),
        ("system[3]", ["09:00", "10:00"], []),
    ],
)
def test_a_value_moves_from_the_item_that_is_named_to_the_end(place, system, moved):
    sent = edited(f"clock@{place}", system=blocks("09:00", "10:00"))
    assert (sent["system"], sent["messages"]) == (blocks(*system), [user(QUESTION, *blocks(*moved))])


def test_automatic_caching_becomes_a_marker_ahead_of_the_value():
    sent = edited("clock@system,id@system", system="At 09:00 for u1234", **MARK)
    assert sent == {
        "model": SONNET,
        "system": "At <clock> for <id>",
        "messages": [user(QUESTION | MARK, *blocks("<clock>:\n09:00", "<id>:\nu1234"))],
    }


def test_a_marker_for_the_last_block_goes_ahead_of_the_value_too():
    (line,) = applied(
        [logged(0, system="09:00", messages=[user(QUESTION)])], "client.normalize=clock@system", "client.markers=last"
    )
    assert line["request"]["messages"] == [user(QUESTION | MARK, *blocks("<clock>:\n09:00"))]


def test_a_prefill_stays_last():
    sent = edited("clock@system", system="09:00", messages=[user(QUESTION), assistant(*blocks("{"))])
    assert sent["messages"] == [user(QUESTION, *blocks("<clock>:\n09:00")), assistant(*blocks("{"))]


def test_a_system_message_is_numbered_as_in_the_body_and_a_value_follows_a_result_in_a_message_of_its_own():
    body = body_in(FORMS["older chat"], "a", ["At 09:00"], [("user", ["By 10:00"]), ("tools", ["c1"])])
    sent = edited("clock@messages[0]", **body)["messages"]
    assert sent == [
        {"role": "system", "content": "At <clock>"},
        *body["messages"][1:],
        user(*blocks("<clock>:\n09:00")),
    ]


@pytest.mark.parametrize(
    ("cut", "sent"),
    [("[3:-3]", "ab <edit> ef"), ("[3:]", "ab <edit>"), ("[4:-4]", "ab <edit> ef"), ("[6:-3]", "ab cd ef")],
)
def test_a_slice_is_cut_between_words_from_the_longest_text_if_that_is_long_enough(cut, sent):
    assert edited(f"edit@system{cut}", system=blocks("short", "ab cd ef"))["system"] == blocks("short", sent)


def test_names_signed_thinking_and_a_calls_input_keep_their_values():
    reply = assistant(
        {"type": "thinking", "thinking": "At 09:00", "signature": "a1234"},
        {"type": "tool_use", "id": "t1234", "name": "n1234", "input": {"text": "At 09:00"}},
    )
    body = {"tools": [{"name": "n1234"}], "messages": [user(QUESTION), reply, user(QUESTION)]}
    assert edited("clock@messages,id@messages,id@tools", **body) == {"model": SONNET} | body


def test_a_value_in_a_tool_moves_too():
    sent = edited("clock@tools[1]", tools=[{"description": "09:00"}, {"description": "10:00"} | MARK])
    assert sent["tools"] == [{"description": "09:00"}, {"description": "<clock>"} | MARK]


def test_a_recorded_size_grows_by_the_words_that_label_the_value():
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 4000, "cache_read_input_tokens": 0}
    lines = [logged(0, usage, system=[text("At 09:00 ", 90), text("a", **MARK)], messages=[user(QUESTION)])]
    ((_, written, plain),) = counters(run(lines, "client.normalize=clock@system", "logs.carry_misses=false"))
    assert 4003 < written + plain < 4150
    assert plain > 30


def test_each_route_can_have_its_own():
    lines = [logged(0, system="09:00", messages=[user(QUESTION)]) | {"route": route} for route in "ab"]
    assert [line["request"]["system"] for line in applied(lines, "routes.b.normalize=clock@system")] == [
        "09:00",
        "<clock>",
    ]


@pytest.mark.parametrize("text", ["clock", "date@system", "clock@body", "edit@system", "clock@system[3:]"])
def test_a_misspelt_edit_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="should be like clock@system"):
        Normalize.parse(text)


def test_an_edit_that_is_read_equals_the_one_that_was_written():
    edit = Normalize("clock", "system", 0)
    assert Normalize.parse(str(edit)) == edit


def test_what_an_edit_remembers_is_bounded_and_the_least_used_goes_first():
    known = memory.Memory()
    for key in "aba":
        known.put(key, key, memory.MOST_BYTES // 3)
    known.put("c", "c", memory.MOST_BYTES // 3)
    assert list(map(known.get, "abc")) == ["a", None, "c"]
