"""The sessions that coding agents keep."""

import logs
import pytest
from logs import T0, iso, transcript_call, usage
from reading import column, failures, read, read_files, said, tokens
from support import SONNET, run

import sim


def codex(time, kind, **payload):
    return {"timestamp": iso(T0 + time), "type": kind, "payload": payload}


def codex_call(time, prompt, seconds=3, kinds=("record", "count")):
    used = {
        "input_tokens": prompt,
        "cached_input_tokens": 0,
        "cache_write_input_tokens": prompt - 3,
        "output_tokens": 9,
    }
    info = {"last_token_usage": used, "total_token_usage": {"input_tokens": prompt}}
    lines = {
        "record": codex(time + seconds, "token_usage_record", usage=used, response_id=f"r{prompt}"),
        "count": codex(time + seconds, "event_msg", type="token_count", info=info),
    }
    return [codex(time, "response_item", type="message", role="user"), *(lines[kind] for kind in kinds)]


def test_a_codex_call_has_a_record_a_count_or_both():
    lines = [codex(0, "session_meta", id="s", cli_version="0.148.0"), codex(0, "turn_context", model="gpt-5.6-terra")]
    for n, kinds in enumerate([("record", "count"), ("record",), ("count",), ("count", "record", "count")]):
        lines += codex_call(10 * n, 2000 + n, kinds=kinds)
    trace = read(lines)
    assert tokens(trace) == [(2000 + n, 0, 1997 + n, 9) for n in range(4)]
    assert column(trace, "client_version") == ["0.148.0"] * 4


def test_codex_keeps_a_service_tier_until_it_changes():
    def tier(time, name):
        return codex(time, "event_msg", type="thread_settings_applied", thread_settings={"service_tier": name})

    context = codex(1, "turn_context", model="gpt-5.4")
    lines = [tier(0, "priority"), context, *codex_call(1, 2000), tier(9, "default"), *codex_call(10, 2100)]
    assert column(read(lines), "speed") == ["priority", None]


@pytest.mark.parametrize("copied_at", [100.01, 0])
@pytest.mark.parametrize("parent", [{"forked_from_id": "p"}, {"source": {"subagent": {"thread_spawn": {}}}}])
def test_a_codex_fork_is_billed_for_its_own_calls(parent, copied_at):
    history = codex_call(copied_at, 2000, seconds=0.01)
    trace = read([codex(100, "session_meta", id="c", **parent), *history, *codex_call(100.1, 2100)])
    assert (column(trace, "recorded_prompt"), column(trace, "time_us")) == ([2100], [T0 * 10**6 + 100_100_000])
    assert "Left out 1 call that a Codex fork copied" in said(trace)


def test_codex_sessions_with_equal_counters_are_distinct():
    assert len(read_files({id: [codex(0, "session_meta", id=id), *codex_call(0, 2000)] for id in "ab"})) == 2


def test_a_transcripts_version_platform_diagnostics_and_errors():
    lines = transcript_call(T0, "msg_bdrk_01", usage(0, 5000), version="2.1.70")
    lines[-1]["message"]["diagnostics"] = {"cache_miss_reason": {"type": "tools_changed"}}
    trace = read([*lines, {"type": "system", "subtype": "api_error", "sessionId": "s"}])
    found = [column(trace, name) for name in ("client_version", "model", "miss_reason")]
    assert found == [["2.1.70"], [f"bedrock/{SONNET}"], ["tools_changed"]]
    assert "Left out 1 error of the API" in said(trace)


def pi_reply(time, **fields):
    reply = logs.PI[1]
    return reply | {"timestamp": iso(time + 1), "message": reply["message"] | {"timestamp": time * 1000} | fields}


def test_pi_tells_errors_from_interruptions_and_mirrored_messages():
    nothing = {"input": 0, "output": 0}
    lines = [
        pi_reply(T0 + 40, usage=nothing, stopReason="error"),
        pi_reply(T0 + 41, usage=nothing, stopReason="aborted"),
        pi_reply(T0 + 42, usage=nothing, provider="openclaw", model="delivery-mirror"),
        pi_reply(T0 + 43, stopReason="aborted", provider="openrouter"),
    ]
    trace = read(logs.PI + lines)
    assert failures(trace) == [False, False, True, False]
    assert column(trace, "model")[-1] == f"openrouter/{SONNET}"
    assert "Left out 1 call with no usage" in said(trace)


def test_a_total_shows_that_pi_left_googles_cached_tokens_in_the_input():
    used = {"input": 5000, "cacheRead": 4000, "cacheWrite": 0, "output": 10, "totalTokens": 5010}
    assert tokens(read([pi_reply(T0, usage=used, model="gemini-2.5-pro")])) == [(5000, 4000, 0, 10)]


def test_gemini_cli_as_lines_and_as_a_document():
    header, asked, reply, _, second = logs.GEMINI_CLI
    with_tools = reply | {"toolCalls": [{"timestamp": iso(T0 + 20)}]}
    lines = [header, asked, reply | {"tokens": None}, reply, with_tools, second, {"$rewindTo": asked["id"]}]
    for trace in (read(lines), read(header | {"messages": [asked, with_tools, second]})):
        assert tokens(trace) == [(5003, 0, 0, 100), (5203, 5003, 0, 100)]
        assert column(trace, "time_us") == [T0 * 10**6, (T0 + 20) * 10**6]


@pytest.mark.parametrize(
    ("model", "total", "output"),
    [("gpt-5", None, 100), ("gpt-5", 1100, 100), ("gpt-5", 1130, 130), ("gemini-2.5-pro", None, 130)],
)
def test_whether_opencodes_output_includes_reasoning(model, total, output):
    used = {"input": 200, "output": 100, "reasoning": 30, "total": total, "cache": {"read": 800, "write": 0}}
    assert tokens(read([logs.OPENCODE[0] | {"modelID": model, "tokens": used}])) == [(1000, 800, 0, output)]


def test_each_step_of_an_opencode_message_is_a_call():
    first, last = ({"type": "step-finish", "tokens": message["tokens"]} for message in logs.OPENCODE)
    parts = [{"type": "tool", "state": {"time": {"end": (T0 + 30) * 1000}}}, first, last]
    info = logs.OPENCODE[0] | {"tokens": last["tokens"]}
    ids = {"id": "prt", "sessionID": "s", "messageID": info["id"]}
    storage = {"message/s/msg_0.json": info} | {f"part/msg_0/{n}.json": part | ids for n, part in enumerate(parts)}
    export = {"info": {"id": "s", "time": {}}, "messages": [{"info": info, "parts": parts}]}
    for trace in (read(export), read_files(storage)):
        assert tokens(trace) == [(5003, 0, 5000, 100), (5203, 5000, 200, 100)]
        assert column(trace, "time_us") == [T0 * 10**6, (T0 + 30) * 10**6]
        assert not trace.assumptions


def test_openhands_names_the_model_of_an_error_only_in_its_files_name():
    error = logs.OPENHANDS[0] | {"response": None, "error": {"type": "RateLimitError"}}
    trace = read_files({f"litellm_proxy__{SONNET}-{T0}.123-ab12-error.json": error})
    assert (column(trace, "model"), failures(trace)) == ([SONNET], [True])


def test_plain_text_prompts_share_what_they_begin_with(tmp_path):
    words = [f"w{n * 7919 % 1000}" for n in range(3000)]
    texts = [" ".join(words), " ".join(words[:1500] + words[:1500]), "x " + " ".join(words)]
    lines = [logs.LMCACHE[0] | {"timestamp": (T0 + 60 * n) * 10**6, "input": text} for n, text in enumerate(texts)]
    result = run(lines)
    sizes = result.trace.requests.prompt_tokens
    assert result.ledger.read.tolist() == pytest.approx([0, sizes[1] / 2, 0], abs=48)
    (tmp_path / "log").write_text(logs.jsonl(lines))
    assert sim.curve(tmp_path / "log").ceiling == pytest.approx(1 / 6, abs=0.01)


@pytest.mark.parametrize(("category", "dollars"), [("cyber", 0), ("bio", 0.003)])
def test_a_refusal_in_a_transcript_is_billed_as_its_category_decides(category, dollars):
    lines = transcript_call(T0, "m", usage(0, 0, plain=1000, output=0))
    lines[-1]["message"] = lines[-1]["message"] | {"stop_reason": "refusal", "stop_details": {"category": category}}
    assert run(lines).summary.cost == pytest.approx(dollars)
