"""What a call costs besides its own counters at the standard price."""

import pytest
from support import assumed, logged, run, text, user

from sim.errors import InputError

DECEMBER = 7_500_000  # seconds after the tests' usual start


def tokens(input=0, output=0, **fields):
    counters = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return {"input_tokens": input, "output_tokens": output} | counters | fields


def call(model, used, time=DECEMBER, request=None, **response):
    line = logged(time, used, model=model, messages=[user(text("q", 8))], **request or {})
    return line | {"response": line["response"] | response}


def openai(prompt, read=0, **fields):
    return {"prompt_tokens": prompt, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": read}} | fields


def cost(*lines):
    summary = run(list(lines)).summary
    assert summary.cost == pytest.approx(summary.recorded.cost)
    return summary.cost


def test_compaction_and_advisor_passes_are_billed_each_at_its_own_model():
    passes = [
        tokens(100_000, 2000, type="compaction"),
        tokens(10_000, 1000, type="advisor_message", model="claude-opus-5"),
        tokens(20_000, 1000, type="message"),
    ]
    line = call("claude-sonnet-4-6", tokens(20_000, 1000, iterations=passes))
    assert cost(line) == pytest.approx(0.33 + 0.075 + 0.075)
    assert run([line]).summary.bill.other == pytest.approx(0.405)


@pytest.mark.parametrize(
    ("output", "category", "declined"), [(0, "cyber", 0), (0, None, 0), (0, "bio", 1.0), (1000, "cyber", 1.05)]
)
def test_a_declined_attempt_is_billed_as_its_category_and_output_decide(output, category, declined):
    passes = [
        tokens(100_000, output, type="message", model="claude-fable-5"),
        tokens(100_000, 1000, type="fallback_message", model="claude-opus-4-8"),
    ]
    content = [{"type": "fallback", "trigger": {"category": category}}]
    line = call("claude-fable-5", tokens(100_000, 1000, iterations=passes), content=content)
    line["response"]["model"] = "claude-opus-4-8"
    assert cost(line) == pytest.approx(0.525 + declined)


@pytest.mark.parametrize(("category", "dollars"), [("cyber", 0), ("frontier_llm", 0.5)])
def test_a_refusal_with_no_output(category, dollars):
    line = call("claude-opus-5", tokens(100_000), stop_reason="refusal", stop_details={"category": category})
    assert cost(line) == pytest.approx(dollars)


def test_searches_have_a_fee():
    assert cost(call("claude-opus-5", tokens(1000, server_tool_use={"web_search_requests": 3}))) == pytest.approx(0.035)
    output = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    assert cost(call("gpt-5", openai(8000), output=[*output, {"type": "file_search_call"}])) == pytest.approx(0.0225)


@pytest.mark.parametrize(
    ("line", "dollars"),
    [
        (call("gpt-5.4", openai(100_000), service_tier="priority"), 0.5),
        (call("gpt-5.4", openai(100_000), time=0, service_tier="flex"), 0.125),
        (call("gpt-5.4", openai(100_000), request={"service_tier": "priority"}), 0.5),
        (call("gpt-5.4", openai(100_000), request={"service_tier": "priority"}, service_tier="default"), 0.25),
        (call("gemini-4-neon", {"promptTokenCount": 100_000, "trafficType": "ON_DEMAND_FLEX"}), 0.15),
    ],
)
def test_the_tier_that_served_a_call_sets_its_price(line, dollars):
    assert cost(line) == pytest.approx(dollars)


def test_a_model_with_no_cached_price_gets_no_discount():
    result = run([call("gpt-5.5-pro", openai(10_000, 8192))])
    assert result.summary.cost == pytest.approx(0.3)
    assert "has no cached price" in assumed(result)


def test_the_billers_own_cost_is_the_recorded_cost():
    assert cost(call("gpt-5", openai(8000, cost=0.007, is_byok=False))) == pytest.approx(0.007)
    upstream = {"upstream_inference_cost": 0.01}
    assert cost(call("gpt-5", openai(8000, cost=0.0005, is_byok=True, cost_details=upstream))) == pytest.approx(0.0105)


def test_a_clients_estimate_is_not():
    assert cost(call("gpt-5", openai(8000, cost=0.007))) == pytest.approx(0.01)


def test_a_stated_cost_needs_no_list_price():
    line = call("acme/unheard-of", openai(8000, cost=0.004, is_byok=False))
    assert cost(line) == pytest.approx(0.004)
    assert "is not known" in assumed(run([line]))


def test_every_unknown_model_is_named_at_once():
    with pytest.raises(InputError, match=r"3 models.*prod-a.*prod-b.*prod-c"):
        run([call(f"prod-{letter}", openai(8000)) for letter in "abc"])


def test_a_gateway_that_leaves_the_cache_out_of_the_prompt_shows_it_in_its_total():
    result = run([call("gpt-5", openai(100, 8000, total_tokens=8100))])
    assert result.summary.prompt_tokens == 8100
