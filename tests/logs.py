"""A small, valid log in each format. Each holds the same two calls: a write of 5,000 tokens, then a read of them."""

import json
from datetime import UTC, datetime

from support import MARK, SONNET, assistant, jsonl, text, user

T0 = 1_790_000_000
SECRET = "zebra"
FIRST = [user(text(SECRET + " ", **MARK))]
SECOND = [user(text(SECRET + " ")), assistant(text("a", 40)), user(text("q", 40, **MARK))]


def usage(read, written, plain=3, output=100, long=0):
    return {
        "input_tokens": plain,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": {"ephemeral_5m_input_tokens": written - long, "ephemeral_1h_input_tokens": long},
        "output_tokens": output,
    }


CALLS = [(T0, FIRST, usage(0, 5000)), (T0 + 30, SECOND, usage(5000, 200))]


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def transcript_call(time, id, counters, session="s", parent=None, **fields):
    """A user line, and two seconds later the first of two lines of the reply."""
    common = {"sessionId": session, "isSidechain": False} | fields
    message = {"id": id, "model": SONNET, "usage": counters, "content": [text(SECRET, 20)]}
    return [
        common | {"type": "user", "timestamp": iso(time), "uuid": f"{id}u", "parentUuid": parent},
        *(
            common
            | {"type": "assistant", "timestamp": iso(time + 2 + n), "uuid": f"{id}{n}", "message": message}
            | {"parentUuid": f"{id}{n - 1}" if n else f"{id}u", "requestId": f"r{id}"}
            for n in range(2)
        ),
    ]


def _stream(counters):
    start = {"type": "message_start", "message": {"usage": counters | {"output_tokens": 1}}}
    delta = {"type": "message_delta", "usage": {"output_tokens": counters["output_tokens"]}}
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in (start, delta))


def _whole(counters):
    return sum(counters[key] for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"))


REQUEST_LOG = [
    {"timestamp": iso(time), "request": {"model": SONNET, "messages": messages}, "response": {"usage": counters}}
    for time, messages, counters in CALLS
]
CLAUDE_CODE = [line for n, (time, _, used) in enumerate(CALLS) for line in transcript_call(time, f"m{n}", used)]
CLAUDE_TRACE = [
    {
        "request": {
            "timestamp": time,
            "url": "https://api.anthropic.com/v1/messages?beta=true",
            "headers": {"x-api-key": SECRET},
            "body": {"model": SONNET, "messages": messages},
        },
        "response": {"timestamp": time + 2, "status_code": 200, "body_raw": _stream(counters)},
    }
    for time, messages, counters in CALLS
]
LITELLM = [
    {
        "call_type": "acompletion",
        "startTime": time,
        "completionStartTime": time + 1.5,
        "endTime": time + 4,
        "model": SONNET,
        "messages": messages,
        "model_parameters": {},
        "session_id": "s",
        "metadata": {
            "usage_object": {"prompt_tokens": _whole(counters), "completion_tokens": 100}
            | {key: counters[key] for key in ("cache_read_input_tokens", "cache_creation_input_tokens")}
        },
    }
    for time, messages, counters in CALLS
]
BEDROCK = [
    {
        "schemaType": "ModelInvocationLog",
        "timestamp": iso(time),
        "accountId": "123456789012",
        "region": "us-east-1",
        "modelId": "global.anthropic.claude-sonnet-4-6",
        "input": {"inputBodyJson": {"messages": messages}},
        "output": {"outputBodyJson": {"usage": counters}},
    }
    for time, messages, counters in CALLS
]


def otlp(kind, *records, **resource):
    """A batch of spans or log records, whose attributes are given as plain objects."""

    def wrapped(attributes):
        types = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
        return [{"key": k, "value": {types[type(v)]: str(v) if type(v) is int else v}} for k, v in attributes.items()]

    records = [record | {"attributes": wrapped(record["attributes"])} for record in records]
    scope = {"scope": {"name": "test"}, "spans" if kind == "Spans" else "logRecords": records}
    return {f"resource{kind}": [{"resource": {"attributes": wrapped(resource)}, f"scope{kind}": [scope]}]}


def span(time, id, attributes, parent=None, seconds=2, name="chat", **fields):
    times = {"startTimeUnixNano": str(round(time * 1e3) * 10**6), "endTimeUnixNano": str(int(time + seconds) * 10**9)}
    return (
        {"traceId": "a1", "spanId": id, "parentSpanId": parent, "name": name, "attributes": attributes} | times | fields
    )


def gen_ai(counters):
    return {
        "gen_ai.request.model": SONNET,
        "gen_ai.usage.input_tokens": _whole(counters),
        "gen_ai.usage.cache_read.input_tokens": counters["cache_read_input_tokens"],
        "gen_ai.usage.cache_creation.input_tokens": counters["cache_creation_input_tokens"],
        "gen_ai.usage.output_tokens": counters["output_tokens"],
    }


def claude_code_event(name, time, **attributes):
    common = {"event.name": name, "event.timestamp": iso(time), "session.id": "s", "model": SONNET}
    return {"body": {"stringValue": f"claude_code.{name}"}, "attributes": common | attributes}


def api_request(time, counters, **attributes):
    """Logged as the call ends."""
    read, written = counters["cache_read_input_tokens"], counters["cache_creation_input_tokens"]
    counts = {"input_tokens": 3, "cache_read_tokens": read, "cache_creation_tokens": written, "output_tokens": 100}
    return claude_code_event("api_request", time + 4, duration_ms=4000, **counts, **attributes)


def _named(counters, *names):
    """Under a format's own names for plain input, reads, writes and output."""
    keys = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    return {name: counters[key] for name, key in zip(names, keys, strict=True)}


OPENTELEMETRY = [otlp("Spans", span(time, f"b{n}", gen_ai(used))) for n, (time, _, used) in enumerate(CALLS)]
CLAUDE_CODE_EVENTS = [otlp("Logs", api_request(time, used)) for time, _, used in CALLS]
LANGFUSE = [
    {"id": f"o{n}", "traceId": "t", "type": "GENERATION", "startTime": iso(time), "model": SONNET, "sessionId": "s"}
    | {"usageDetails": _named(used, "input", "input_cached_tokens", "input_cache_creation", "output")}
    for n, (time, _, used) in enumerate(CALLS)
]
HELICONE = [
    {"request_id": f"h{n}", "request_created_at": iso(time), "response_status": 200, "provider": "ANTHROPIC"}
    | {"request_body": {"model": SONNET, "messages": messages}}
    | _named(used, "prompt_tokens", "prompt_cache_read_tokens", "prompt_cache_write_tokens", "completion_tokens")
    for n, (time, messages, used) in enumerate(CALLS)
]
HAR_ENTRIES = [
    {
        "startedDateTime": iso(time),
        "time": 3000,
        "request": {
            "method": "POST",
            "url": "https://api.anthropic.com/v1/messages",
            "headers": [{"name": "User-Agent", "value": "claude-cli/2.1.70 (external, cli)"}],
            "postData": {"text": json.dumps({"model": SONNET, "messages": messages})},
        },
        "response": {"status": 200, "content": {"text": _stream(used)}},
    }
    for time, messages, used in CALLS
]
PI = [
    {"type": "session", "id": "s", "timestamp": iso(T0), "cwd": "/"},
    *(
        {
            "type": "message",
            "timestamp": iso(time + 9 - n),
            "message": {"role": "assistant", "provider": "anthropic", "model": SONNET, "timestamp": time * 1000}
            | {"usage": _named(used, "input", "cacheRead", "cacheWrite", "output"), "stopReason": "stop"},
        }
        for n, (time, _, used) in enumerate(CALLS)
    ),
]
OPENCODE = [
    {"id": f"msg_{n}", "sessionID": "s", "role": "assistant", "providerID": "anthropic", "modelID": SONNET}
    | {"time": {"created": time * 1000}, "tokens": {"input": 3, "output": 100, "cache": cache}}
    for n, (time, _, used) in enumerate(CALLS)
    for cache in [{"read": used["cache_read_input_tokens"], "write": used["cache_creation_input_tokens"]}]
]
OPENHANDS = [
    {"messages": call["messages"], "kwargs": {}, "timestamp": call["startTime"] + 5 + n, "latency_sec": 5 + n}
    | {"response": {"id": f"c{n}", "model": SONNET, "usage": call["metadata"]["usage_object"]}}
    for n, call in enumerate(LITELLM)
]
USAGE_TABLE = "time,model,session,input_tokens,cache_read_input_tokens,cache_creation_input_tokens,output_tokens\n"
USAGE_TABLE += f"{iso(T0)},{SONNET},s,3,0,5000,100\n{iso(T0 + 30)},{SONNET},s,3,5000,200,100\n"

# These have no write counter, or no counters at all.
CODEX = [
    {"timestamp": iso(T0), "type": "session_meta", "payload": {"id": "s"}},
    {"timestamp": iso(T0), "type": "turn_context", "payload": {"model": "gpt-5-codex"}},
    *(
        line
        for time, prompt, read in ((T0, 5003, 0), (T0 + 30, 5203, 4992))
        for last in [{"input_tokens": prompt, "cached_input_tokens": read, "output_tokens": 100}]
        for line in (
            {"timestamp": iso(time), "type": "response_item", "payload": {"type": "message", "role": "user"}},
            {"timestamp": iso(time + 3), "type": "response_item", "payload": {"type": "reasoning"}},
            {
                "timestamp": iso(time + 4),
                "type": "event_msg",
                "payload": {"type": "token_count", "info": {"last_token_usage": last, "total_token_usage": last}},
            },
        )
    ),
]
GEMINI_CLI = [
    {"sessionId": "s", "projectHash": "p"},
    *(
        line
        for time, prompt, read in ((T0, 5003, 0), (T0 + 30, 5203, 5003))
        for line in (
            {"id": f"u{time}", "type": "user", "timestamp": iso(time)},
            {"id": f"g{time}", "type": "gemini", "timestamp": iso(time + 4), "model": "gemini-2.5-pro"}
            | {"tokens": {"input": prompt, "cached": read, "output": 60, "thoughts": 40}},
        )
    ),
]
LMCACHE = [
    {"timestamp": (T0 + 30 * n) * 10**6, "input": f"{SECRET} " * words, "output": "a b c", "session_id": "s"}
    for n, words in enumerate((5120, 5200))
]
MOONCAKE = [
    {"timestamp": 0, "input_length": 5120, "output_length": 100, "hash_ids": list(range(10))},
    {"timestamp": 30_000, "input_length": 5200, "output_length": 100, "hash_ids": list(range(11))},
]
BAILIAN = [
    {"chat_id": n, "parent_chat_id": n - 1, "timestamp": 30 * n, "input_length": 16 * blocks, "output_length": 100}
    | {"type": "text", "turn": n + 1, "hash_ids": [id % 7 for id in range(blocks)]}
    for n, blocks in enumerate((320, 325))
]
AGENT_TRACE = [
    {
        "id": "a",
        "block_size": 512,
        "hash_id_scope": "local",
        "requests": [
            {"t": 0, "model": SONNET, "in": 5120, "out": 100, "hash_ids": list(range(10))},
            {"t": 30, "model": SONNET, "in": 5700, "out": 100, "hash_ids": list(range(11))},
        ],
    }
]
NATIVE = [
    {"time": time, "model": SONNET, "output_tokens": 100, "blocks": [{"id": "a", "tokens": 5000, "cache": "5m"}]}
    for time in (0, 30)
]

RECORDS = {
    "request log": REQUEST_LOG,
    "claude code": CLAUDE_CODE,
    "claude-trace": CLAUDE_TRACE,
    "litellm": LITELLM,
    "bedrock": BEDROCK,
    "opentelemetry": OPENTELEMETRY,
    "claude code events": CLAUDE_CODE_EVENTS,
    "langfuse": LANGFUSE,
    "helicone": HELICONE,
    "har": [{"log": {"entries": HAR_ENTRIES}}],
    "pi": PI,
    "opencode": OPENCODE,
    "openhands": OPENHANDS,
    "codex": CODEX,
    "gemini cli": GEMINI_CLI,
    "lmcache": LMCACHE,
    "mooncake": MOONCAKE,
    "bailian": BAILIAN,
    "agent trace": AGENT_TRACE,
    "native": NATIVE,
}
FILES = {name: jsonl(records) for name, records in RECORDS.items()} | {"usage table": USAGE_TABLE}
