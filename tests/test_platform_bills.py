"""Bills that depend on a model's platform, a thread or a server's passes."""

import pytest
from support import MARK, counters, logged, native, run, text, trace_file, user
from test_conversations import RULES_ALONE, continuing, searching

import sim


@pytest.mark.parametrize(
    ("model", "dollars_a_million"),
    [
        ("vertex_ai/claude-opus-4-6@default", 5.0),
        ("projects/p/locations/us-east5/publishers/anthropic/models/claude-opus-4-6", 5.5),
        ("bedrock/converse/global.anthropic.claude-opus-5", 5.0),
        ("us.openai.gpt-6.1-terra", 1.1),
        ("openrouter/moonshotai/kimi-k2-0905:nitro", 0.6),
    ],
)
def test_a_platform_has_its_own_prices(model, dollars_a_million):
    assert run([native(0, ("a", 100), model=model)]).summary.cost == pytest.approx(dollars_a_million / 10_000)


def test_a_priced_deployment_keeps_its_price_whatever_serves_it():
    line = logged(0, model="prod", messages=[user(text("a", 400))])
    line["response"] = {"model": "gpt-4o-mini", "usage": {"prompt_tokens": 100, "completion_tokens": 0}}
    assert run([line]).summary.cost == pytest.approx(0.15 / 10_000)
    assert run([line], "prices.prod.input=7", "prices.prod.output=7").summary.cost == pytest.approx(7 / 10_000)


def test_every_pass_of_a_call_is_billed():
    assert counters(run(searching(30), *RULES_ALONE))[0] == pytest.approx((4290, 6330, 6), abs=50)


def thread(*systems):
    lines = []
    for n, system in enumerate(systems):
        link = continuing(f"r{n - 1}") if n else {"type": "create"}
        line = logged(30 * n, thread=link, system=system, messages=[user(text("abc"[n]))], **MARK)
        lines.append(line | {"session": "s", "response": {"id": f"r{n}", "usage": {"output_tokens": 100}}})
    return lines


def test_a_turn_of_a_thread_reads_the_last():
    assert counters(run(thread(*[[text("s")]] * 3))) == [(0, 3999, 3), (3999, 2100, 3), (6099, 2100, 3)]


def test_drift_in_a_thread_is_found_in_its_text():
    with trace_file(thread(*(f"It is 09:0{n}:00. " + "s" * 6960 for n in range(3)))) as path:
        [finding] = sim.explain(path).summary.findings
    assert (finding.cause, finding.kind) == ("system_changed", "clock")
