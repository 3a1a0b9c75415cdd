"""Files as people save them, and files that are wrong."""

import bz2
import gzip
import json
import lzma
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MARK, assumed, counters, jsonl, logged, native, run, run_bytes, text, user
from xopen import xopen

import sim
from sim.trace.io.times import Time, parse_time

NATIVE = [native(10 * n, ('é]}\\"', 2000, "5m"), (n, 20), route="chat") for n in range(3)]
LOG = [
    logged(10 * n, {"input_tokens": 2100}, system=[text("é{", **MARK)], messages=[user(text(str(n), 9))])
    for n in range(3)
]
HASHES = [{"timestamp": 9000 * n, "input_length": 2000, "output_length": 1, "hash_ids": [1, 2, 3, n]} for n in range(3)]

SAVED_AS = {
    "reversed": lambda lines: jsonl(lines[::-1]),
    "array": json.dumps,
    "indented array": lambda lines: json.dumps(lines, indent=2, ensure_ascii=False),
    "indented objects": lambda lines: "\n".join(json.dumps(line, indent=1) for line in lines),
    "one line": lambda lines: "".join(map(json.dumps, lines)),
    "trailing commas": lambda lines: jsonl(lines).replace("\n", ",\n"),
    "no last newline": lambda lines: jsonl(lines).rstrip(),
    "blank lines": lambda lines: "\n" + jsonl(lines).replace("\n", "\n \n"),
    "crlf": lambda lines: jsonl(lines).replace("\n", "\r\n"),
    "cr": lambda lines: jsonl(lines).replace("\n", "\r"),
    "bom": lambda lines: jsonl(lines).encode("utf-8-sig"),
    "utf-16": lambda lines: jsonl(lines).encode("utf-16"),
    "gzip": lambda lines: gzip.compress(jsonl(lines).encode()),
    "gzip array": lambda lines: gzip.compress(json.dumps(lines).encode()),
    "bzip2": lambda lines: bz2.compress(jsonl(lines).encode()),
    "xz": lambda lines: lzma.compress(jsonl(lines).encode()),
}


@pytest.mark.parametrize("lines", [NATIVE, LOG, HASHES], ids=["native", "log", "mooncake"])
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_the_way_a_file_was_saved_changes_nothing(lines, saved_as):
    assert run_bytes(SAVED_AS[saved_as](lines)).summary == run(lines).summary


def test_zstd_is_recognised_without_its_suffix(tmp_path):
    with xopen(tmp_path / "a.zst", "wt", threads=0) as file:
        file.write(jsonl(NATIVE))
    assert run_bytes((tmp_path / "a.zst").read_bytes()).summary == run(NATIVE).summary


def test_an_array_longer_than_any_buffer():
    lines = [logged(n, messages=[user(text("é", 700_000 * (n % 3), **MARK), text("q", 5))]) for n in range(1, 6)]
    assert run_bytes(json.dumps(lines, ensure_ascii=False)).summary == run(lines).summary


@pytest.mark.parametrize("lines", [NATIVE, LOG, HASHES], ids=["native", "log", "mooncake"])
def test_a_torn_last_line_is_skipped_and_reported(lines):
    result = run_bytes(jsonl(lines)[:-15])
    assert result.summary.requests == 2
    assert list(result.summary.skipped_lines.values()) == [[3]]
    assert "line 3" in assumed(result)


@pytest.mark.parametrize("line", [NATIVE[0], HASHES[0]], ids=["native", "mooncake"])
def test_one_line_in_a_hundred_may_be_junk_and_no_more(line):
    good = json.dumps(line).encode() + b"\n"
    result = run_bytes(b"[INFO] starting\n" + good * 99 + b'{"time": "\xff"}\n' + good * 99)
    assert list(result.summary.skipped_lines.values()) == [[1, 101]]
    with pytest.raises(sim.InputError, match=r"trace\.jsonl, line 51: not valid JSON.*1 of 99 lines"):
        run_bytes(good * 50 + b"{oops\n" + good * 48)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (NATIVE, native(9, ("a", -1)), r"blocks\[0\]\.tokens: expected int >= 0"),
        (NATIVE, native(9, ("a", 1.5)), r"blocks\[0\]\.tokens: expected int"),
        (NATIVE, native(9, ("a", 10**30)), r"blocks\[0\]\.tokens"),
        (NATIVE, native(9, ("a", 1, "2h")), r"blocks\[0\]\.cache: expected 5m or 1h"),
        (NATIVE, native(9, blocks=[{"id": "a", "tokens": 1, "tier": "x"}]), r"blocks\[0\]\.tier"),
        (NATIVE, native(9, blocks=[{"id": "a", "tokens": 1, "cahce": "5m"}]), "cahce: .* did you mean cache"),
        (NATIVE, {"blocks": []}, "time: is missing"),
        (NATIVE, native("soon"), "time: expected seconds or a date"),
        (NATIVE, native("nan"), "time: expected"),
        (NATIVE, native(float("nan")), "time: expected"),
        (HASHES, HASHES[0] | {"timestamp": float("inf")}, "timestamp: number out of range"),
        (NATIVE, native("2026-08-03"), "time: this file mixes dates"),
        (NATIVE, native(9, ttft_s=-1), "ttft_s"),
        (NATIVE, 7, "expected object"),
        (LOG, logged(9), r"request\.messages: is missing"),
        (LOG, logged(9, messages=[user({"type": "text", "text": 5})]), r"request\.messages\[0\]\.content\[0\]\.text"),
        (LOG, logged(9, messages=[user(), {"content": "x"}]), r"request\.messages\[1\]\.role: is missing"),
        (LOG, logged(9, messages=[], system=5), r"request\.system: expected"),
        (LOG, logged(9, {"input_tokens": "many"}, messages=[]), r"response\.usage\.input_tokens"),
        (LOG, logged(9, messages=[]) | {"timestamp": "03/04/2026 09:00"}, "timestamp: .* day/month or month/day"),
        (HASHES, HASHES[0] | {"hash_ids": ["x"]}, r"hash_ids\[0\]"),
        (HASHES, HASHES[0] | {"input_length": 90_000}, "hash_ids: 4 hashes do not make 90,000 tokens"),
    ],
)
def test_an_invalid_value_stops_with_file_line_and_field(good, bad, message):
    with pytest.raises(sim.InputError, match=rf"trace\.jsonl, line 3: .*{message}"):
        run([*good[:2], bad, good[2]])


def test_errors_inside_an_array_have_their_line():
    data = json.dumps([NATIVE[0], native(9, ("a", -1))], indent=1)
    line = data[: data.rindex("\n {")].count("\n") + 2
    with pytest.raises(sim.InputError, match=f"line {line}: blocks"):
        run_bytes(data)


def test_an_unclosed_record_in_an_array_does_not_swallow_the_rest():
    with pytest.raises(sim.InputError, match="line 3: this record is not valid JSON"):
        run_bytes("[\n" + json.dumps(NATIVE[0]) + ',\n{"time": [[1,\n' + jsonl(NATIVE).replace("\n", " ") + "]")


def test_extra_fields_are_reported_and_numbers_may_be_quoted():
    result = run([native("0", ("a", "2000", "5M"), customer="x"), native(9.0, ("a", 2000.0, "5m"))])
    assert counters(result) == [(0, 2000, 0), (2000, 0, 0)]
    assert "'customer'" in assumed(result)


def test_a_last_line_that_is_whole_but_wrong_is_not_torn():
    with pytest.raises(sim.InputError, match="line 3: not valid JSON: trailing comma"):
        run_bytes(jsonl(NATIVE)[:-2] + ",}")


def test_half_a_character_is_still_json():
    assert run([logged(0, messages=[user(text("\ud83d \\ud83d \U0001f600", 20))])]).summary.requests == 1


@pytest.mark.parametrize("data", [b"", b"\n\n", b"[]"])
def test_no_requests_is_an_error(data):
    with pytest.raises(sim.InputError, match="no requests"):
        run_bytes(data)


def test_a_cut_gzip_is_an_error():
    with pytest.raises(sim.InputError, match="damaged or cut short"):
        run_bytes(gzip.compress(jsonl(NATIVE).encode())[:-12])


@pytest.mark.parametrize("start", ["", "[", jsonl(NATIVE)])
def test_limits_on_nesting_and_size(start, monkeypatch):
    with pytest.raises(sim.InputError, match="nested more than 200 deep"):
        run_bytes(start + '{"time": ' + "[" * 100_000)
    monkeypatch.setattr("sim.trace.io.records.MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(sim.InputError, match="at most 1 MiB"):
        run_bytes(start + '{"time": "' + "x" * (3 << 20))


def test_nesting_up_to_the_limit_is_read():
    block = {"type": "tool_result", "content": "x"}
    for _ in range(95):
        block = {"type": "tool_result", "content": [block]}
    assert run([logged(0, messages=[user(block)])]).summary.requests == 1


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-08-23T09:00:00Z",
        "2026-08-23 09:00:00",
        "2026-08-23T11:00:00.000+02:00",
        "2026-08-23 09:00:00 UTC",
        "2026/08/23 09:00",
        "8/23/2026 9:00 AM",
        "23.08.2026 09:00",
        "Sun, 23 Aug 2026 09:00:00 GMT",
        "Sun Aug 23 2026 11:00:00 GMT+0200 (Central European Summer Time)",
        1787475600,
        "1787475600.0",
        1787475600000,
    ],
)
def test_spellings_of_one_time(spelling):
    assert parse_time(spelling, "time") == Time(1787475600_000_000, True)


@given(
    st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1)),
    st.sampled_from(["%Y/%m/%d %H:%M:%S.%f", "%d %b %Y %I:%M:%S.%f %p", "%b %d %Y %H:%M:%S.%f +00:00"]),
)
def test_another_spelling_keeps_its_minutes_and_seconds(date, spelling):
    assert parse_time(date.strftime(spelling), "time") == parse_time(date.isoformat(), "time")


@pytest.mark.parametrize("spelling", ["09:00", "August", "2026-08-23 09:00 XYZT", "", 1e18])
def test_incomplete_times_are_refused(spelling):
    with pytest.raises(sim.InputError, match="time: "):
        parse_time(spelling, "time")


def test_a_folder_is_read_whole_and_says_what_it_left_out(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.jsonl").write_text(jsonl(NATIVE[1:]))
    (tmp_path / "deep/b.log").write_text(jsonl(NATIVE[:1]))
    (tmp_path / "notes.md").write_text("# Notes\n")
    result = sim.run([tmp_path, tmp_path / "a.jsonl"])
    assert counters(result) == counters(run(NATIVE))
    assert "notes.md" in assumed(result)


@pytest.mark.parametrize("size", [16, 64, 512, 100])
def test_the_block_size_of_hashes_comes_from_the_lengths(size):
    lines = [
        {"timestamp": 9000 * n, "input_length": length, "output_length": 1, "hash_ids": list(range(-(-length // size)))}
        for n, length in enumerate([6400, 9001, 12_345])
    ]
    assert f"Hashes of {size}-token blocks" in assumed(run(lines))


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 12))] = draw(
            st.binary(max_size=3) | st.sampled_from([b"[", b'"', b"}", b"\n"])
        )
    return bytes(data)


ANY_JSON = st.recursive(
    st.sampled_from([None, True, -1, 0, 7, 2.5, 1e300, 10**25, "", "x", "text", "5m"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "ttl"]), inner),
    max_leaves=3,
)


@st.composite
def with_a_wrong_value(draw, value):
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 7:
        return draw(ANY_JSON)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(with_a_wrong_value(value[key]))
    return copy


def answers_or_explains(data):
    try:
        return run_bytes(data).summary.requests > 0
    except sim.InputError as error:
        return "trace.jsonl" in str(error) or "no price" in str(error)


@pytest.mark.parametrize("lines", [NATIVE, [logged(0, messages=[user(text("m", 9, **MARK))])], HASHES])
@given(st.data())
def test_damage_never_crashes(lines, data):
    saved = SAVED_AS[data.draw(st.sampled_from(["blank lines", "indented array", "utf-16", "gzip"]))](lines)
    assert answers_or_explains(data.draw(damaged(saved.encode() if isinstance(saved, str) else saved)))
    assert answers_or_explains(jsonl([data.draw(with_a_wrong_value(line)) for line in lines]))
