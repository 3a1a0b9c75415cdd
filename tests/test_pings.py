"""When pings go out, what they send, and how many there can be."""

import pytest
from support import native, run

import sim
from sim.hosted.client import pings


def ping_times(lines, *settings, **options):
    return (run(lines, *settings, **options).simulation.added_calls.time_us / 1e6).tolist()


def ping_sizes(lines, *settings):
    return run(lines, "client.keep_alive=270", *settings).simulation.added_calls.prompt_tokens.tolist()


def calls_at(*times, ttl="5m"):
    return [native(time, ("a", 2000, ttl)) for time in times]


@pytest.mark.parametrize(
    ("ttl", "give_up", "times"), [("5m", 269, []), ("5m", 809, [270, 540]), ("1h", 7140, [3570, 7140])]
)
def test_a_ping_goes_30_seconds_before_each_lapse_until_it_gives_up(ttl, give_up, times):
    assert ping_times(calls_at(0, ttl=ttl), f"client.keep_alive={give_up}") == times


@pytest.mark.parametrize(("ttl", "give_up", "times"), [(100, 200, [90, 180]), (1e-6, 2e-6, [1e-6, 2e-6])])
def test_a_brief_entry_is_pinged_with_a_tenth_of_its_life_left(ttl, give_up, times, tmp_path):
    (tmp_path / "rules.toml").write_text(f"[defaults]\nttl = {ttl:f}\n")
    assert ping_times(calls_at(0), f"client.keep_alive={give_up:f}", rules=str(tmp_path / "rules.toml")) == times


def test_a_request_at_the_instant_of_a_ping_makes_it_needless():
    assert ping_times(calls_at(0, 270), "client.keep_alive=270") == [540]
    lines = [*calls_at(0), native(100, ("b", 9)), native(200, ("c", 9)), *calls_at(270)]
    assert ping_times(lines, "client.keep_alive=270") == [540]


def test_a_ping_is_not_put_off_by_another_request_of_its_instant():
    lines = [*calls_at(0), *(native(time, ("b", 9)) for time in (100, 200, 270)), *calls_at(270.000001)]
    assert ping_times(lines, "client.keep_alive=270") == [270, 540.000001]


@pytest.mark.parametrize(("tokens", "sizes"), [(1023, []), (1024, [1032])])
def test_only_a_prefix_of_the_minimum_size_is_pinged(tokens, sizes):
    assert ping_sizes([native(0, ("a", tokens, "5m"), ("b", 500))]) == sizes


def test_a_provider_without_markers_gets_no_pings():
    assert run(calls_at(0), "client.keep_alive=1h", model="gpt-4o").summary.bill.pings == 0


@pytest.mark.parametrize(
    ("tiers", "head"),
    [(["tools", "system", "messages"], 4008), (["tools", "messages", "messages"], 2008), (["messages"] * 3, 2008)],
)
def test_a_head_ends_at_the_last_marker_before_the_messages_or_else_at_the_first(tiers, head):
    line = native(0) | {"blocks": [{"id": n, "tokens": 2000, "tier": tiers[n], "cache": "5m"} for n in range(3)]}
    assert ping_sizes([line], "client.ping=head") == [head]
    assert ping_sizes([line]) == [6008]


def test_more_than_ten_million_pings_are_refused():
    with pytest.raises(sim.InputError, match=r"client\.keep_alive: that can be more than 10,000,000 pings"):
        run([native(n, (n, 2000, "5m")) for n in range(101)], f"client.keep_alive={270 * 100_000}")


def test_the_limit_counts_pings_that_were_sent_or_may_be_but_not_those_called_off(monkeypatch):
    monkeypatch.setattr(pings, "MAX_PINGS", 4)
    assert ping_times(calls_at(0, 100), "client.keep_alive=540") == [370, 640]
    assert ping_times(calls_at(0, 100, 300), "client.keep_alive=540") == [570, 840]
    with pytest.raises(pings.TooManyPingsError):
        run(calls_at(0, 1000, 2000), "client.keep_alive=540")
