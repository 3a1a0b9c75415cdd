"""Tables and folders as people bring them."""

import gzip
import json
import re

import pytest
from support import MARK, SONNET, assumed, jsonl, logged, native, run, run_bytes, text, trace_file, user

import sim
from sim.trace.io.sources import find_sources, open_source

HEADER = "time,model,session,input_tokens,cache_read_input_tokens,cache_creation_input_tokens,output_tokens"
TIMES = [f"2026-08-23T09:{minute}0:00Z" for minute in range(3)]
COST = 3 * (10 * 3 + 10_000 * 3.75 + 50 * 15) / 1e6


def table(times=TIMES, more=""):
    return "".join([f"{HEADER}\n", *(f"{time},{SONNET},s,10,0,10000,50\n" for time in times), more])


def counts(*rows, model=SONNET):
    return "".join(f"{n},{model},s,{plain},{read},{written},0\n" for n, (plain, read, written) in enumerate(rows))


def prompts(data, *settings):
    return run_bytes(f"{HEADER}\n{data}", *settings).trace.requests.recorded_prompt.tolist()


GROWING = [(20_005, 0, 20_000), (21_005, 20_000, 1000), (22_005, 21_000, 1000)]
FIXED_HEAD = [(7000, 0, 2000), (9000, 2000, 0)]


def test_an_input_that_follows_the_cache_counters_includes_them():
    assert prompts(counts(*GROWING)) == [20_005, 21_005, 22_005]
    assert prompts(counts(*GROWING), "tables.input_includes_cache=false") == [40_005, 42_005, 44_005]


def test_one_input_below_its_cache_counters_shows_that_they_are_apart():
    assert prompts(counts(*FIXED_HEAD, (50, 2000, 0))) == [9000, 11_000, 2050]


def test_an_input_that_could_be_either_is_asked_about():
    with pytest.raises(sim.InputError, match=r"line 2: input_tokens: .*whole prompt.*tables\.input_includes_cache"):
        prompts(counts(*FIXED_HEAD))
    assert prompts(counts(*FIXED_HEAD), "tables.input_includes_cache=true") == [7000, 9000]
    assert prompts(counts(*FIXED_HEAD), "tables.input_includes_cache=false") == [9000, 11_000]


def test_each_provider_may_keep_its_own_way_of_counting():
    gpt = counts((5000, 4864, 0), (6000, 5888, 0), (7000, 6912, 0), model="gpt-5")
    assert sorted(prompts(counts((3, 0, 4000)) + gpt)) == [4003, 5000, 6000, 7000]


def test_the_setting_also_corrects_a_column_called_prompt_tokens():
    data = "time,prompt_tokens,cache_read\n0,3,4000\n"
    with pytest.raises(sim.InputError, match="input_includes_cache=false"):
        run_bytes(data)
    assert run_bytes(data, "tables.input_includes_cache=false").summary.prompt_tokens == 4003


@pytest.mark.parametrize(
    ("column", "good", "counters", "bad"),
    [
        ("note", "", ",,,", ""),
        ("note", "", "0,0,0,0", ""),
        ("status", "200", ",,,", "429"),
        ("HTTP status", "200.0", "10010,0,0,0", "529.0"),
        ("status", "success", "10010,,,", "failure"),
        ("success", "True", "10010,0,0,0", "False"),
        ("error", "", "10010,0,0,0", "overloaded_error"),
        ("is_error", "false", "10010,0,0,0", "true"),
    ],
)
def test_a_failed_row_costs_nothing(column, good, counters, bad):
    lines = table().splitlines()
    lines = [f"{lines[0]},{column}", *(f"{line},{good}" for line in lines[1:])]
    result = run_bytes("\n".join([*lines, f"2026-08-23T09:00:05Z,{SONNET},s,{counters},{bad}"]))
    assert result.summary.cost == result.summary.recorded.cost == pytest.approx(COST)
    assert (result.trace.requests.refusal != 0).tolist() == [False, True, False, False]


def test_a_call_that_gave_output_was_served_whatever_its_status():
    assert run_bytes("time,input_tokens,output_tokens,status\n0,900,20,499\n").summary.prompt_tokens == 900


@pytest.mark.parametrize(
    "times",
    [
        ["46257.375", "46257.381944", "46257.388889"],
        ['"46257,375"', '"46257,3819444444"', '"46257,3888888889"'],
        ["8/23/26 9:00", "8/23/26 9:10", "8/23/26 9:20"],
    ],
)
def test_spreadsheet_dates(times):
    assert run_bytes(table(times)).trace.requests.time_us.tolist() == [(1787475600 + 600 * n) * 10**6 for n in range(3)]


def test_one_date_shows_which_of_day_and_month_comes_first():
    assert run_bytes(table(["12/08/2026 09:00", "13/08/2026 09:00"])).summary.duration_s == 86_400
    assert run_bytes(table(["08/12/2026 09:00", "08/13/2026 09:00"])).summary.duration_s == 86_400


def test_numbers_that_could_be_days_or_seconds_are_asked_about():
    with pytest.raises(sim.InputError, match=r"line 2: time: .*spreadsheet.*tables\.time_unit"):
        run_bytes(table([45_000, 46_000]))
    assert run_bytes(table([45_000, 46_000]), "tables.time_unit=s").summary.duration_s == 1000
    assert run_bytes(table([45_000, 46_000]), "tables.time_unit=ms").summary.duration_s == 1
    assert run_bytes(table([100, 46_000, 90_000])).summary.duration_s == 89_900


@pytest.mark.parametrize("stray", ["1970-01-01T00:00:00Z", "1969-12-31T16:00:00-08:00", "0001-01-01", "2099-01-01", 0])
@pytest.mark.parametrize("place", [0, 3])
def test_a_stray_date_is_billed_and_does_not_stretch_the_log(stray, place):
    result = run_bytes(table([*TIMES[:place], stray, *TIMES[place:]]))
    assert (result.summary.duration_s, result.summary.recorded.cost) == (1200, pytest.approx(COST * 4 / 3))
    assert f"line {place + 2})" in assumed(result)


def test_a_stray_date_in_json():
    result = run([native(time, ("a", 2000)) for time in [*TIMES, "9999-12-31T23:59:59Z"]])
    assert (result.summary.requests, result.summary.duration_s) == (4, 1200)
    with pytest.raises(sim.InputError, match="line 1: time: the year of 0001-01-01 is out of range"):
        run([native("0001-01-01", ("a", 2000))])


def test_a_mistyped_year_is_a_stray_but_a_quiet_spell_is_not():
    day = [f"2026-08-23T09:{minute:02}:00Z" for minute in range(30)]
    assert run_bytes(table(["2025-08-23T09:00:00Z", *day])).summary.duration_s == 29 * 60
    assert run_bytes(table([*(time.replace("2026", "2025") for time in day), *day])).summary.duration_s > 365 * 86_400


@pytest.mark.parametrize(
    "row", ["Total,,,30,0,30000,150", ",Grand total,,30,0,30000,150", ",,,30,0,30000,150", f"{TIMES[0]},TOTAL,,3,0,9,1"]
)
def test_a_total_row_is_not_a_call(row):
    result = run_bytes(table(more=row))
    assert (result.summary.requests, result.summary.recorded.cost) == (3, pytest.approx(COST))
    assert "1 row with the total" in assumed(result)


def test_a_row_with_no_time_that_is_not_the_sum_is_an_error():
    with pytest.raises(sim.InputError, match="line 5: time: is missing"):
        run_bytes(table(more=f",{SONNET},s,10,0,10000,50"))


@pytest.mark.parametrize("end", [b"2026-08-23T09:3", b'2026-08-23T09:30:00Z,"claude', b"2026-08-23T09:30:00Z,m,\xc3"])
def test_a_torn_last_row_is_skipped_and_reported(end):
    summary = run_bytes(table().encode() + end).summary
    assert (summary.requests, list(summary.skipped_lines.values())) == (3, [[5]])


def test_an_open_quote_further_up_is_not_a_torn_row():
    with pytest.raises(sim.InputError, match="line 2: unexpected end"):
        run_bytes(table().replace(",s,", ',"s,', 1))


UNRELATED = {
    "names.json": b'[\n "a.py",\n "b.py"\n]',
    "chat.json": json.dumps([{"type": "message", "blocks": [{"type": "rich_text"}]}]).encode(),
    "access.log": jsonl([{"timestamp": 5, "request": {"method": "GET"}}]).encode(),
    "evals.csv": b"timestamp,input,output\n2026-08-23T09:00:00Z,Hello,Hi\n",
    "deep.json": b"[" * 500 + b"{" * 500,
    "icon.bin": b"\x00\x00\x01\x00\xff\xd8\xff\xdb" * 9,
    "result.txt": b'{\n  "a": 1\n}\nDone in 3s\n',
}


def test_unrelated_files_are_left_out_of_a_folder_and_named_in_one_sentence(tmp_path):
    for name, data in (UNRELATED | {"calls.csv": table().encode(), "cut.json": b'{\n "usage": {"input_tok'}).items():
        (tmp_path / name).write_bytes(data)
    summary = sim.run(tmp_path).summary
    (note,) = [note for note in summary.assumptions if str(tmp_path) in note]
    assert summary.requests == 3
    assert re.match(r"Left out 1 file of broken JSON [^:]* and 7 files in no known trace format: \S+cut\.json", note)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (table(["soon"]).encode(), "line 2: time"),
        (jsonl([native(0, ("a", -1))]).encode(), "line 1: blocks"),
        (gzip.compress(table().encode())[:-12], "damaged or cut short"),
    ],
)
def test_a_damaged_trace_in_a_folder_stops_the_run(tmp_path, data, message):
    (tmp_path / "a.csv").write_text(table())
    (tmp_path / "b").write_bytes(data)
    with pytest.raises(sim.InputError, match=message):
        sim.run(tmp_path)


def test_a_file_is_read_up_to_the_size_that_it_had():
    with trace_file(table()) as path:
        (source,) = find_sources([path])
        path.write_text(table(TIMES * 2))
        with open_source(source) as opened:
            assert opened.plain.read().decode() == table()
        assert len(sim.read_trace(path, sizes={source.name: source.size})) == 3


def test_a_log_that_grows_while_it_is_read():
    line = jsonl([logged(0, messages=[user(text("a"))])])

    def append(*_):
        with path.open("a") as file:
            file.write(line)

    with trace_file(line * 2) as path:
        assert len(sim.read_trace(path, progress=append)) == 2


def test_a_time_of_zero_among_dates_in_json():
    assert run([native(time, ("a", 2000)) for time in [0, *TIMES]]).summary.duration_s == 1200


def test_a_log_that_grows_between_two_readings():
    def call(n):
        system = {"type": "text", "text": f"It is 09:{n:02}:00. {'Be kind. ' * 900}", **MARK}
        return logged(60 * n, system=[system], messages=[user(text(str(n), 20))])

    with trace_file([call(n) for n in range(6)]) as path:
        trace, before = sim.read_trace(path), (sim.explain(path).summary, sim.advise(path).summary)
        with path.open("a") as file:
            file.write(jsonl([call(6), call(7)])[:-9])
        assert before[1].advice
        assert (sim.explain(trace).summary, sim.advise(trace).summary) == before
