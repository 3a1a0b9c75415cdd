"""`sim convert` loses nothing that affects a replay, and keeps nothing that could be read."""

import json

import pytest
from hypothesis import given
from logs import FILES, SECRET
from strategies import hash_traces, native_traces
from support import DATA, ROOT, command, jsonl, native, needs_data, reads, run, run_bytes

import sim

NAMES = ["session", "route"]


def converted(result, **options):
    return b"".join(sim.to_native(result.trace, **options))


def assert_replays_alike(original):
    copy = run_bytes(converted(original))
    assert copy.requests().drop_columns(NAMES) == original.requests().drop_columns(NAMES)
    if recorded := original.summary.recorded:
        assert (copy.summary.recorded.score, copy.summary.recorded.cost) == (recorded.score, recorded.cost)


@pytest.mark.parametrize("name", FILES)
def test_every_format_replays_alike_and_leaks_nothing(name):
    original = run_bytes(FILES[name].replace('"s"', f'"{SECRET}"').replace(",s,", f",{SECRET},"))
    assert_replays_alike(original)
    assert SECRET.encode() not in converted(original)
    assert b"123456789012" not in converted(original)


@given(native_traces() | hash_traces())
def test_any_trace_replays_alike(lines):
    assert_replays_alike(run(lines))


@needs_data
@pytest.mark.parametrize(
    "path",
    [
        *(f"logs/{name}" for name in ("claude-code", "claude-trace", "codex", "litellm", "bedrock")),
        "recorded/anthropic",
        "recorded/other",
        "agent-traces/trace_0010.json.gz",
    ],
)
def test_real_logs_replay_alike(path):
    assert_replays_alike(sim.run(DATA / path))


@needs_data
def test_what_ifs_replay_alike():
    trace = sim.read_trace(DATA / "logs/claude-code")
    copy = run_bytes(b"".join(sim.to_native(trace)), "client.ttl=1h")
    assert copy.summary.cost == sim.run(trace, sim.Scenario.load(set=["client.ttl=1h"])).summary.cost


def test_a_model_or_alias_given_at_conversion_is_kept():
    lines = [native(time, ("a", 5000, "5m"), model="ours") for time in (0, 9)]
    for original in (run(lines, "aliases.ours=claude-opus-5"), run(lines, model="claude-opus-5")):
        assert run_bytes(converted(original)).summary.cost == original.summary.cost


def test_a_trace_from_the_first_release_opens_whole():
    result = sim.run(ROOT / "tests/stored/trace-v1.jsonl")
    assert sorted(reads(result)) == [0, 0, 0, 5000, 5000, 5120]
    assert "not used" not in " ".join(result.summary.assumptions)


def test_only_files_with_one_key_share_prefixes():
    first, second = (run([native(time, ("a", 5000, "5m"))]) for time in (0, 9))
    for keys, read in ((("k", "k"), 5000), (("k", "l"), 0), ((None, None), 0)):
        assert reads(run_bytes(converted(first, key=keys[0]) + converted(second, key=keys[1]))) == [0, read]


def test_to_mooncake_shares_whole_blocks_only():
    trace = run([native(0, ("a", 1100), ("b", 500)), native(2, ("a", 1100), ("c", 100))]).trace
    assert [json.loads(line) for line in sim.to_mooncake(trace)] == [
        {"timestamp": 0, "input_length": 1600, "output_length": 0, "hash_ids": [0, 1, 2, 3]},
        {"timestamp": 2000, "input_length": 1200, "output_length": 0, "hash_ids": [0, 1, 4]},
    ]


@given(hash_traces())
def test_mooncake_to_mooncake_replays_alike(lines):
    original = run(lines)
    assert run_bytes(b"".join(sim.to_mooncake(original.trace))).requests() == original.requests()


def test_the_command_compresses_and_never_overwrites_its_input(tmp_path):
    log, out = tmp_path / "log.jsonl", tmp_path / "out.jsonl.gz"
    log.write_text(data := jsonl([native(0, ("a", 5000, "5m"), session="mine")]))
    assert command("convert", log, "--out", out, "--keep-names").returncode == 0
    assert out.read_bytes().startswith(b"\x1f\x8b")
    assert sim.run(out).requests() == sim.run(log).requests()
    assert command("convert", log, "--out", log).returncode == 2
    assert log.read_text() == data
