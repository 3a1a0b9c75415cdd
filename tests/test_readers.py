"""Each log format, and the traps that it sets."""

import copy
import csv
import io
import json
from datetime import UTC, datetime

import logs
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import FILES, RECORDS, T0, iso, transcript_call, usage
from pyarrow import parquet
from support import SONNET, assumed, causes, counters, jsonl, logged, reads, run, run_bytes

import sim

WITH_COUNTERS = ["request log", "claude code", "claude-trace", "litellm", "bedrock", "usage table"]
WITH_COUNTERS += ["opentelemetry", "claude code events", "langfuse", "helicone", "har", "pi", "opencode", "openhands"]
EXPECTED = [(0, 5000, 3), (5000, 200, 3)]


def folder_of(tmp_path, files):
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(lines if isinstance(lines, str) else jsonl(lines))
    return sim.run(tmp_path)


def changed(records, change):
    records = copy.deepcopy(records)
    for record in records:
        change(record)
    return records


@pytest.mark.parametrize("name", WITH_COUNTERS)
def test_the_same_calls_give_the_same_counters_in_every_format(name):
    result = run_bytes(FILES[name])
    assert counters(result) == EXPECTED
    assert result.summary.output_tokens == 200
    assert result.summary.duration_s == 30
    assert result.summary.cost == pytest.approx(result.summary.recorded.cost)


@pytest.mark.parametrize(
    ("name", "read"), [("codex", 4992), ("mooncake", 5120), ("bailian", 5120), ("agent trace", 5120)]
)
def test_formats_without_a_write_counter(name, read):
    assert reads(run_bytes(FILES[name])) == [0, read]


def test_formats_mix_in_one_folder(tmp_path):
    result = folder_of(tmp_path, FILES | {"notes.md": "# Not a log\n"})
    assert result.summary.requests == 2 * len(FILES)
    assert "notes.md" in assumed(result)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(name, encoding):
    saved = ("\r\n" + FILES[name].replace("\n", "\r\n\r\n")).encode(encoding)
    assert run_bytes(saved).requests() == run_bytes(FILES[name]).requests()


def test_a_transcript_call_counts_once_across_files(tmp_path):
    resumed = changed(logs.CLAUDE_CODE, lambda line: line.update(sessionId="t"))
    resumed += transcript_call(T0 + 60, "m2", usage(5200, 50), session="t")
    result = folder_of(tmp_path, {"a.jsonl": logs.CLAUDE_CODE, "b.jsonl": resumed})
    assert counters(result) == [*EXPECTED, (5200, 50, 3)]


def subagent_calls(name, start, **fields):
    first = transcript_call(start, f"{name}0", usage(0, 3000 + start % 100), isSidechain=True, **fields)
    second = usage(3000 + start % 100, 70)
    return first + transcript_call(start + 9, f"{name}1", second, parent=f"{name}01", isSidechain=True, **fields)


def nested(line):
    data = {"type": "agent_progress", "agentId": line.get("agentId"), "message": line}
    return {"type": "progress", "sessionId": "s", "timestamp": line["timestamp"], "data": data}


@pytest.mark.parametrize("layout", ["inline", "nested", "files"])
def test_parallel_subagents_in_every_layout(tmp_path, layout):
    x, y = (
        subagent_calls(a, T0 + n, **({} if layout == "inline" else {"agentId": a})) for n, a in [(5, "x"), (6, "y")]
    )
    both = sorted(x + y, key=lambda line: line["timestamp"])
    files = {
        "inline": {"s.jsonl": logs.CLAUDE_CODE + both},
        "nested": {"s.jsonl": logs.CLAUDE_CODE + list(map(nested, both))},
        "files": {"s.jsonl": logs.CLAUDE_CODE, "s/subagents/agent-x.jsonl": x, "s/subagents/agent-y.jsonl": y},
    }
    result = folder_of(tmp_path, files[layout])
    assert reads(result) == [0, 0, 0, 3005, 3006, 5000]
    assert result.requests()["route"].to_pylist() == ["main", *["subagent"] * 4, "main"]
    assert len(set(result.requests()["session"].to_pylist())) == 3


def test_compaction_restarts_the_prefix():
    boundary = {"type": "system", "subtype": "compact_boundary", "sessionId": "s", "timestamp": iso(T0 + 50)}
    result = run([*logs.CLAUDE_CODE, boundary, *transcript_call(T0 + 60, "m2", usage(0, 6000))])
    assert counters(result)[2] == (0, 6000, 3)
    assert causes(result)[2] == "none"


def test_synthetic_replies_are_not_calls_and_placeholders_are_flagged():
    synthetic = transcript_call(T0 + 40, "m2", usage(0, 0))
    synthetic[1]["message"]["model"] = "<synthetic>"
    result = run([*logs.CLAUDE_CODE, *synthetic, *transcript_call(T0 + 60, "m3", usage(5200, 9, output=1))])
    assert result.summary.requests == 3
    assert "output counts of 1 request look like placeholders" in assumed(result)


def test_codex_repeats_its_last_event():
    assert reads(run([*logs.CODEX, logs.CODEX[-1] | {"timestamp": iso(T0 + 50)}])) == [0, 4992]


def test_a_proxy_capture_leaves_out_other_endpoints_and_errors():
    counting, overloaded = copy.deepcopy(logs.CLAUDE_TRACE)
    counting["request"]["url"] = "https://api.anthropic.com/v1/messages/count_tokens"
    overloaded["request"]["timestamp"] += 9
    overloaded["response"] = {"status_code": 529, "body": {"error": {"type": "overloaded_error"}}}
    result = run([counting, overloaded, *reversed(logs.CLAUDE_TRACE)])
    assert counters(result) == [*EXPECTED, (0, 0, 0)]
    assert "Left out 1 call of other endpoints" in assumed(result)


def test_litellm_times_the_first_token_of_streams_only():
    whole = logs.LITELLM[1] | {"completionStartTime": logs.LITELLM[1]["endTime"]}
    assert run([logs.LITELLM[0], whole]).trace.requests.recorded_ttft_us.tolist() == [1_500_000, -1]


CUT = "abc... (litellm_truncated skipped 4000 chars) ...xyz"


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("litellm", lambda line: line.update(messages=[{"role": "user", "content": CUT}])),
        ("litellm", lambda line: line.update(messages=[{"role": "user", "content": "redacted-by-litellm"}])),
        ("litellm", lambda line: line.update(messages={}, metadata=json.dumps(line["metadata"]))),
        ("bedrock", lambda line: line.update(input={"inputBodyS3Path": "s3://bucket/data/x.json.gz"})),
        ("request log", lambda line: line.update(request=json.dumps(line["request"])[:900])),
        ("request log", lambda line: line["request"].update(previous_response_id="resp_1")),
    ],
)
def test_a_body_that_is_not_whole_is_usage_only(name, cut):
    result = run(changed(RECORDS[name], cut))
    assert counters(result) == EXPECTED
    assert "missing or cut short for 2 requests" in assumed(result)


def test_cloudwatch_exports():
    messages = [json.dumps(record) for record in reversed(logs.BEDROCK)]
    table = io.StringIO()
    csv.writer(table).writerows([["@timestamp", "@message"], *(["2026-09-21 14:13:20.000", m] for m in messages)])
    exports = [
        json.dumps([{"@message": message} for message in messages], indent=2),
        json.dumps({"events": [{"timestamp": 1, "message": message} for message in messages]}, indent=2),
        "\N{BYTE ORDER MARK}" + table.getvalue(),
    ]
    assert [counters(run_bytes(export)) for export in exports] == [EXPECTED] * 3


def test_bailian_turns_share_their_first_turns_session():
    assert run(logs.BAILIAN[::-1]).requests()["session"].to_pylist() == ["0", "0"]


def test_agent_conversations_share_nothing_and_start_by_their_seed():
    subagent = {"type": "subagent", "t": 100, "agent_id": "x", "requests": logs.AGENT_TRACE[0]["requests"][1:]}
    two = [logs.AGENT_TRACE[0], logs.AGENT_TRACE[0] | {"id": "b", "requests": [subagent]}]
    together = run(two, "logs.start_spread=0")
    assert together.requests()["time_s"].to_pylist() == [0, 30, 130]
    assert reads(together) == [0, 5120, 0]
    assert run(two).requests() == run(two[::-1]).requests() != run(two, "logs.seed=1").requests()


@pytest.mark.parametrize(
    "table",
    [
        "Usage for September\n\nTime;Model;Session ID;Input Tokens;Cache Read;Cache Write;Output\n"
        f"21.09.2026 14:13:20;{SONNET};s;3;0;5.000;100\n;;;;;;\n21.09.2026 14:13:50;{SONNET};s;3;5.000;200;100\n",
        "date\ttime\tmodel\tsession\tprompt_tokens\tcache_read_tokens\tcache_write_5m_tokens\tcompletion_tokens\n"
        f'2026-09-21\t14:13:20\t{SONNET}\ts\t"5,003"\t0\t5000.0\t100\n'
        f"2026-09-21\t14:13:50\t{SONNET}\ts\t5203\t5e+03\t200\t100\n",
    ],
)
def test_a_usage_table_as_spreadsheets_save_it(table):
    assert run_bytes(table).requests() == run_bytes(logs.USAGE_TABLE).requests()


def test_a_usage_table_in_parquet():
    rows = list(csv.DictReader(io.StringIO(logs.USAGE_TABLE)))
    columns = {key: [int(row[key]) if "tokens" in key else row[key] for row in rows] for key in rows[0]}
    columns["time"] = pa.array([datetime.fromtimestamp(T0 + n, UTC) for n in (0, 30)], pa.timestamp("ns", "CET"))
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    result, plain = run_bytes(file.getvalue()), run_bytes(logs.USAGE_TABLE)
    assert result.requests() == plain.requests()
    assert result.trace.requests.time_us[0] == T0 * 10**6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",5000,200", ",5k,200", "line 3: cache_read_input_tokens: expected a whole number"),
        (",3,0,", ",3,", "line 2: expected 7 cells, got 6"),
        (iso(T0), "01/02/2026 10:00", "line 2: time: .* could be day/month or month/day"),
        ("session", "model", "line 1: two columns are called 'model'"),
    ],
)
def test_a_bad_table_names_the_line_and_column(old, new, message):
    with pytest.raises(sim.InputError, match=message):
        run_bytes(logs.USAGE_TABLE.replace(old, new))


def test_input_tokens_alone_is_the_whole_prompt():
    result = run([logged(0, {"input_tokens": 900}, messages=logs.FIRST)])
    assert (result.summary.prompt_tokens, result.summary.recorded) == (900, None)


def paths_in(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from paths_in(child, (*path, key))


JUNK = st.sampled_from(
    [None, True, -1, 0, 1.5, 10**9, 10**30, 1e308, "", "x", "1e999", "\ud800", [], [[]], [None], [{}], {}, {"type": 1}]
)


def answers_or_refuses(data):
    try:
        summary = run_bytes(data).summary
    except sim.InputError as error:
        return bool(str(error))
    return 0 <= summary.cost < float("inf") and summary.input_tokens >= 0


@settings(max_examples=settings().max_examples * 15)
@given(st.sampled_from(list(RECORDS)), st.data())
def test_a_wrong_value_anywhere_never_crashes(name, data):
    records = copy.deepcopy(RECORDS[name])
    *parents, key = data.draw(
        st.sampled_from([path for path in paths_in(records) if path and path[-1] not in range(3, 999)])
    )
    holder = records
    for step in parents:
        holder = holder[step]
    if data.draw(st.integers(0, 5)):
        holder[key] = data.draw(JUNK)
    else:
        del holder[key]
    assert answers_or_refuses(jsonl(records))


@settings(max_examples=settings().max_examples * 5)
@given(
    st.sampled_from(list(FILES)),
    st.floats(0, 1),
    st.integers(0, 40),
    st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b"{", b"[", b","]),
)
def test_damaged_bytes_never_crash(name, where, lost, inserted):
    data = FILES[name].replace(logs.SECRET + " ", "").encode()
    at = int(where * len(data))
    assert answers_or_refuses(data[:at] + inserted + data[at + lost :])
