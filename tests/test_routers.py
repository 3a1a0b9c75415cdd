"""Each router's choices, against the rules in docs/routers.md."""

import random
from types import SimpleNamespace

import pytest
from support import native, run

from sim.fleet.routers.simple import cache_aware

PLAIN = ["latency.prefill_tokens_per_s=1000", "latency.output_tokens_per_s=100"]


def chosen(lines, router, replicas=2, **fleet):
    settings = [f"fleet.{key}={value}" for key, value in (fleet | {"replicas": replicas, "router": router}).items()]
    return run(lines, *PLAIN, *settings, rules="vllm").columns["replica"].tolist()


def apart(count):
    """Requests that share nothing, and each find the fleet idle."""
    return [native(n, (n, 16)) for n in range(count)]


@pytest.mark.parametrize("router", ["round_robin", "least_loaded", "session", "cache_aware"])
def test_idle_replicas_take_turns(router):
    assert chosen(apart(7), router, replicas=3) == [0, 1, 2, 0, 1, 2, 0]


def test_the_random_router_draws_evenly_from_a_fixed_seed():
    draws = random.Random(0)
    assert chosen(apart(20), "random", replicas=3) == [int(3 * draws.random()) for _ in range(20)]


def test_only_round_robin_takes_no_notice_of_a_busy_replica():
    lines = [native(0, ("long", 16), output_tokens=1000), *apart(4)[1:]]
    assert chosen(lines, "round_robin") == [0, 1, 0, 1]
    assert chosen(lines, "least_loaded") == chosen(lines, "cache_aware") == [0, 1, 1, 1]


def test_a_turn_that_falls_on_a_busy_replica_passes_to_the_next():
    lines = [native(0, ("long", 16), output_tokens=1000), *apart(6)[1:]]
    assert chosen(lines, "least_loaded", replicas=3) == [0, 1, 2, 1, 2, 1]


def test_a_session_stays_where_it_began_and_a_request_without_one_goes_by_load():
    lines = [
        native(0, ("a", 16), session="s"),
        native(1, ("b", 16), output_tokens=1000),  # keeps replica 1 busy
        native(2, ("c", 16)),
        native(3, ("d", 16), session="t"),
        native(20, ("e", 16), session="s"),
        native(21, ("f", 16), session="t"),
        native(22, ("g", 16), session="u"),
    ]
    assert chosen(lines, "session") == [0, 1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("arrival", "ahead_tokens", "replica"),
    [
        # The request ahead still waits, so all its prompt counts: 0.25 * (1,600 + 4,800) is the 1,600 of the hit.
        (10, 4784, 0),
        (10, 4816, 1),
        # It is running, with its own hit taken off: 0.25 * 6,092 + 0.01 * (1,600 + 6,092) is the same.
        (10.5, 6080, 0),
        (10.5, 6096, 1),
    ],
)
def test_the_cache_aware_router_gives_up_a_hit_to_avoid_a_backlog(arrival, ahead_tokens, replica):
    head = ("head", 1600)
    lines = [native(0, head), native(10, head, ("ahead", ahead_tokens)), native(arrival, head, ("question", 16))]
    assert chosen(lines, "cache_aware") == [0, 0, replica]


def test_the_cache_aware_router_comes_back_to_host_memory():
    # The GPU holds one prompt, so "c" leaves "a" only in the host memory of replica 0, and it is replica 1's turn.
    lines = [native(20 * n, (name, 1600), (n, 16)) for n, name in enumerate("abca")]
    assert chosen(lines, "cache_aware", kv_tokens=1664) == [0, 1, 0, 1]
    assert chosen(lines, "cache_aware", kv_tokens=1664, dram_gib=1) == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("state", "worth"),
    [
        ({"gpu_hit_tokens": 1000}, 1000),
        ({"host_hit_tokens": 1000}, 900),
        ({"gpu_hit_tokens": 1000, "backlog_tokens": 1000}, 750),
        ({"gpu_hit_tokens": 1000, "in_use_tokens": 1000}, 990),
    ],
)
def test_what_a_replica_is_worth_to_the_cache_aware_router(state, worth):
    """It beats an idle replica with a hit of one token less, and loses to one with a token more."""

    def choice(rival_hit_tokens):
        figures = ("gpu_hit_tokens", "host_hit_tokens", "backlog_tokens", "in_use_tokens")
        rival = {"gpu_hit_tokens": rival_hit_tokens}
        states = SimpleNamespace(**{name: [state.get(name, 0), rival.get(name, 0)] for name in figures})
        fleet = SimpleNamespace(replica_states=lambda request, now_ns: states)
        return cache_aware(SimpleNamespace(fleet=fleet), traffic=None)(0, 0)

    assert [choice(worth - 1), choice(worth + 1)] == [0, 1]
