"""OpenTelemetry and Langfuse: which spans are calls, and what their counters mean."""

import json

import logs
import pytest
from logs import T0, api_request, claude_code_event, gen_ai, iso, otlp, span, usage
from reading import column, failures, read, read_files, said, tokens
from support import SONNET

import sim

WARM = gen_ai(usage(4000, 500))
COUNTED = (4503, 4000, 500, 100)


def spans(*each):
    return read([otlp("Spans", *each)])


@pytest.mark.parametrize(
    "names",
    [
        "gen_ai.usage.input_tokens gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_write.input_tokens "
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.prompt_tokens gen_ai.usage.cache_read_input_tokens gen_ai.usage.cache_creation_input_tokens "
        "gen_ai.usage.completion_tokens",
        "llm.token_count.prompt llm.token_count.prompt_details.cache_read llm.token_count.prompt_details.cache_write "
        "llm.token_count.completion",
    ],
)
def test_spellings_as_the_console_exporter_prints_them(names):
    printed = {"name": "chat", "context": {"trace_id": "0x1", "span_id": "0x2"}, "start_time": iso(T0)}
    assert tokens(read(printed | {"attributes": dict(zip(names.split(), COUNTED, strict=True))})) == [COUNTED]


def test_an_instrumentation_that_leaves_the_cache_out_does_so_everywhere():
    large, small = (WARM | {"gen_ai.usage.input_tokens": plain} for plain in (6000, 3))
    assert column(spans(span(T0, "1", large), span(T0 + 9, "2", small)), "recorded_prompt") == [10500, 4503]


def test_nested_spans_of_a_call_count_once_and_an_agents_sum_not_at_all():
    uncounted = {key: value for key, value in WARM.items() if "cache" not in key}
    trace = spans(
        span(T0, "sdk", uncounted, parent="framework"),
        span(T0, "framework", WARM, parent="step"),
        span(T0, "step", {}, parent="agent"),
        span(T0 + 9, "second", WARM, parent="agent"),
        span(T0, "agent", gen_ai(usage(8000, 1000))),
    )
    assert tokens(trace) == [COUNTED] * 2
    assert "Left out 2 spans whose usage is also in the spans inside" in said(trace)


@pytest.mark.parametrize(
    "sign",
    [{"gen_ai.operation.name": "invoke_agent"}, {"gen_ai.harness.name": "x"}, {"gen_ai.usage.input_tokens": 9_000_000}],
)
def test_a_sum_alone_is_no_call(sign):
    with pytest.raises(sim.InputError, match=r"no requests found.*only the sums of many calls"):
        spans(span(T0, "1", WARM | sign))


def test_two_instrumentations_side_by_side_count_once_and_concurrent_calls_twice():
    answered = WARM | {"gen_ai.response.id": "msg_1"}
    first = span(T0, "1", answered)
    assert len(spans(first, span(T0 + 0.002, "2", answered, name="messages.create", traceId="b2"))) == 1
    assert len(spans(first, span(T0 + 0.002, "2", answered))) == 2


def test_a_log_event_of_a_span_is_the_same_call():
    event = {"traceId": "a1", "spanId": "1", "timeUnixNano": str(T0 * 10**9), "attributes": WARM}
    traces, events = otlp("Spans", span(T0, "1", WARM)), otlp("Logs", event)
    assert len(read([traces, events])) == len(read_files({"a": traces, "b": events})) == 1


def test_a_spans_failure_platform_and_tier():
    asked = {"gen_ai.request.model": "gpt-5", "gen_ai.provider.name": "azure.ai.openai"}
    tiers = {"openai.request.service_tier": "priority", "openai.response.service_tier": "flex"}
    trace = spans(span(T0, "1", asked, status={"code": 2}), span(T0 + 9, "2", WARM | asked | tiers))
    assert (failures(trace), column(trace, "speed")) == ([True, False], [None, "flex"])
    assert column(trace, "model") == ["azure/gpt-5"] * 2


def test_claude_codes_events():
    events = [
        api_request(T0, usage(0, 5000), cache_creation_1h_tokens=5000, speed="fast", query_source="repl_main_thread"),
        api_request(T0 + 1, usage(0, 900), speed="normal", query_source="agent:builtin:Explore"),
        claude_code_event("api_error", T0 + 9, status_code=529),
        claude_code_event("tool_result", T0 + 9, success="maybe"),
    ]
    trace = read([otlp("Logs", *events, **{"service.version": "2.1.300"})])
    assert column(trace, "time_us") == [(T0 + n) * 10**6 for n in (0, 1, 9)]
    assert column(trace, "route") == ["main", "subagent", "main"]
    assert (column(trace, "speed"), failures(trace)) == (["fast", None, None], [False, False, True])
    assert (column(trace, "recorded_written_long"), column(trace, "client_version")[0]) == ([5000, 0, 0], "2.1.300")
    assert "no TTL for the writes of 1 request" in said(trace)


BODY = json.dumps({"model": SONNET, "messages": logs.FIRST})


@pytest.mark.parametrize("ids", [{}, {"request_body_id": "b"}])
@pytest.mark.parametrize(
    ("where", "is_used"),
    [
        ({"body": BODY}, True),
        ({"body": BODY[:900]}, False),
        ({"body_ref": "/elsewhere/bodies/b.request.json"}, True),
        ({"body_ref": "../c.request.json"}, False),
    ],
)
def test_claude_codes_bodies_are_used_if_whole_and_at_hand(ids, where, is_used):
    events = [
        claude_code_event("api_request_body", T0, **where, **ids),
        api_request(T0, usage(0, 5000), request_id="r"),
        claude_code_event("api_response_body", T0 + 4, request_id="r", **ids),
    ]
    files = {"a/log": [otlp("Logs", *events)], "a/bodies/b.request.json": BODY, "c.request.json": BODY}
    trace = read_files(files, only="a/log")
    assert (tokens(trace), column(trace, "inferred")) == ([(5003, 0, 5000, 100)], [not is_used])


def test_langfuse_in_every_wrapping():
    generations = [line | {"sessionId": None} for line in logs.LANGFUSE]
    rows = [
        {"id": line["id"], "trace_id": "t", "project_id": "p", "type": "GENERATION", "session_id": "s"}
        | {"start_time": line["startTime"], "provided_model_name": SONNET}
        | {"usage_details": json.dumps(line["usageDetails"])}
        for line in generations
    ]
    download = {"trace": {"sessionId": "s", "observations": generations}, "observations": generations}
    for export in (download, download["trace"], {"data": logs.LANGFUSE, "meta": {}}, rows):
        trace = read(export)
        assert (tokens(trace), column(trace, "session")) == ([(5003, 0, 5000, 100), (5203, 5000, 200, 100)], ["s"] * 2)


@pytest.mark.parametrize(
    "details",
    [
        {"input": 3000, "input_cache_read": 2000, "output": 30, "output_reasoning": 70},
        {"input": 5000, "input_cache_read": 2000, "output": 100, "output_reasoning": 70, "total": 5100},
        {"input": 5000, "prompt_details.cache_read": 2000, "output": 100, "completion_details.reasoning": 70},
        {"input": 3000, "cache_read_input_tokens": 2000, "output": 100},
    ],
)
def test_langfuses_kinds_of_usage(details):
    assert tokens(read([logs.LANGFUSE[0] | {"usageDetails": details}])) == [(5000, 2000, 0, 100)]


def test_langfuse_counts_the_prompt_of_a_failure_itself():
    assert failures(read([logs.LANGFUSE[0] | {"level": "ERROR", "usageDetails": {"input": 900}}])) == [True]
