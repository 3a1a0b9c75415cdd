"""The tables that other programs export, and the setting that describes any other."""

import csv
import io
import json

import pytest
from support import DATA, SONNET, assumed, jsonl, needs_data, run_bytes, trace_file

import sim
from sim.trace.readers.tables.layout import USAGE_TABLE

FLEET = {"rules": "vllm", "model": "llama-3.1-8b"}
OPENROUTER = (
    "generation_id,created_at,cost_total,cost_cache,byok_usage_inference,tokens_prompt,tokens_completion,"
    "tokens_reasoning,tokens_cached,model_permaslug,provider_name,variant,finish_reason_normalized,"
    "time_to_first_token_ms,app_name,api_key_name\n"
    "gen-1787087251-bbbbbbbbbbbbbbbbbbbb,2026-08-18 21:07:31.500,0.0021,-0.01,0,5200,80,30,4992,openai/gpt-5,Azure,"
    "flex,stop,850,Bot,secret\n"
    "gen-1787087200-aaaaaaaaaaaaaaaaaaaa,2026-08-18 21:06:40.000,0.0005,,0.01,5000,100,0,0,openai/gpt-5,OpenAI,"
    "standard,stop,1.200,Bot,secret\n"
    "gen-1787087260-cccccccccccccccccccc,2026-08-18 21:07:40.000,0,,0,5300,0,0,0,openai/gpt-5,Azure,"
    "standard,error,,Bot,secret\n"
)
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(
    f"2023-11-16 18:15:{second}.6805900,{size},44\n" for second, size in ((10, 3000), (20, 3000), (30, 4000))
)
BURSTGPT = (
    "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "46005,a,3,ChatGPT,2000,18,2018,Conversation log\n46045,a,9,ChatGPT,3000,230,3230,Conversation log\n"
    "46118,,1,GPT-4,417,0,417,API log\n"
)


def read(data, *settings):
    with trace_file(data) as path:
        return sim.read_trace(path, sim.Scenario.load(set=settings))


def recorded(trace):
    rows = trace.requests
    columns = (rows.recorded_prompt, rows.recorded_read, rows.recorded_written, rows.output_tokens)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def labels(trace, column):
    return list(map(trace.name, getattr(trace.requests, column)))


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def test_openrouter():
    trace = read(OPENROUTER)
    assert recorded(trace) == [(5000, 0, 0, 100), (5200, 4992, 0, 80), (-1, -1, 0, -1)]
    assert trace.requests.stated_nanodollars.tolist() == [10_500_000, 2_100_000, 0]
    assert trace.requests.recorded_ttft_us.tolist()[:2] == [1_200_000, 850_000]
    assert trace.model_of(0).name == "openrouter/openai/gpt-5"
    assert labels(trace, "upstream") == ["OpenAI", "Azure", "Azure"]
    assert labels(trace, "speed") == [None, "flex", None]
    assert "secret" not in trace.names


def test_overlapping_exports_count_a_generation_once(tmp_path):
    header, *rows = OPENROUTER.splitlines(keepends=True)
    (tmp_path / "a.csv").write_text(header + rows[0] + rows[1])
    (tmp_path / "b.csv").write_text(header + rows[0] + rows[2])
    assert recorded(sim.read_trace(tmp_path)) == recorded(read(OPENROUTER))


def test_an_id_that_only_numbers_the_rows_merges_no_distinct_calls(tmp_path):
    for name, time in (("a", 10), ("b", 20), ("copy", 20)):
        (tmp_path / name).write_text(f"id,time,input_tokens\n1,{time},500\n")
    assert len(sim.read_trace(tmp_path)) == 2


@pytest.mark.parametrize(("table", "tokens"), [(AZURE, 10_000), (BURSTGPT, 5000)], ids=["azure", "burstgpt"])
def test_sizes_alone_give_no_hits_and_say_why(table, tokens):
    fleet, hosted = run_bytes(table, **FLEET), run_bytes(table)
    for result in (fleet, hosted):
        assert (result.summary.prompt_tokens, result.summary.hit_rate) == (tokens, 0)
    assert "share no prefix" in assumed(fleet)
    assert "nothing can be known of their caching" in assumed(hosted)
    with trace_file(table) as path, pytest.raises(sim.InputError, match="only the sizes"):
        sim.advise(path)


def test_burstgpt_counts_seconds_and_has_no_reply_to_a_failure():
    trace = read(BURSTGPT)
    assert trace.times_s().tolist() == [0, 40, 113]
    assert (trace.requests.refusal != 0).tolist() == [False, False, True]


@needs_data
def test_the_azure_trace():
    summary = sim.run(DATA / "logs/azure", sim.Scenario.load(**FLEET)).summary
    assert (summary.requests, summary.prompt_tokens, summary.output_tokens) == (2000, 2_209_565, 529_807)


def test_helicone():
    header = "response_id,response_created_at,response_status,request_created_at,request_body,model,prompt_tokens,"
    rows = [
        f'"{n}","2026-08-03T09:00:{n}9Z","{status}","2026-08-03T09:00:{n}0Z","{{}}","{SONNET}",{usage},"0.1"'
        for n, (status, usage) in enumerate([(200, '"900","50"'), (429, '"0","0"')])
    ]
    trace = read("\n".join([header + "completion_tokens,cost", *rows]))
    assert recorded(trace) == [(900, -1, 0, 50), (-1, -1, 0, -1)]
    assert trace.requests.stated_nanodollars.tolist() == [-1, -1]  # Helicone is not the biller
    assert "Helicone's CSV has no cache counters" in " ".join(trace.assumptions)


def test_langfuse():
    def observation(second, kind, usage, level="DEFAULT"):
        start = json.dumps(f"2026-08-03T09:00:{second}.000Z")
        cells = {"id": second, "traceId": "t", "type": kind, "startTime": start, "name": "chat", "level": level}
        return cells | {"input": '[{"role": "user"}]', "model": SONNET, "usageDetails": json.dumps(usage)}

    first = {"input": 3, "input_cache_creation": 5000, "output": 70, "output_reasoning": 30, "total": 5103}
    rows = [
        observation(10, "AGENT", first),
        observation(11, "GENERATION", first),
        observation(20, "GENERATION", {"input": 9000, "cache_read_input_tokens": 5000, "output": 5}),
        observation(30, "GENERATION", {"input": 40, "output": 5}),
        observation(40, "GENERATION", {}, "ERROR"),
    ]
    trace = read(as_csv(rows))
    assert recorded(trace) == [(5003, 0, 5000, 100), (14_000, 5000, 0, 5), (40, 0, 0, 5), (-1, -1, 0, -1)]
    assert labels(trace, "session") == ["t"] * 4


OWN_ROWS = [
    {"When": 10, "LLM": SONNET, "In": 3, "Hit": 0, "Stored": 5000, "input": "hello", "USD": "$0.25", "app": "1.2"},
    {"When": 40, "LLM": SONNET, "In": 3, "Hit": 5000, "Stored": 200, "input": "again", "USD": "0,5", "app": "1.3"},
]
OWN_COLUMNS = {
    "time": "when",
    "model": "LLM",
    "input_tokens": "In",
    "cache_read_input_tokens": "Hit",
    "cache_creation_input_tokens": "Stored",
    "cost": "USD",
    "client_version": "app",
}


@pytest.mark.parametrize(
    ("data", "path"),
    [(as_csv(OWN_ROWS), ""), (jsonl(OWN_ROWS), ""), (jsonl({"request": row} for row in OWN_ROWS), "request.")],
    ids=["csv", "json", "nested"],
)
def test_a_setting_names_the_columns_of_any_table(data, path):
    trace = read(data, *(f"columns.{column}={path}{header}" for column, header in OWN_COLUMNS.items()))
    assert recorded(trace) == [(5003, 0, 5000, -1), (5203, 5000, 200, -1)]
    assert trace.requests.stated_nanodollars.tolist() == [250_000_000, 500_000_000]
    assert labels(trace, "client_version") == ["1.2", "1.3"]
    with pytest.raises(sim.InputError, match="read it again"):
        sim.run(trace, sim.Scenario())


def test_an_unknown_table_points_to_the_setting_and_a_wrong_header_is_refused():
    with pytest.raises(sim.InputError, match=r"--set columns\.input_tokens="):
        read("when,tokens in\n1,2\n")
    with pytest.raises(sim.InputError, match=r"columns\.cached_tokens: no table .* 'hits'"):
        read("time,input_tokens,hit\n1,2,0\n", "columns.cached_tokens=hits")


def test_every_meaning_can_be_named():
    assert {*USAGE_TABLE.columns, "cost"} == set(sim.Scenario().columns.__struct_fields__)


def test_columns_that_only_share_a_name_do_no_harm():
    trace = read("time,day,id,id,requests,input_tokens,end_time\n5,Mon,a,b,see log,900,later\n")
    assert recorded(trace) == [(900, -1, 0, -1)]
