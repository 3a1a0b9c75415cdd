"""What holds of every edit, made on real bodies in every API's form."""

import json

import pytest
from forms import check, replies_in, request_logs, words_in
from hypothesis import given, settings
from hypothesis import strategies as st
from support import applied, run

import sim

ARRANGEMENTS = [
    "split@system[0]:line:1,move@system[0]:last",
    "split@system[0]:line:1,move@system[0]:system[-1]",
    "split@system[0]:line:-1,move@system[-1]:messages[0][0]",
    "split@system[0]:char:-900",
    "move@system[-1]:appended",
    "move@messages[-1][0]:messages[-1][-1]",
    "move@messages[0][0]:last",
    "part@system[0]:end",
    "sort@messages[-1][0:]",
    "follow@messages[0][0:]",
    "pad@system[0]:400",
    "share",
    "freeze@results:50",
    "freeze@reminders:100",
    "defer@tools[1:]",
]
EDITS = {
    "arrange": ARRANGEMENTS,
    "normalize": [
        "clock@system",
        "clock@messages",
        "id@messages,key_order@tools",
        "whitespace@system",
        "edit@system[8:-9]",
    ],
    "keep": ["tool_order", "tools", "history", "parameters", "model", "model,parameters,tools,tool_order,history"],
    "markers": ["none", "last", "system", "system,last", "tools,system,turn,last", "2,-2,last"],
    "long_markers": [0, 1, 4],
}
ACTIONS = {"keep_alive": ["1h"], "ping": ["head"], "hold_bursts": ["true"], "prewarm": ["true"]}

few = settings(max_examples=settings().max_examples // 4)


def policies(choices):
    keys = st.sets(st.sampled_from(sorted(choices)), min_size=1, max_size=3)
    pairs = keys.flatmap(lambda keys: st.fixed_dictionaries({k: st.sampled_from(choices[k]) for k in sorted(keys)}))
    return pairs.map(lambda values: [f"client.{key}={value}" for key, value in values.items()])


def bodies(lines):
    return [line["request"] for line in lines if "added" not in line]


def is_subsequence(few, many):
    rest = iter(many)
    return all(item in rest for item in few)


@few
@given(request_logs(), policies(EDITS))
def test_an_edit_keeps_every_word_and_turn_and_gives_what_the_provider_accepts(log, policy):
    form, lines = log
    for before, after in zip(bodies(lines), bodies(applied(lines, *policy)), strict=True):
        check(form, before)
        check(form, after)
        assert not words_in(before) - words_in(after)
        assert is_subsequence([ids for _, ids in replies_in(before) if ids], [ids for _, ids in replies_in(after)])
        assert is_subsequence(replies_in(before), replies_in(after)) or any("history" in key for key in policy)
        assert after["temperature"] == before["temperature"]


@few
@given(request_logs(), policies(EDITS | ACTIONS))
def test_the_applied_log_costs_what_its_replay_promised(log, policy):
    form, lines = log
    sent, promised = applied(lines, *policy), run(lines, *policy)
    for line in sent:
        check(form, line["request"])
    # A call of the client's own is priced with 8 plain tokens, whatever its few words come to.
    slack = 1e-4 * sum("added" in line for line in sent)
    assert run(sent).summary.cost == pytest.approx(promised.summary.cost, rel=2e-3, abs=slack)


@few
@given(request_logs(), policies(EDITS), st.integers(1, 5))
def test_no_edit_depends_on_a_later_request_and_a_live_one_gives_the_same(log, policy, count):
    _, lines = log
    whole = bodies(applied(lines, *policy))
    assert bodies(applied(lines[:count], *policy)) == whole[:count]
    editor = sim.RequestEditor(sim.Scenario.load(set=policy))
    live = [editor(line["request"], session=line["session"]) for line in lines]
    assert editor.failures == 0
    assert json.dumps(live) == json.dumps(whole)
