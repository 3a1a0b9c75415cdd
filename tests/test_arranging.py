"""The edits of `client.arrange`, on bodies. tests/test_edit_laws.py has what holds of them all."""

import json
import re

import pytest
from apps import block, tool, words
from forms import FORMS, body_in, check, head_of, words_in
from hypothesis import given
from hypothesis import strategies as st
from structured_apps import said
from support import MARK, SONNET, assistant, user

import sim
from sim.prompt.edits.arrange import Arrangement
from sim.prompt.edits.arrange.cuts import Labelled, parse_cut


def editor(arrangement):
    edit = sim.RequestEditor(sim.Scenario.load(set=[f"client.arrange={arrangement}"]))

    def edited(session=None, **body):
        sent = edit({"model": SONNET, "max_tokens": 9} | body, session=session)
        assert edit.failures == 0
        return sent

    return edited


def texts(blocks):
    return [each["text"] for each in blocks]


@pytest.mark.parametrize(
    ("cut", "pieces"),
    [
        ("line:1", ["One. Two.\n", "\nQ: three\nfour\n"]),
        ("line:-1", ["One. Two.\n\nQ: three\n", "four\n"]),
        ("para:1", ["One. Two.\n\n", "Q: three\nfour\n"]),
        ("char:5", ["One. ", "Two.\n\nQ: three\nfour\n"]),
        ("each:line", ["One. Two.\n", "\nQ: three\n", "four\n"]),
        (Labelled.of("before", "Q: "), ["One. Two.\n\n", "Q: three\nfour\n"]),
        (Labelled.of("after", "One."), ["One. ", "Two.\n\nQ: three\nfour\n"]),
    ],
)
def test_a_split(cut, pieces):
    sent = editor(f"split@system[0]:{cut}")(system=[block("".join(pieces), True)], messages=[said("user", "Hi")])
    assert sent["system"] == [*map(block, pieces[:-1]), block(pieces[-1], True)]


@given(st.text("ab .\n", max_size=30), st.sampled_from(["char", "line", "para"]), st.integers(-9, 9).filter(bool))
def test_no_cut_parts_a_word_or_leaves_a_blank_piece(text, unit, count):
    for at in parse_cut(f"{unit}:{count}").offsets(text):
        assert re.findall(r"\w+", text[:at]) + re.findall(r"\w+", text[at:]) == re.findall(r"\w+", text)
        assert text[:at].strip()
        assert text[at:].strip()


@given(st.permutations("abcd"), st.sampled_from(["sort", "follow"]))
def test_any_order_of_documents_gives_one_request_with_its_marker_in_place(order, verb):
    edit = editor(f"{verb}@messages[0][0:-1]")
    first, second = (
        edit(messages=[user(*(block(d, d == own[-1]) for d in own), block("?"))]) for own in ("abcd", order)
    )
    assert first == second
    assert ["cache_control" in each for each in second["messages"][0]["content"]] == [False, False, False, True, False]


def test_what_is_sent_last_is_behind_the_automatic_marker():
    body = {"system": [block("Rules."), block("09:15")], "messages": [said("user", "Hi")], **MARK}
    sent = editor("move@system[1]:appended")(**body)
    assert (sent["messages"], "cache_control" in sent) == ([user(block("Hi", True), block("09:15"))], False)
    sent = editor("move@system[1]:appended")(**body, model="claude-opus-4-8")
    assert sent["messages"] == [user(block("Hi", True)), said("system", [block("09:15")])]


def test_nothing_goes_ahead_of_a_result_or_of_the_attribution_block():
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    system = [block("x-anthropic-billing-header: cch=1"), block("One."), block("Two.")]
    sent = editor("move@system[2]:system[0],move@system[2]:messages[-1][0]")(system=system, messages=[user(result)])
    assert (sent["system"], sent["messages"]) == ([system[0], system[2]], [user(result, system[1])])


TURNS = [said("user", "Hi"), said("assistant", "Hello."), said("user", "Help me.")]
SUMMARY = {"system": "Summarise.", "messages": [*TURNS, said("assistant", "Done."), said("user", "Now.")]}


def test_a_side_call_gets_its_conversations_head_and_parameters():
    edit, head = editor("share"), {"tools": [tool("a")], "output_config": {"effort": "low"}, "system": "Rules."}
    edit(**head, messages=TURNS)
    sent = edit(**SUMMARY)
    assert {key: sent[key] for key in head} == head
    assert texts(sent["messages"][-1]["content"]) == ["Now.", "Summarise."]


@pytest.mark.parametrize(
    "earlier",
    [
        [{"system": "Tenant A.", "messages": TURNS[:1]}],
        [{"system": "Tenant A.", "messages": TURNS}, {"system": "Tenant B.", "messages": TURNS}],
        [{"system": "Tenant A.", "messages": TURNS, "session": "another"}],
        [{"system": "Tenant A.", "messages": TURNS, "model": "claude-haiku-4-5"}],
        [{"system": "Rules.", "messages": TURNS, "thinking": {"type": "enabled", "budget_tokens": 4000}}],
        [{"system": "Rules.", "messages": TURNS, "tools": [tool("a")], "tool_choice": {"type": "any"}}],
    ],
)
def test_no_call_gets_a_head_that_may_be_anothers_or_would_change_its_job(earlier):
    edit = editor("share")
    for body in earlier:
        edit(**body)
    assert edit(**SUMMARY)["system"] == "Summarise."


@pytest.mark.parametrize("name", FORMS)
def test_side_calls_and_cut_results_in_every_form(name):
    form, edit = FORMS[name], sim.RequestEditor(sim.Scenario.load(set=["client.arrange=share,freeze@results:1000"]))
    turns = [("user", ["Go."]), ("assistant", ["Which?"]), ("user", ["This."])]
    main = body_in(form, "ab", ["Rules."], turns, ["system"])
    side = body_in(form, "", ["Summarise."], [*turns, ("assistant", ["Done."]), ("user", ["Now."])])
    sent = [edit(body) for body in (main, {key: side[key] for key in side if not key.startswith("tool")})][-1]
    check(form, sent)
    assert head_of(sent) == head_of(main)
    assert {"Rules", "Summarise"} <= words_in(sent).keys()

    turns.append(("tools", ["one"]))
    whole = body_in(form, "ab", ["Rules."], [*turns, ("tools", ["two"])], ["system"])
    edit(body_in(form, "ab", ["Rules."], turns, ["system"]))
    assert edit(json.loads(json.dumps(whole).replace(words("one", 60), "[cut]"))) == whole


def test_results_are_cut_in_batches():
    edit, sent = editor("freeze@results:150"), []
    for turn in range(1, 6):
        messages = [said("user", "Go.")]
        for step in range(turn):
            output = words(step, 500) if step == turn - 1 else "[cut]"
            messages += [
                assistant({"type": "tool_use", "id": f"t{step}", "name": "a", "input": {}}),
                user({"type": "tool_result", "tool_use_id": f"t{step}", "content": output}),
            ]
        sent.append(str(edit(messages=messages)).count("[cut]"))
    assert sent == [0, 0, 2, 2, 4]


def test_a_reminder_stays_only_in_its_own_conversation():
    edit, later = (
        editor("freeze@reminders:1000"),
        [said("user", "Hi"), said("assistant", "Hello."), said("user", "So?")],
    )
    for session in (None, "s"):
        edit(session, messages=[user(block("Balance: 5."), block("Hi"))])
    assert [edit(session, messages=later)["messages"] == later for session in (None, "t", "s")] == [True, True, False]


@pytest.mark.parametrize(
    "setting",
    ["swap@system", "split@system[0]", "split@tools[0]:line:1", "move@messages[0][0]:system[0]", "pad@system[0]:99999"],
)
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(sim.InputError, match=r"client\.arrange.*(should be like|does not begin)"):
        editor(setting)


def test_a_setting_is_spelled_as_it_was_read():
    setting = (
        "split@system[0]:before:9x0123abcd:12,part@messages[-1][0]:end,move@system[1:-1]:messages[0][-1],"
        "sort@system[1:],follow@messages[0][0:-1],pad@system[1]:400,share,freeze@results:50,defer@tools[5:],key"
    )
    assert str(Arrangement.parse(setting)) == setting
