"""Logs of what went over HTTP: their failures, tiers, clues and labels."""

import base64
import gzip
import json

import logs
import pytest
from logs import HAR_ENTRIES, T0, usage
from reading import column, failures, read, said, tokens
from support import SONNET

import sim

CALL = logs.REQUEST_LOG[0]
USED = CALL["response"]


@pytest.mark.parametrize(
    "fields",
    [
        {"response": {"status_code": 429}},
        {"response": {"status": "529"}},
        {"response": {"status": "failed"}},
        {"response": {"type": "error"}},
        {"response": {"ResponseMetadata": {"HTTPStatusCode": 503}}},
        {"response": {"status": 200, "body": 'data: {"error": {"type": "overloaded_error"}}\n'}},
        {"response": "Error code: 429"},
        {"response": None, "error": "timed out"},
        {"response": None, "status_code": 500},
        {"response": {}, "success": False},
    ],
)
def test_ways_to_log_a_failure(fields):
    assert failures(read([CALL | fields])) == [True]


@pytest.mark.parametrize(
    "response", [None, {"status": "completed", "error": None}, {"status_code": 200}, USED | {"error": "cut off"}]
)
def test_what_is_no_failure(response):
    assert failures(read([CALL | {"response": response}])) == [False]


@pytest.mark.parametrize(
    "response",
    [
        USED | {"service_tier": "priority"},
        USED | {"serviceTier": {"type": "priority"}},
        {"usageMetadata": {"promptTokenCount": 5003, "trafficType": "ON_DEMAND_PRIORITY"}},
        f"data: {json.dumps({'response': USED | {'service_tier': 'priority'}})}\n",
    ],
)
def test_ways_to_log_a_service_tier(response):
    assert column(read([CALL | {"response": response}]), "speed") == ["priority"]


def test_a_responses_clues():
    clues = {"provider": "Google", "diagnostics": {"cache_miss_reason": {"type": "system_changed"}}}
    trace = read([CALL | {"response": USED | clues}])
    assert (column(trace, "upstream"), column(trace, "miss_reason")) == (["Google"], ["system_changed"])


@pytest.mark.parametrize(
    ("url", "model", "region"),
    [
        (
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3A"
            f"inference-profile%2Fus.anthropic.{SONNET}/invoke-with-response-stream",
            f"bedrock/us.anthropic.{SONNET}",
            "us-east-1",
        ),
        (
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/anthropic/models/"
            f"{SONNET}:streamRawPredict",
            f"vertex_ai/{SONNET}",
            "us-east5",
        ),
        ("https://acme.openai.azure.com/openai/deployments/gpt-5/chat/completions?api-version=1", "azure/gpt-5", None),
        ("https://openrouter.ai/api/v1/chat/completions", f"openrouter/{SONNET}", None),
    ],
)
def test_a_url_names_the_platform_and_the_model(url, model, region):
    line = logs.CLAUDE_TRACE[0]
    trace = read([line | {"request": line["request"] | {"url": url}}])
    assert (column(trace, "model"), column(trace, "scope")) == ([model], [region])


def test_an_alias_keeps_its_name_on_a_platform():
    line = logs.LITELLM[0] | {"model": "prod", "custom_llm_provider": "azure"}
    assert column(read([line], sim.Scenario(aliases={"prod": "gpt-5"})), "model") == ["prod"]


def har(*entries):
    return {"log": {"version": "1.2", "entries": list(entries)}}


def aws_frame(payload):
    return b"\0\0\1\xff\r:message-type\7\0\5event" + json.dumps(payload, separators=(",", ":")).encode() + b"\x9c\x01"


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize(
    "text",
    [
        encoded(json.dumps(USED).encode()),
        json.dumps([encoded(gzip.compress(json.dumps(USED).encode()))]),
        encoded(aws_frame({"bytes": encoded(json.dumps({"message": USED}).encode())})),
        encoded(aws_frame({"delta": {"text": '"usage":{'}}) + aws_frame(USED)),
    ],
    ids=["plain", "compressed", "invoke stream", "converse stream"],
)
def test_encoded_responses_in_an_archive(text):
    entry = HAR_ENTRIES[0] | {"response": {"status": 200, "content": {"encoding": "base64", "text": text}}}
    assert tokens(read(har(entry))) == [(5003, 0, 5000, 100)]


def test_an_archive_has_other_traffic_and_broken_connections():
    call = HAR_ENTRIES[0]
    chat = {"method": "POST", "url": "https://chat.example/api/messages", "postData": {"text": '{"messages": 1}'}}
    others = [
        call | {"request": request, "response": {}} for request in (chat, call["request"] | {"method": "OPTIONS"})
    ]
    trace = read(har(*others, call, HAR_ENTRIES[1] | {"response": {"status": 0}}))
    assert (failures(trace), column(trace, "client_version")) == ([False, True], ["2.1.70"] * 2)
    assert "Left out 2 calls of other endpoints" in said(trace)


def test_a_fault_in_a_document_has_its_own_line():
    document = har(HAR_ENTRIES[0], HAR_ENTRIES[1] | {"startedDateTime": "soon"})
    line = json.dumps(document, indent=2).partition('"startedDateTime": "soon"')[0].count("\n")
    with pytest.raises(sim.InputError, match=rf"line {line}: log.entries\[1\].startedDateTime: expected"):
        read(document)


def test_a_spend_logs_trace_ids_are_not_sessions():
    def row(n, session, **fields):
        uuid = f"{session * 8}-0000-0000-0000-000000000000"
        return logs.LITELLM[0] | {"startTime": T0 + n, "session_id": uuid, "model_parameters": None} | fields

    trace = read([row(0, "a", status="failure"), row(1, "a"), row(2, "b"), row(3, "c"), row(4, "b")])
    assert [session and session[0] for session in column(trace, "session")] == [None, None, "b", None, "b"]


@pytest.mark.parametrize(
    ("sizes", "gap_s", "is_conversation"),
    [
        ((50_000, 50_500, 51_000, 51_500), 600, True),
        ((50_000, 50_500, 51_000, 51_500), 60, False),  # it would have read its last turn
        ((50_000, 50_500, 51_000), 600, False),
        ((50_000, 30_000, 51_000, 90_000), 600, False),
    ],
)
def test_cold_calls_that_keep_growing_are_a_conversation(sizes, gap_s, is_conversation):
    rows = [
        {"call_type": "acompletion", "startTime": T0 + n * gap_s, "session_id": f"{n:08}-0000-0000-0000-{n:012}"}
        | {"model": SONNET, "metadata": {"usage_object": usage(0, size)}}
        for n, size in enumerate(sizes)
    ]
    (session,) = set(column(read(rows), "session"))
    assert (session is not None) == is_conversation


def test_litellms_deployments_are_caches_and_upstreams():
    lines = [logs.LITELLM[0] | {"model_id": id, "api_base": "https://api.anthropic.com/v1"} for id in "ab"]
    trace = read(lines)
    assert column(trace, "scope") == ["a", "b"]
    assert column(trace, "upstream") == [f"api.anthropic.com, deployment {id}" for id in "ab"]


def test_helicone_prefers_the_response_and_leaves_out_its_own_cache():
    first, second = logs.HELICONE
    rows = [
        first | {"response_body": {"usage": usage(0, 5000, long=5000)}, "cache_reference_id": "0" * 8 + "-0000"},
        second | {"cache_reference_id": "1f"},
        second | {"response_status": -1, "request_body": {"heliconeMessage": "fetching body from signed_url"}},
    ]
    trace = read({"data": rows, "error": None})
    assert (column(trace, "recorded_written_long"), failures(trace)) == ([5000, 0], [False, True])
    assert "Left out 1 request that Helicone answered" in said(trace)


def private_logs(person, account):
    address, event = f"{person}@example.com", {"user.email": f"{person}@example.com", "organization.id": account}
    identities = (f"user/{person}", f"assumed-role/app-{account}/{address}")
    return [
        *(
            logs.BEDROCK[0] | {"accountId": account, "identity": {"arn": f"arn:aws:sts::{account}:{identity}"}}
            for identity in identities
        ),
        logs.LITELLM[0]
        | {"api_base": f"https://{person}.example.com"}
        | {"metadata": {"user_api_key_alias": f"{person}-key", "user_api_key_user_email": address}},
        logs.otlp("Logs", logs.api_request(T0, usage(0, 9), **event)),
    ]


@pytest.mark.parametrize("index", range(4))
def test_labels_tell_people_apart_without_naming_them(index):
    people = [("alice", "123456789012"), ("bob", "210987654321")]
    one, other = (read([private_logs(*person)[index]]).names for person in people)
    assert "alice" not in str(one)
    assert "123456789012" not in str(one)
    assert one != other


def test_a_files_path_is_no_session():
    assert column(read(logs.PI[1:]), "session")[0].startswith("file-")
