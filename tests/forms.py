"""One conversation in each API's form, and what each API demands of a body. It shares no code with sim."""

import json
import re
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from apps import words
from hypothesis import strategies as st
from support import SONNET


class Form(NamedTuple):
    api: str
    model: str
    other_model: str
    marker: str | None
    long_ttl: str | None = None


FORMS = {
    "messages": Form("messages", SONNET, "claude-opus-4-8", "cache_control", "1h"),
    "converse": Form("converse", "us.anthropic.claude-sonnet-4-6", "us.anthropic.claude-opus-4-8", "cachePoint", "1h"),
    "gateway": Form("chat", "anthropic/claude-sonnet-4.6", "anthropic/claude-opus-4.8", "cache_control", "1h"),
    "chat": Form("chat", "gpt-5.6-sol", "gpt-5.6-terra", "prompt_cache_breakpoint"),
    "responses": Form("responses", "gpt-5.6-sol", "gpt-5.6-terra", "prompt_cache_breakpoint", "12h"),
    "older chat": Form("chat", "gpt-5", "gpt-4o", None),
    "gemini": Form("gemini", "gemini-2.5-pro", "gemini-2.5-flash", None),
}
_MARKERS = {"cache_control": {"type": "ephemeral"}, "cachePoint": {"type": "default"}}
_CHOICES = {"messages": {"type": "none"}, "chat": "none", "responses": "none"}


def body_in(form, tools, system, turns, marked=(), model=None, declines_tools=False):
    """A turn is ("user" or "assistant", texts), or ("tools", ids): a reply with those calls, and then their results.

    `marked` can have "system", "last" and "automatic".
    """
    api, marker = form.api, _MARKERS.get(form.marker, {"mode": "explicit"})

    def content(texts, is_marked=False, role="user"):
        kind = {"responses": "output_text" if role == "assistant" else "input_text"}.get(api, "text")
        blocks = [{"text": text} if api in ("converse", "gemini") else {"type": kind, "text": text} for text in texts]
        if is_marked and form.marker == "cachePoint":
            return [*blocks, {"cachePoint": marker}]
        if is_marked and form.marker:
            return [*blocks[:-1], blocks[-1] | {form.marker: marker}]
        return texts[0] if len(texts) == 1 and api not in ("converse", "gemini") else blocks

    messages = []
    for index, (role, said) in enumerate(turns):
        if role == "tools":
            messages += _tool_turns(api, said)
        elif api == "gemini":
            messages.append({"role": "user" if role == "user" else "model", "parts": content(said)})
        else:
            messages.append(
                {"role": role, "content": content(said, "last" in marked and index == len(turns) - 1, role)}
            )
    head, listed = content(system, "system" in marked), [_tool(api, name) for name in tools]
    body = {
        "messages": {"max_tokens": 100, "tools": listed, "system": head, "messages": messages},
        "converse": {"toolConfig": {"tools": listed}, "system": head, "messages": messages},
        "chat": {"tools": listed, "messages": [{"role": "system", "content": head}, *messages]},
        "responses": {"tools": listed, "instructions": head, "input": messages}
        if isinstance(head, str)
        else {"tools": listed, "input": [{"role": "developer", "content": head}, *messages]},
        "gemini": {"tools": listed, "systemInstruction": {"parts": head}, "contents": messages},
    }[api] | {"modelId" if api == "converse" else "model": model or form.model, "temperature": 0.5}
    if "automatic" in marked and form.marker == "cache_control":
        body["cache_control"] = marker
    return body | ({"tool_choice": _CHOICES[api]} if declines_tools and api in _CHOICES else {})


def _tool(api, name):
    named, schema = {"name": name, "description": words(name, 70)}, {"type": "object", "properties": {}}
    return {
        "messages": named | {"input_schema": schema},
        "converse": {"toolSpec": named | {"inputSchema": {"json": schema}}},
        "chat": {"type": "function", "function": named | {"parameters": schema}},
        "responses": {"type": "function", "parameters": schema} | named,
        "gemini": {"functionDeclarations": [named | {"parameters": schema}]},
    }[api]


def _tool_turns(api, ids):
    def each(make):
        return [make(id, f"Seen at 09:15 {words(id, 60)}") for id in ids]

    def pair(call, result, reply="assistant", key="content"):
        return [{"role": reply, key: each(call)}, {"role": "user", key: each(result)}]

    if api == "messages":
        return pair(
            lambda id, _: {"type": "tool_use", "id": id, "name": "a", "input": {"at": "09:15"}},
            lambda id, text: {"type": "tool_result", "tool_use_id": id, "content": text},
        )
    if api == "converse":
        return pair(
            lambda id, _: {"toolUse": {"toolUseId": id, "name": "a", "input": {}}},
            lambda id, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
        )
    if api == "gemini":
        return pair(
            lambda id, _: {"functionCall": {"id": id, "name": "a", "args": {}}},
            lambda id, text: {"functionResponse": {"id": id, "name": "a", "response": {"output": text}}},
            "model",
            "parts",
        )
    function = {"name": "a", "arguments": '{"at": 1790000000}'}
    if api == "responses":
        calls = each(lambda id, _: {"type": "function_call", "call_id": id} | function)
        return calls + each(lambda id, text: {"type": "function_call_output", "call_id": id, "output": text})
    calls = each(lambda id, _: {"id": id, "type": "function", "function": function})
    results = each(lambda id, text: {"role": "tool", "tool_call_id": id, "content": text})
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


@st.composite
def request_logs(draw):
    """A form, and a log in it of conversations with the faults that edits are for."""
    form = FORMS[draw(st.sampled_from(sorted(FORMS)))]
    marked = draw(st.sampled_from([(), ("system",), ("system", "last"), ("last",), ("system", "automatic")]))
    faults = draw(st.sets(st.sampled_from(["clock", "tools", "window", "summary", "model", "parameter"]), max_size=3))
    has_two_blocks, histories, lines, time = draw(st.booleans()), {}, [], 1_790_000_000
    for number in range(draw(st.integers(1, 6))):
        time += draw(st.sampled_from([0, 20, 20, 400]))
        session = draw(st.sampled_from("sst"))
        history = histories.setdefault(session, [])
        if history and draw(st.booleans()):
            history.append(("tools", [f"call{number}{n}" for n in range(draw(st.integers(1, 2)))]))
        else:
            history += [("assistant", [words((number, "reply"), 40)])] * bool(history)
            history.append(("user", [words((number, n), 90) for n in range(draw(st.integers(1, 3)))]))
        asked = [index for index, (role, _) in enumerate(history) if role == "user"]
        if "summary" in faults and len(asked) > 2:
            history[: asked[-1]] = [("user", [words((number, "summary"), 20)]), ("assistant", [f"Noted {number}."])]
        turns = history[asked[-2:][0] :] if "window" in faults and "summary" not in faults else history
        rules = f"It is 09:{number if 'clock' in faults else 0:02} in café 7.\n{words('rules', 1100)}\nBe brief."
        tools = draw(st.permutations("abc"))[: draw(st.integers(2, 3))] if "tools" in faults else "abc"
        model = form.other_model if "model" in faults and draw(st.booleans()) else None
        system = [rules, words("more", 50)] if has_two_blocks else [rules]
        body = body_in(form, tools, system, turns, marked, model, "parameter" in faults and draw(st.booleans()))
        lines.append({"timestamp": time, "session": session, "request": body})
    return form, lines


def objects(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(item)


def turns_of(body):
    return body.get("messages") or body.get("input") or body.get("contents") or []


def head_of(body):
    return [body.get(key) for key in ("toolConfig", "tools", "system", "instructions", "systemInstruction")]


def words_in(body):
    """Of its prose: its texts, results and descriptions."""
    keys = ("text", "content", "output", "description", "system", "instructions")
    texts = [item[key] for item in objects(body) for key in keys if isinstance(item.get(key), str)]
    return Counter(word for text in texts for word in re.findall(r"\w+", text))


def is_reply(message):
    return message.get("role") in ("assistant", "model") or message.get("type") == "function_call"


def replies_in(body):
    """The conversation's skeleton, which no edit may reorder."""
    return [(sorted(words_in(message)), sorted(_ids(message))) for message in turns_of(body) if is_reply(message)]


def _ids(value):
    return [item[key] for item in objects(value) for key in item if re.fullmatch(r"(.*_)?id|toolUseId", key)]


def check(form, body):
    """Raises AssertionError for what the API would refuse."""
    messages = turns_of(body)
    assert messages
    assert not is_reply(messages[-1])
    assert all(item["text"].strip() for item in objects(body) if isinstance(item.get("text"), str))
    assert all(m.get("content") or m.get("parts") or m.get("tool_calls") or m.get("call_id") for m in messages)
    names = [item["name"] for item in objects(head_of(body)[:2]) if "name" in item]
    assert len(names) == len(set(names))
    assert isinstance(body.get("instructions", ""), str)

    calls = []
    for reply, turn in groupby(messages, is_reply):
        turn = list(turn)
        if reply:
            calls = _ids(turn)
            continue
        blocks = [block for message in turn for block in _blocks(message)]
        assert _ids(blocks[: len(calls)]) == _ids(blocks) == calls  # the results, before anything else
    for item in objects(body):
        if "arguments" in item:
            json.loads(item["arguments"])
    if form.api == "responses":
        assert all(item.get("type") != "text" for item in objects(messages))
    if form.api in ("converse", "gemini"):
        assert all(len(block) == 1 for message in messages for block in _blocks(message))
    _check_markers(form, body)


def _blocks(message):
    content = message.get("content") or message.get("parts")
    if message.get("role") == "tool" or not isinstance(content, list):
        return [message]
    return [block for block in content if "cachePoint" not in block]


def _check_markers(form, body):
    prompt = [*objects([head_of(body), turns_of(body)]), {key: body[key] for key in body if key == "cache_control"}]
    names = {"cache_control", "cachePoint", "prompt_cache_breakpoint"}
    assert {key for item in prompt for key in item if key in names} <= {form.marker}
    ttls = [item[form.marker].get("ttl") for item in prompt if form.marker in item]
    assert {*ttls, body.get("prompt_cache_options", {}).get("ttl")} <= {None, "5m", "30m", form.long_ttl}
    if form.marker == "prompt_cache_breakpoint":
        assert all(item["type"] in ("text", "input_text") for item in prompt if form.marker in item)
        return
    assert "prompt_cache_options" not in body
    assert len(ttls) <= 4
    is_long = [ttl == "1h" for ttl in ttls]
    assert is_long == sorted(is_long, reverse=True)
    assert form.api != "converse" or "cache_control" not in body
