from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st
from support import assumed, logged, native, run, text, user

import sim

MODELS = ["claude-sonnet-4-6", "claude-sonnet-4-5", "claude-opus-4-6", "claude-haiku-5-5", "claude-fable-5-1"]
TWO_CALLS = [native(time, ("S", 50_000, "5m"), (time, 500), output_tokens=800) for time in (0, 60)]


def cost(usage, *settings, **body):
    usage = {"input_tokens": 100_000, "output_tokens": 1000} | usage
    return run([logged(0, usage, messages=[user(text("m"))], **body)], *settings).summary.cost


def test_a_write_and_a_read():
    summary = run(TWO_CALLS).summary
    assert (summary.cost, summary.cost_uncached) == pytest.approx((0.2295, 0.327))
    assert (summary.bill.read, summary.bill.write) == pytest.approx((0.015, 0.1875))
    assert summary.prefix_saving == pytest.approx(0.325)
    assert summary.by_model_and_route[0].read_to_write == 1
    assert summary.by_model_and_route[0].eligible_hit_rate == 0.5


@given(
    st.sampled_from(MODELS),
    st.sampled_from(["2026-03-12T23:59:00", "2026-03-13T00:00:00", "2026-12-01T12:00:00"]),
    st.lists(st.sampled_from([5000, 25_000, 50_000, 50_001, 150_000]), min_size=4, max_size=4),
)
def test_each_request_costs_what_genai_prices_says(model, date, sizes):
    start = datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()
    read, long, short, plain = sizes
    head = ("a", read, "1h")
    lines = [native(start, head), native(start + 90, head, ("b", long, "1h"), ("c", short, "5m"), ("d", plain))]
    lines[1]["output_tokens"] = 700
    usage = Usage(
        input_tokens=sum(sizes),
        cache_read_tokens=read,
        cache_write_tokens=long + short,
        cache_write_1h_tokens=long,
        output_tokens=700,
    )
    when = datetime.fromtimestamp(start + 90, UTC)
    expected = calc_price(usage, model, provider_id="anthropic", genai_request_timestamp=when).total_price
    assert run(lines, model=model).ledger.cost()[1] == pytest.approx(float(expected))


@pytest.mark.parametrize(("time", "dollars"), [("2026-03-01", 1.8), ("2026-04-01", 0.9), (0, 0.9)])
def test_prices_are_those_of_the_date_or_the_latest(time, dollars):
    assert run([native(time, ("a", 300_000))]).summary.cost == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("usage", "body", "times"),
    [
        ({"service_tier": "batch"}, {}, 0.5),
        ({"inference_geo": "us"}, {}, 1.1),
        ({}, {"inference_geo": "us"}, 1.1),
        ({"inference_geo": "global"}, {}, 1),
        ({"speed": "fast", "inference_geo": "us"}, {}, 2.2),
        ({}, {"speed": "fast"}, 2),
        ({"speed": "standard"}, {"speed": "fast"}, 1),
    ],
)
def test_multipliers(usage, body, times):
    assert cost(usage, model="claude-opus-5", **body) == pytest.approx(0.525 * times)


def test_fast_mode_on_opus_4_6_cost_six_times():
    assert cost({"speed": "fast"}, model="claude-opus-4-6") == pytest.approx(0.525 * 6)


def test_cache_rates_follow_an_input_price_unless_set():
    bill = run(TWO_CALLS, "prices.claude-sonnet-4-6.input=6", "prices.claude-sonnet-4-6.read=0").summary.bill
    assert (bill.read, bill.write, bill.input, bill.output) == pytest.approx((0, 0.375, 0.006, 0.024))


def test_an_unknown_model_is_an_error_and_both_remedies_work():
    with pytest.raises(sim.InputError, match=r"--set prices\.my-1\.5\.input=3 .* --set aliases\.my-1\.5=claude"):
        run(TWO_CALLS, model="my-1.5")
    priced = run(TWO_CALLS, "prices.my-1.5.input=3", "prices.my-1.5.output=15", model="my-1.5")
    assert priced.summary.cost == pytest.approx(0.2295)
    assert "No minimum is known" in assumed(priced)
    assert run(TWO_CALLS, "aliases.my-1.5=claude-sonnet-4-6", model="my-1.5").summary.cost == pytest.approx(0.2295)


def test_a_miss_costs_what_was_paid_beyond_a_read():
    lines = [native(time, ("a", 4000, "1h"), ("b", 6000, "5m")) for time in (0, 4000)]
    expired = run(lines).summary.causes["expired"]
    assert (expired.requests, expired.tokens) == (1, 10_000)
    assert expired.cost == pytest.approx((4000 * 5.7 + 6000 * 3.45) / 1e6)
