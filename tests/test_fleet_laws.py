"""A fleet against its naive statement, and the laws that hold of every fleet."""

import itertools
import tempfile
from pathlib import Path

import naive_fleet
import numpy as np
import pytest
from fleets import ENGINES, PLAIN, TOKEN_BYTES, busy_traces, layers, model_with, on_fleet
from hypothesis import assume, given
from hypothesis import strategies as st
from naive_rank import Setup

from sim.fleet import pool

PAGE_GIB = 8 * TOKEN_BYTES / 2**30
FULL = layers("full")


def one_of(**choices):
    return st.fixed_dictionaries({key: st.sampled_from(values) for key, values in choices.items()})


def step_ns(tokens, prefills):
    return 10**6 * (tokens + 10 * (not prefills))


def compare(lines, engine, setup, **shape):
    """Replays the lines on the fleet that the naive one's arguments describe."""
    fleet = {"kv_tokens": 8 * setup.capacity, "batch_tokens": setup.batch_tokens, "max_sequences": setup.max_sequences}
    fleet |= {"router": "round_robin", "max_tokens": shape.get("max_tokens") or 1}
    fleet |= {"concurrency": shape["concurrency"]} if shape.get("concurrency") else {}
    fleet |= {"acceptance_length": setup.accepted, "draft_tokens": setup.drafts} if setup.drafts else {}
    for name, (pages, page_ns) in zip(("dram", "ssd"), setup.tiers, strict=False):
        fleet |= {f"{name}_gib": pages * PAGE_GIB, f"{name}_gb_per_s": 8 * TOKEN_BYTES / page_ns}
    if token_ns := shape.get("transfer_token_ns"):
        fleet |= {"prefill__replicas": 1, "transfer_gb_per_s": TOKEN_BYTES / token_ns}
    else:
        fleet |= {"data_parallel": shape.get("ranks", 1)}
    others = [layers(setup.kind, setup.weight * (8 if setup.kind == "state" else 1), setup.span)] if setup.kind else []
    with tempfile.TemporaryDirectory() as folder, model_with(FULL, *others):
        rules = Path(folder, "rules.toml")
        rules.write_text(f'extends = "{engine}"\ndefaults.engine.schedules_ahead = {str(setup.ahead).lower()}')
        replayed = on_fleet(lines, str(rules), **fleet).replay
    assume(replayed.sent.all())

    naive = naive_fleet.fleet(lines, engine, setup, step_ns, **shape)
    gaps = [[after - before for before, after in itertools.pairwise(times)] for _, times in naive]
    expected = [
        (read, times[0], times[-1], max(own, default=0)) for (read, times), own in zip(naive, gaps, strict=True)
    ]
    assert replayed.served[["read", "first_token", "end", "longest_gap"]].tolist() == expected
    if all_gaps := [gap / 1e9 for own in gaps for gap in own]:
        assert (replayed.gaps.count, replayed.gaps.mean) == (len(all_gaps), pytest.approx(np.mean(all_gaps)))
        assert replayed.gaps.percentile(90) == pytest.approx(
            np.percentile(all_gaps, 90, method="inverted_cdf"), rel=0.01
        )


LIMITS = one_of(capacity=[13, 16, 24, 1000], batch_tokens=[3, 20, 8192], max_sequences=[100, 2], ahead=[True, False])
SPECULATION = st.sampled_from([{}, {}, {"accepted": 2.5, "drafts": 2}])
CLIENTS = one_of(max_tokens=[0, 40], concurrency=[None, None, 3])


@given(busy_traces(), ENGINES, LIMITS, SPECULATION, CLIENTS, st.sampled_from([1, 1, 2]))
def test_a_replica_equals_the_naive_engine(lines, engine, limits, speculation, clients, ranks):
    compare(lines, engine, Setup(page=8, **limits, **speculation), ranks=ranks, **clients)


@given(busy_traces(), LIMITS, one_of(kind=["window", "chunked", "state"], weight=[1, 2]), st.sampled_from([8, 16, 24]))
def test_windows_chunks_and_states_equal_the_naive_ones(lines, limits, others, span):
    limits["capacity"] *= 2
    compare(lines, "vllm", Setup(page=8, **limits, **others, span=span, grid=others["weight"]))


@given(busy_traces(), ENGINES, LIMITS, st.sampled_from([0, 6, 100]), st.sampled_from([12, 100]))
def test_tiers_equal_the_naive_ones(lines, engine, limits, host_pages, ssd_pages):
    limits["capacity"] = min(limits["capacity"], 14)
    compare(lines, engine, Setup(page=8, **limits, tiers=((host_pages, 2**20), (ssd_pages, 2**23))))


@given(busy_traces(), ENGINES, LIMITS, SPECULATION, CLIENTS, st.sampled_from([2**10, 2**20]))
def test_separate_pools_equal_the_naive_ones(lines, engine, limits, speculation, clients, token_ns):
    compare(lines, engine, Setup(page=8, **limits, **speculation), transfer_token_ns=token_ns, **clients)


FLEETS = one_of(
    replicas=[1, 2, 3],
    data_parallel=[1, 1, 2],
    prefill__replicas=[0, 0, 2],
    router=["round_robin", "random", "least_loaded", "session", "cache_aware"],
    kv_tokens=[104, 160, 320, 10_000],
    batch_tokens=[3, 20, 8192],
    max_sequences=[2, 100],
    max_tokens=[1, 50],
    policy=["lru", "fifo"],
    ttl=["1h", "100ms"],
    dram_gib=[0, 0.01, 1],
    dram_gb_per_s=[0.1, 50],
    dram_shared=[False, True],
    ssd_gib=[0, 1],
)
EXTRAS = st.sampled_from([{}, {}, {"concurrency": 3}, {"acceptance_length": 1.7}])
WINDOW, CHUNKED, STATE = layers("window", span=12), layers("chunked", span=16), layers("state", 8)
GROUPS = st.sampled_from(
    [[FULL], [FULL, WINDOW], [FULL, STATE], [FULL, CHUNKED], [FULL, WINDOW, STATE], [WINDOW], [STATE]]
)


@given(busy_traces("ab"), ENGINES, FLEETS, EXTRAS, GROUPS)
def test_every_request_ends_within_memory_and_jumping_ahead_equals_stepping(lines, rules, fleet, extras, groups):
    """The pool itself raises if it evicts a pinned page, or holds more than it has."""
    timed = PLAIN if fleet["batch_tokens"] < 100 else []
    with model_with(*groups), pytest.MonkeyPatch.context() as patch:
        result = on_fleet(lines, rules, timed, **fleet, **extras)
        patch.setattr(pool, "_MOST_STEPS_PLANNED", 1)
        stepped = on_fleet(lines, rules, timed, **fleet, **extras)
    assert result.requests() == stepped.requests()
    assert result.summary == stepped.summary

    served, summary = result.replay.served[result.replay.sent], result.summary
    assert len(served) + summary.rejected["memory"] == len(lines)
    times = [served[name] for name in ("sent", "admitted", "prefilled", "first_token", "end")]
    assert (np.diff(times, axis=0, prepend=0) >= 0).all()
    assert all(own.peak_kv_tokens <= fleet["kv_tokens"] for own in summary.pools)
    capacity = sum(own.kv_tokens * own.replicas * own.data_parallel for own in summary.pools)
    assert all(moment.in_use_tokens + moment.cached_tokens <= capacity for moment in summary.timeline)
    assert not summary.timeline or summary.timeline[-1].in_use_tokens == 0
    assert min(summary.input_tokens, summary.cache_creation_input_tokens) >= 0
    assert result.columns["cost"].sum() == pytest.approx(summary.cost if len(served) else 0)
