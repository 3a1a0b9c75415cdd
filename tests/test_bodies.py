"""What counts as the same prompt, and how big it is."""

import base64
import json
import struct

import msgspec
import pytest
from support import (
    MARK,
    MARK_1H,
    assistant,
    assumed,
    causes,
    counters,
    logged,
    reads,
    run,
    run_bytes,
    text,
    user,
)

from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.scenario import Scenario

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
TOOL = {"name": "find", "description": "t" * 7000, "input_schema": SCHEMA}
BODY = {"tools": [TOOL | MARK], "system": [text("s", **MARK)], "messages": [user(text("m", **MARK))]}
THINKING = {"type": "thinking", "thinking": "hm " * 500, "signature": "x" * 900}


def png(width, height):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(40)
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(header).decode()}
    return {"type": "image", "source": source}


def use(id, **input):
    return {"type": "tool_use", "id": str(id), "name": "find", "input": input}


def outcome(id, **fields):
    return {"type": "tool_result", "tool_use_id": str(id), "content": "ok"} | fields


def tiers_kept(**change):
    """Each tier of BODY is about 2,000 tokens."""
    return reads(run([logged(0, **BODY), logged(10, **BODY | change)]))[1] // 2000


def size(**body):
    return run([logged(0, **body)]).summary.prompt_tokens


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"temperature": 1, "max_tokens": 5, "metadata": {"user_id": "x"}}, 3),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": False}}, 3),
        ({"thinking": {"type": "disabled"}, "speed": "standard", "output_config": {"effort": "high"}}, 3),
        ({"tools": [TOOL | MARK, {"name": "late", "input_schema": {}, "defer_loading": True}]}, 3),
        ({"tools": [dict(reversed(TOOL.items())) | MARK | {"type": "custom"}]}, 3),
        ({"system": [text("x-anthropic-billing-header: cch=1;", 34), *BODY["system"]]}, 3),
        ({"messages": [*BODY["messages"], {"role": "system", "content": "Be brief."}]}, 3),
        ({"tool_choice": {"type": "any"}}, 2),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, 2),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"messages": [user(text("m", **MARK), png(10, 10))]}, 2),
        ({"messages": [assistant(text("m", **MARK))]}, 2),
        ({"speed": "fast"}, 1),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}, TOOL | MARK]}, 1),
        ({"messages": [user(text("m", **MARK), {"type": "document", "citations": {"enabled": True}})]}, 1),
        ({"system": [text("S", **MARK)]}, 1),
        ({"tools": [TOOL | MARK | {"input_schema": dict(reversed(SCHEMA.items()))}]}, 0),
        ({"model": "claude-sonnet-4-5"}, 0),
    ],
)
def test_what_a_change_invalidates(change, kept):
    assert tiers_kept(**change) == kept


def test_spacing_escapes_and_spelled_out_defaults_do_not_count():
    history = [user(text("é")), assistant(use(1, q="é"))]
    first = logged(0, messages=[*history, user(outcome(1, **MARK))])
    same = outcome(1, is_error=False, content=[{"text": "ok", "type": "text", "citations": None, **MARK}])
    second = logged(10, messages=[{"content": "é" * 6960, "role": "user"}, history[1], user(same)])
    result = run_bytes(json.dumps(first) + "\n" + json.dumps(second, ensure_ascii=False, separators=",:"))
    assert counters(result)[1] == (counters(result)[0][1], 0, 3)


@pytest.mark.parametrize(
    "other", [{"b": 2, "a": 1}, {"a": 1, "b": 2, "cache_control": {}}, {"a": 1, "b": 2, "c": None}]
)
def test_a_tool_input_counts_as_written(other):
    inputs = [{"a": 1, "b": 2}, other]
    lines = [logged(9 * n, messages=[user(text("m")), assistant(use(1, **i) | MARK)]) for n, i in enumerate(inputs)]
    assert reads(run(lines)) == [0, 0]


def test_a_run_of_tool_calls_is_one_position():
    calls = [assistant(*map(use, range(30))), user(*map(outcome, range(30)))]
    lines = [
        logged(0, messages=[user(text("m"))], **MARK),
        logged(10, messages=[user(text("m")), *calls], **MARK),
        logged(20, messages=[user(text("m")), *calls, assistant(*[text("x", 5)] * 20)], **MARK),
    ]
    result = run(lines)
    assert reads(result) == [0, 2000, 0]
    assert causes(result)[2] == "lookback"


def test_a_reply_in_the_body_makes_a_turn():
    first, slow = logged(0, messages=[user(text("m"))], **MARK), "latency.prefill_tokens_per_s=10"
    for role, read in ((assistant, 2000), (user, 0)):
        second = logged(1, messages=[user(text("m")), role(text("a", 9)), user(text("q", 9))], **MARK)
        assert reads(run([first, second], slow))[1] == read


@pytest.mark.parametrize(
    ("model", "extra", "kept"),
    [
        ("claude-sonnet-4-5", {}, False),
        ("claude-sonnet-4-6", {}, True),
        (
            "claude-sonnet-4-5",
            {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}},
            True,
        ),
    ],
)
def test_older_models_drop_thinking_at_the_next_user_turn(model, extra, kept):
    history = [user(text("m", **MARK)), assistant(THINKING, use(1)), user(outcome(1))]
    more_tools = [*history, assistant(THINKING, use(2)), user(outcome(2))]
    new_turn = [*more_tools, assistant(text("done", 9)), user(text("next", 9))]
    lines = [logged(10 * n, messages=m, **MARK, **extra) for n, m in enumerate([history, more_tools, new_turn])]
    first, second, third = counters(run(lines, model=model))
    assert second[0] == first[1]
    assert third[0] == (second[0] + second[1] if kept else 2000)


def test_automatic_caching_passes_over_blocks_that_cannot_be_marked():
    assert (
        counters(run([logged(0, messages=[user(text("m")), assistant(THINKING, text("", 0))], **MARK)]))[0][1] == 2000
    )


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ({"messages": [user(*[text("m", **MARK)] * 4)]}, False),
        ({"messages": [user(*[text("m", **MARK)] * 5)]}, True),
        ({"messages": [user(*[text("m", **MARK)] * 4, text("q"))], **MARK}, True),
        ({"messages": [user(text("m", **MARK))], **MARK}, False),
        ({"messages": [user(text("m", **MARK_1H))], **MARK}, True),
        ({"messages": [user(text("m", **MARK_1H), text("q"))], **MARK}, False),
        ({"messages": [user(text("m", **MARK), text("q"))], **MARK_1H}, True),
        ({"messages": [user(text("m", cache_control={"type": "ephemeral", "ttl": "2h"}))]}, True),
        ({"messages": [user(text("m"), text("", 0, **MARK))]}, True),
        ({"messages": [user(text("m")), assistant(THINKING | MARK)]}, True),
        ({"messages": [user(text("m"))], "tools": [TOOL | MARK | {"defer_loading": True}]}, True),
        ({"messages": [user(text("m", **MARK))], "max_tokens": 0}, False),
        ({"messages": [user(text("m", **MARK))], "max_tokens": 0, "stream": True}, True),
    ],
)
def test_refusals(body, refused):
    assert causes(run([logged(0, **body)])) == ["rejected" if refused else "none"]


def test_a_call_that_failed_is_not_billed_whatever_its_model():
    failed = logged(0, **BODY, model="claude-sonet") | {"response": {"type": "error", "error": {"type": "not_found"}}}
    assert causes(run([failed, logged(10, **BODY)])) == ["rejected", "none"]


def test_recorded_totals_size_only_new_blocks():
    one, two = [user(text("m"))], [user(text("m")), assistant(text("a", 35)), user(text("q", 35))]
    lines = [
        logged(0, {"input_tokens": 3003}, messages=one, **MARK),
        logged(9, {"input_tokens": 3103}, messages=two, **MARK),
    ]
    lines.append(logged(19, {"input_tokens": 3110}, messages=two, **MARK))
    result = run(lines)
    assert counters(result) == [(0, 3000, 3), (3000, 100, 3), (3100, 0, 10)]
    assert result.summary.recorded is None
    assert "estimated from the text" not in assumed(result)


def test_a_recorded_size_beats_an_earlier_estimate():
    lines = [
        logged(0, messages=[user(text("m"))], **MARK),
        logged(9, {"input_tokens": 3003}, messages=[user(text("m"))], **MARK),
    ]
    assert counters(run(lines)) == [(0, 3000, 3), (3000, 0, 3)]


def test_recorded_hits_do_not_decide_those_of_the_rules():
    def line(time, read):
        usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": 3000 - read}
        return logged(time, usage, messages=[user(text("m"))], **MARK)

    result = run([line(0, 0), line(10, 0), line(1000, 3000)])
    assert result.simulation.audit.by_rules.read.tolist() == [0, 3000, 0]
    assert reads(result) == [0, 0, 3000]


def test_a_file_by_reference_takes_up_what_the_text_does_not_explain():
    document = {"type": "document", "source": {"type": "file", "file_id": "f"}}
    line = logged(0, {"input_tokens": 90_003}, system=[text("s", **MARK)], messages=[user(document)])
    assert counters(run([line])) == [(0, 2000, 88_003)]


def test_estimates_are_labelled_and_follow_the_tokenizer():
    assert "estimated from the text for 1 request" in assumed(run([logged(0, **BODY)]))
    older, newer = (size(messages=[user(text("m"))], model=m) for m in ("claude-opus-4-6", "claude-opus-4-7"))
    assert older == 2003
    assert newer / older == pytest.approx(1.3, abs=0.01)


def test_tools_bring_the_hidden_prompt():
    bare = {"messages": [user(text("m"))]}
    tools = bare | {"tools": [{"name": "t", "input_schema": {}}]}
    assert 497 < size(**tools) - size(**bare) < 497 + 20
    assert size(**tools, tool_choice={"type": "any"}) - size(**tools) == 589 - 497


@pytest.mark.parametrize(
    ("model", "pixels", "tokens"),
    [
        ("claude-sonnet-4-6", (1000, 1000), 1296),
        ("claude-sonnet-4-6", (2000, 1500), 1564),
        ("claude-opus-5", (2000, 1500), 3888),
    ],
)
def test_images_cost_what_the_vision_guide_says(model, pixels, tokens):
    assert size(messages=[user(png(*pixels))], model=model) == pytest.approx(tokens + 3, abs=5)


def test_remembered_messages_give_the_same_prompt_as_fresh_ones(monkeypatch):
    history = [[user(text("m")), assistant(THINKING, use(n)), user(outcome(n))] for n in range(6)]
    lines = [logged(9 * n, **BODY | {"messages": sum(history[: n + 1], [])}, **MARK) for n in range(6)]  # noqa: RUF017
    remembered = run(lines).requests()
    monkeypatch.setattr("sim.prompt.bodies.pieces._REMEMBERED_BLOCKS", 0)
    assert run(lines).requests() == remembered


@pytest.mark.parametrize(
    "message",
    [
        user(text("m"), text("n", **MARK)),
        user(text("m", **MARK_1H), text("n", **MARK)),
        user(outcome(1, content=[text("r", **MARK)])),
        user(outcome(1, content=[text("r", **MARK)], **MARK)),
        user(text("m", **MARK)) | {"labels": [{"name": "a", **MARK}]},
    ],
)
def test_a_message_whose_marker_has_moved_on_reads_as_if_it_were_new(message):
    moved_on = json.loads("".join(json.dumps(message).rsplit(f", {json.dumps(MARK)[1:-1]}", 1)))
    assert moved_on != message
    model, remembering = Scenario().catalog().model("claude-sonnet-4-6"), BodyEncoder()
    first, second = (msgspec.json.decode(json.dumps({"messages": [sent]}), type=Body) for sent in (message, moved_on))
    remembering.encode(first, model)
    assert remembering.encode(second, model) == BodyEncoder().encode(second, model)
