"""`sim curve`, against naive caches and the public reference."""

import json

import naive_fleet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import hash_traces, native_traces
from support import DATA, ROOT, command, native, needs_data, trace_file

import sim


def curve(lines, *settings, model=None, rules=None, **options):
    with trace_file(lines) as path:
        return sim.curve(path, sim.Scenario.load(set=settings, model=model, rules=rules), **options)


def hash_pages(lines):
    return [naive_fleet.prefixes(line["hash_ids"]) for line in lines]


def hit_tokens(lines, hits):
    return sum(min(512 * hit, line["input_length"]) for line, hit in zip(lines, hits, strict=True))


@pytest.mark.parametrize("policy", ["lru", "fifo", "optimal"])
@settings(max_examples=2 * settings().max_examples)
@given(hash_traces())
def test_every_capacity_equals_the_naive_cache(policy, lines):
    found = curve(lines, capacities=[512 * pages + 100 for pages in range(14)], policies=[policy]).capacity
    naive = getattr(naive_fleet, policy)
    assert [point.hit_tokens for point in found] == [hit_tokens(lines, naive(hash_pages(lines), n)) for n in range(14)]


@given(native_traces(), st.sampled_from(["lru", "fifo", "optimal"]), st.integers(0, 30))
def test_content_blocks_are_rounded_down_to_pages(lines, policy, capacity):
    def pages(line):
        ids = [(line.get("scope"), block["id"]) for block in line["blocks"] for _ in range(block["tokens"] // 10)]
        return [tuple(ids[:end]) for end in range(40, len(ids) + 1, 40)]

    (found,) = curve(lines, "fleet.page_tokens=400", capacities=[400 * capacity], policies=[policy]).capacity
    assert found.hit_tokens == 400 * sum(getattr(naive_fleet, policy)(list(map(pages, lines)), capacity))


@settings(max_examples=settings().max_examples // 2)
@given(hash_traces(), st.sampled_from([1, 15, 149, 150, 151, 2000]))
def test_every_ttl_equals_the_naive_cache(lines, life):
    hits, mean, peak = naive_fleet.ttl(hash_pages(lines), [line["timestamp"] // 1000 for line in lines], life)
    (found,) = curve(lines, ttls=[life]).ttl
    assert (found.hit_tokens, found.peak_tokens) == (hit_tokens(lines, hits), 512 * peak)
    assert found.mean_tokens == pytest.approx(512 * mean)


@given(hash_traces())
def test_each_landmark_is_the_least_size_that_reaches_it(lines):
    result = curve(lines)
    for share, point in result.reaches.items():
        below, at = curve(lines, capacities=[point.tokens - 1, point.tokens]).capacity
        assert below.hit_rate < int(share) / 100 * result.ceiling * (1 + 1e-12) <= at.hit_rate * (1 + 1e-9)


def test_warm_up_is_left_out_only_when_asked():
    lines = [native(60 * minute, ("a", 1000), (minute, 1000)) for minute in range(10)]
    assert [curve(lines, warmup=warmup).ceiling for warmup in (None, "10%", "5m")] == [0.45, 0.5, 0.5]
    with pytest.raises(sim.InputError, match="leaves no request"):
        curve(lines, warmup="1h")


def test_a_model_gives_bytes_and_gpu_time():
    lines = [native(time, ("a", 8192), (time, 100)) for time in range(3)]
    small, large = curve(lines, model="llama-3.1-8b", capacities=["512MiB", "1GiB"]).capacity
    assert (small.tokens, large.tokens, large.gib, large.hit_tokens) == (4096, 8192, 1, 16_384)
    assert 0 < small.gpu_seconds_saved < large.gpu_seconds_saved < 1
    with pytest.raises(sim.InputError, match="needs a --model"):
        curve(lines, capacities=["1GiB"])


def test_a_hosted_model_joins_the_caches_and_has_no_bytes():
    lines = [native(0, ("a", 1000)), native(1, ("a", 1000), model="gpt-4o")]
    assert (curve(lines).ceiling, curve(lines, model="claude-opus-5").knee.gib) == (0, None)


def test_an_engine_rounds_to_its_page():
    lines = [native(time, ("a", 1000), (time, 100)) for time in range(2)]
    assert [curve(lines, rules=rules).ttl[0].hit_tokens for rules in (None, "vllm")] == [1000, 960]


def test_the_command():
    options = ["--capacity", "20k,1M", "--ttl", "5m", "--policy", "lru,FIFO", "--json"]
    found = json.loads(command("curve", ROOT / "traces/support-bot.jsonl", *options).stdout)
    assert [(point["policy"], point["tokens"]) for point in found["capacity"]] == [
        (policy, tokens) for policy in ("lru", "fifo") for tokens in (20_000, 1_000_000)
    ]
    assert found["ttl"][0]["seconds"] == 300
    assert found["ttl"][0]["hit_rate"] < found["ceiling"] == found["capacity"][1]["hit_rate"]


@needs_data
def test_mooncake_equals_the_reference():
    reference = json.loads((DATA / "mooncake/reference.json").read_text())
    expected = reference["hit_tokens_by_capacity_in_blocks"]
    sizes = [512 * int(blocks) for blocks in expected["lru"]]
    result = sim.curve(DATA / "mooncake/conversation_trace.jsonl", capacities=sizes, policies=list(expected))
    assert result.ceiling == reference["hit_tokens_unlimited"] / reference["prompt_tokens"]
    for point in result.capacity:
        allowed = 0.005 * result.prompt_tokens * (point.policy == "optimal")
        assert abs(point.hit_tokens - expected[point.policy][str(point.tokens // 512)]) <= allowed
