"""What an application can do differently: the settings under `client` and `routes`."""

import pytest
from apps import block, chat_log, words
from hypothesis import given
from hypothesis import strategies as st
from strategies import native_traces, policies
from support import SONNET, causes, counters, logged, native, reads, run, user

import sim

SLOW = "latency.prefill_tokens_per_s=1000"
CHAT = [native(600 * n, ("sys", 2000, "5m"), *((t, 1000) for t in range(n)), (n, 1000, "5m")) for n in range(3)]


def cost(result):
    return result.summary.cost


def test_a_ttl_for_each_marker():
    result = run(CHAT, "client.long_markers=1")
    assert reads(result) == [0, 2000, 2000]
    assert result.simulation.outcomes.written_long.tolist() == [2000, 0, 0]


def test_a_route_has_a_policy_of_its_own():
    lines = [native(time, (route, 2000, "5m"), route=route) for time in (0, 600) for route in ("a.b", "c")]
    assert reads(run(lines, "routes.a.b.ttl=1h"))[2:] == [2000, 0]
    assert reads(run(lines, "client.ttl=1h", "routes.c.ttl=5m"))[2:] == [2000, 0]
    with pytest.raises(sim.InputError, match="no such route"):
        run(lines, "routes.d.ttl=1h")


@pytest.mark.parametrize(
    ("markers", "read", "written"),
    [("none", 0, 0), ("1", 2000, 0), ("-2", 2500, 0), ("last", 0, 2600), ("1,last", 2000, 600), ("9", 0, 0)],
)
def test_markers_are_moved(markers, read, written):
    lines = [native(9 * n, ("a", 2000), ("b", 500), (n, 100)) for n in range(2)]
    assert counters(run(lines, f"client.markers={markers}"))[1][:2] == (read, written)


def test_a_moved_marker_keeps_the_logged_ttl():
    assert reads(run([native(t, ("a", 2000), (t, 9, "1h")) for t in (0, 600)], "client.markers=1")) == [0, 2000]


def test_pings_are_paid_for_even_after_the_last_request():
    result = run([native(time, ("a", 10_000, "5m")) for time in (0, 600)], "client.keep_alive=15m")
    assert counters(result) == [(0, 10_000, 0), (10_000, 0, 0)]
    assert result.summary.bill.pings == pytest.approx((2 + 3) * (10_000 * 0.3 + 8 * 3) / 1e6)
    assert sum(result.requests()["cost"].to_pylist()) == pytest.approx(cost(result))


@given(native_traces(), st.sampled_from([269, 270, 600, 4000]))
def test_pings_equal_the_same_calls_written_out(lines, give_up):
    lines = [line | {"session": None, "time": line["time"] + n / 100} for n, line in enumerate(lines)]
    served = [line for line, cause in zip(lines, causes(run(lines)), strict=True) if cause != "rejected"]
    pings = []
    for index, line in enumerate(served):
        marked = [depth for depth, block in enumerate(line["blocks"], 1) if "cache" in block]
        prefix = line["blocks"][: max(marked, default=0)]
        if sum(block["tokens"] for block in prefix) < 1024:
            continue
        again = [
            other["time"]
            for other in served[index + 1 :]
            if other.get("scope") == line.get("scope")
            and any("cache" in block for block in other["blocks"])
            and [block["id"] for block in other["blocks"][: len(prefix)]] == [block["id"] for block in prefix]
        ]
        every = 3570 if prefix[-1]["cache"] == "1h" else 270
        times = [line["time"] + wait for wait in range(every, give_up + 1, every)]
        blocks = [*prefix, {"id": "ping", "tokens": 8}]
        pings += [
            line | {"time": t, "blocks": blocks, "output_tokens": 0} for t in times if t < min(again, default=1e9)
        ]
    assert cost(run(lines, f"client.keep_alive={give_up}")) == pytest.approx(cost(run(lines + pings)))


def test_a_held_burst_reads_and_waits():
    lines = [native(0.5 * n, ("a", 2000, "5m"), (n, 100)) for n in range(3)]
    result = run(lines, SLOW, "client.hold_bursts=true")
    assert reads(result) == [0, 2000, 2000]
    assert result.simulation.ttft_s == pytest.approx([2.1, 1.7, 1.2])
    assert reads(run(lines, SLOW, "client.hold_bursts=true", model="gemini-2.5-flash")) == [
        0,
        0,
        0,
    ]  # under its minimum
    assert reads(run(lines, SLOW, "client.hold_bursts=true", model="gpt-4o")) == [0, 1664, 1664]  # of 1,739


def test_a_prewarmed_burst_waits_for_the_head_alone():
    lines = [native(0.5 * n, ("a", 2000, "5m"), (n, 3000)) for n in range(3)]
    result = run(lines, SLOW, "client.prewarm=true")
    assert counters(result) == [(2000, 0, 3000)] * 3
    assert result.simulation.ttft_s == pytest.approx([5.008, 4.508, 4.008])
    assert result.summary.bill.pings == pytest.approx((2000 * 3.75 + 8 * 3) / 1e6)
    assert run(lines, SLOW, "client.hold_bursts=true").simulation.ttft_s == pytest.approx([5, 7.5, 7])


def test_a_prewarmed_request_waits_for_no_other_request():
    lines = [native(time, ("a", 2000, "5m"), ("b", 3000, "5m")) for time in (0, 3)]
    assert reads(run(lines, SLOW, "client.prewarm=true")) == [2000, 2000]


@pytest.mark.parametrize(("policy", "count"), [("ttl=5m", 2), ("ttl=1h", 1), ("keep_alive=5m", 1)])
def test_only_a_head_that_has_lapsed_is_warmed(policy, count):
    lines = [native(time, ("a", 2000, "5m"), (time, 9)) for time in (0, 299, 599)]
    result = run(lines, "client.prewarm=true", f"client.{policy}")
    assert reads(result) == [2000] * 3
    assert any(f"{count} warm-up call" in line for line in result.summary.assumptions)


@given(native_traces())
def test_warm_ups_equal_the_same_calls_written_out(lines):
    lines = [line | {"session": None, "time": line["time"] + n / 100} for n, line in enumerate(lines)]
    instant, written_out, lapses = "latency.prefill_tokens_per_s=1e12", [], {}
    for line, cause in zip(lines, causes(run(lines)), strict=True):
        marked = [depth for depth, block in enumerate(line["blocks"], 1) if "cache" in block]
        if marked and cause != "rejected":
            head = line["blocks"][: marked[0]]
            key = line.get("scope"), *(block["id"] for block in head)
            worth_it = head != line["blocks"] and sum(block["tokens"] for block in head) >= 1024
            if worth_it and line["time"] >= lapses.get(key, -1e9):
                written_out.append(line | {"blocks": [*head, {"id": "warm", "tokens": 8}], "output_tokens": 0})
            lapses[key] = line["time"] + (3600 if head[-1]["cache"] == "1h" else 300)
        written_out.append(line)
    assert cost(run(lines, instant, "client.prewarm=true")) == pytest.approx(cost(run(written_out, instant)))


def test_a_whole_prompt_is_not_warmed():
    lines = [native(n, ("a", 2000), (n, 500, "5m")) for n in range(3)]
    assert run(lines, "client.prewarm=true").summary.bill.pings == 0


def test_a_batch_gets_no_added_calls():
    lines = [native(0, ("a", 2000, "5m"), ("b", 9), usage={"service_tier": "batch"})]
    assert run(lines, "client.prewarm=true", "client.keep_alive=1h").summary.bill.pings == 0


@given(native_traces(), policies(), st.integers(1, 14))
def test_no_policy_knows_the_future(lines, policy, count):
    lines = [line | {"session": None, "time": line["time"] + 9 * n} for n, line in enumerate(lines)]
    assert counters(run(lines[:count], *policy)) == counters(run(lines, *policy))[:count]


@given(native_traces(), policies())
def test_counters_sum_to_the_prompt_under_any_policy(lines, policy):
    result = run(lines, SLOW, *policy)
    assert min(map(min, counters(result))) >= 0
    assert set(causes(result)) - {"rejected"} or cost(result) == 0


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        ("clock", "normalize=clock@system[0]"),
        ("id", "normalize=id@system"),
        ("whitespace", "normalize=whitespace@system"),
        ("unicode", "normalize=unicode@system"),
        ("key_order", "normalize=key_order@tools"),
        ("tool_order", "keep=tool_order"),
        ("parameter", "keep=parameters"),
        ("model", "keep=model"),
        ("window", "keep=history"),
        ("compaction", "keep=history"),
    ],
)
def test_a_fix_gives_the_bill_of_the_healthy_application(fault, fix):
    fixed = run(chat_log(fault), f"client.{fix}")
    assert cost(fixed) == pytest.approx(cost(run(chat_log())), rel=0.02)
    assert {group.model for group in fixed.summary.by_model_and_route} == {SONNET}


@pytest.mark.parametrize("recorded", [{}, {"response": {"usage": {"input_tokens": 3000}}}])
def test_text_that_is_moved_is_billed_as_plain_input(recorded):
    rules = words("rules", 2000)
    lines = [
        logged(9 * n, system=[block(f"On {words(n, 1000)}. {rules}", True)], messages=[user(block("Hi"))]) | recorded
        for n in range(3)
    ]
    before, after = counters(run(lines)), counters(run(lines, f"client.normalize=edit@system[0][3:-{len(rules)}]"))
    for as_logged, (read, _, plain) in zip(before[1:], after[1:], strict=True):
        assert (read, plain) == pytest.approx((sum(as_logged) * 2 / 3, sum(as_logged) / 3), rel=0.03)


def test_keeping_every_tool_pays_for_them():
    faulty, fixed = run(chat_log("tool_set")), run(chat_log("tool_set"), "client.keep=tools")
    assert fixed.summary.prompt_tokens > faulty.summary.prompt_tokens
    assert cost(fixed) < cost(faulty)


@pytest.mark.parametrize(
    "setting",
    [
        "markers=head",
        "markers=1,2,3,4,5",
        "keep=all",
        "normalize=clock",
        "normalize=edit@system",
        "normalize=id@system",
    ],
)
def test_a_bad_policy_is_refused(setting):
    with pytest.raises(sim.InputError, match=f"client.{setting.partition('=')[0]}"):
        run(CHAT, f"client.{setting}")
