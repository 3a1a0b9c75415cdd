"""A call counts once however many files hold it, and distinct calls are never merged."""

import json

import logs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import FILES, T0, iso, transcript_call, usage
from reading import column, read, read_files, said
from support import SONNET

TABLE_HEAD = "time,model,input_tokens\n"


def table(rows):
    return TABLE_HEAD + "".join(f"{iso(T0 + time)},{SONNET},{size}\n" for time, size in rows)


@pytest.mark.parametrize("name", [name for name in FILES if name != "agent trace"])
def test_a_second_copy_of_a_file_adds_nothing(name):
    trace = read_files({"a": FILES[name], "b": FILES[name]})
    assert len(trace) == 2
    assert "Left out 2 repeats" in said(trace)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=30), st.data())
def test_exports_of_overlapping_periods_give_the_whole_log(rows, data):
    periods = data.draw(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=2, max_size=4))
    parts = [[row for row in rows if start <= row[0] < start + length] for start, length in periods]
    whole = [row for row in rows if any(row in part for part in parts)]
    if whole:
        trace = read_files({str(n): table(part) for n, part in enumerate(parts) if part})
        found = zip(column(trace, "time_us"), column(trace, "recorded_prompt"), strict=True)
        assert sorted((time_us // 10**6 - T0, size) for time_us, size in found) == sorted(whole)


def test_workers_that_make_some_equal_calls_are_not_copies():
    files = {f"w{n}": table([(time, 9 if time == 5 else 100 * n + time) for time in range(10)]) for n in (1, 2)}
    trace = read_files(files)
    assert len(trace) == 20
    assert "Kept 1 request with no id and an equal in another file" in said(trace)


def test_runs_with_no_dates_or_prompts_are_not_copies():
    assert len(read_files(dict.fromkeys("ab", f"{TABLE_HEAD}0,{SONNET},9\n"))) == 2


def answered_as(id, line):
    return line | {"response": line["response"] | {"id": id}}


def test_a_mock_servers_one_id_merges_nothing():
    first, second = (answered_as("msg_" + "0" * 24, line) for line in logs.REQUEST_LOG)
    assert len(read_files({"a": [first, first], "b": [second]})) == 3
    assert len(read_files({"a": [first, first], "b": [first, first, second]})) == 3


def test_equal_calls_with_different_ids_are_distinct():
    assert len(read_files({id: [answered_as(id, logs.REQUEST_LOG[0])] for id in "ab"})) == 2


def test_exports_joined_into_one_file_are_merged_by_the_loggers_own_ids():
    lines = [line | {"requestId": f"r{n}"} for n, line in enumerate(logs.BEDROCK)]
    assert len(read(lines + lines[1:])) == 2


def test_transcripts_of_a_server_that_repeats_its_id():
    sessions = {name: transcript_call(T0 + n, "m", usage(0, 5000), session=name) for n, name in enumerate("ab")}
    sessions["a"] += transcript_call(T0 + 60, "m", usage(5000, 70), session="a")
    assert column(read_files(sessions), "recorded_prompt") == [5003, 5003, 5073]


def test_claude_codes_three_logs_of_a_call_give_its_body_and_its_start():
    request_id = "req_011" + "x" * 21
    lines = transcript_call(T0 + 1, "msg_01" + "y" * 22, usage(0, 5000), requestId=request_id)
    index = {"timestamp": iso(T0 + 4), "session_id": "s", "query_source": "sdk", "model": SONNET}
    files = {
        "a": [line | {"requestId": request_id} for line in lines],
        "b": [logs.otlp("Logs", logs.api_request(T0, usage(0, 5000), request_id=request_id))],
        "c/index.jsonl": [index | {"request_id": request_id, "request_file": "1.request.json", "response_file": None}],
        "c/1.request.json": json.dumps({"model": SONNET, "messages": logs.FIRST, "metadata": {"user_id": "session"}}),
    }
    trace = read_files(files)
    assert (column(trace, "time_us"), column(trace, "inferred")) == ([T0 * 10**6], [False])
    assert column(trace, "recorded_written") == [5000]


@pytest.mark.parametrize(("start", "is_said"), [(0, True), (86_400, False)])
def test_a_table_beside_a_log_of_the_same_period_may_repeat_it(start, is_said):
    trace = read_files({"export": table([(start - 60, 50), (start + 600, 60)]), "log": FILES["request log"]})
    assert ("billed twice" in said(trace)) == is_said
