"""A table is read a column at a time. Each row must come out as it would on its own."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import SONNET, run, run_bytes

import sim
from sim.trace.io.cells import as_count, plain_counts

COUNTERS = {
    "input_tokens": [3, 7000],
    "prompt_tokens": [None, None, 9000],
    "cache_read_input_tokens": [None, 0, 2000],
    "cached_input_tokens": [None, None, 1500],
    "cache_creation_input_tokens": [None, 0, 3000],
    "cache_write_1h_tokens": [None, None, 1000],
    "output_tokens": [None, 50],
    "service_tier": [None, "batch", "flex", "standard"],
    "speed": [None, None, "fast", "standard"],
    "inference_geo": [None, "us"],
}
ROWS = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in COUNTERS.items()})


def as_csv(rows):
    lines = [
        ["time", "session", *COUNTERS],
        *([n, "s", *(row[name] for name in COUNTERS)] for n, row in enumerate(rows)),
    ]
    return "".join(",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in lines)


def as_native(time, row):
    usage = dict(row)
    if (long := usage.pop("cache_write_1h_tokens")) is not None:
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": long}
        usage["cache_creation_input_tokens"] = (
            row["cache_creation_input_tokens"] if row["cache_creation_input_tokens"] is not None else long
        )
    if row["cached_input_tokens"] is not None:
        usage["prompt_tokens"] = row["prompt_tokens"] or row["input_tokens"]
    return {"time": time, "session": "s", "usage": usage}


def answer(read, lines_before):
    try:
        result = read()
    except sim.InputError as error:
        line, _, problem = str(error).partition(", line ")[2].partition(": ")
        return int(line) - lines_before, problem.partition(";")[0]
    return result.requests(), result.summary.recorded and result.summary.recorded.score


@settings(max_examples=3 * settings().max_examples)
@given(st.lists(ROWS, min_size=1, max_size=4))
def test_a_table_reads_as_the_same_calls_do_one_at_a_time(rows):
    # The first row shows that input_tokens leaves out the cache, as it does in a response.
    rows = [dict.fromkeys(COUNTERS) | {"input_tokens": 3, "cache_read_input_tokens": 2000}, *rows]
    one_at_a_time = [as_native(time, row) for time, row in enumerate(rows)]
    assert answer(lambda: run_bytes(as_csv(rows)), 1) == answer(lambda: run(one_at_a_time), 0)


def long_table(rows=20_000):
    return [
        "time,model,session,input_tokens,cache_read,cache_write",
        *(f"{n},{SONNET},s{n % 7},3,0,0" for n in range(rows)),
    ]


def test_batches_make_no_difference():
    lines = long_table()
    lines[9000:9000] = ["", ",,,,,", lines[0], f'9000,{SONNET},"two\nlines",3,0,0']
    trace = run_bytes("\n".join(lines)).trace
    assert len(trace) == 20_001
    assert trace.requests.line[[0, -1]].tolist() == [2, 20_006]
    assert set(trace.names) == {"two\nlines", *(f"s{n}" for n in range(7))}


def test_the_first_wrong_row_is_named_whichever_column_it_is_in():
    lines = long_table()
    lines[17_000], lines[17_001], lines[17_002] = f"1,{SONNET},s,3,0,many", f"soon,{SONNET},s,3,0,0", "1,2"
    with pytest.raises(sim.InputError, match="line 17001: cache_write: expected a whole number"):
        run_bytes("\n".join(lines))


@given(st.lists(st.text("0123456789,. -", max_size=10) | st.integers(0, 10**9).map(str), max_size=4))
@example(["1,000", "2"])
@example(["007", "99999999"])
def test_a_column_of_plain_counts_reads_as_its_cells_do(cells):
    counts = plain_counts(cells)
    if all(re.fullmatch(r"\d{1,8}", cell) for cell in cells) and cells:
        assert counts.tolist() == [as_count(cell, "") for cell in cells]
    else:
        assert counts is None
