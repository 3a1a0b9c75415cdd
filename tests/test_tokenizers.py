"""`--model` converts a log's sizes to the new model's tokenizer, and refuses what no longer fits."""

import pytest
from logs import usage
from support import MARK, assumed, causes, logged, native, run, run_bytes, text, user

import sim

OLD, NEW = "claude-opus-4-6", "claude-opus-4-7"
USAGES = [usage(0, 10_000), usage(10_000, 0)]
LOGS = {
    "bodies": [logged(20 * n, used, model=OLD, messages=[user(text("a", **MARK))]) for n, used in enumerate(USAGES)],
    "counters": [{"time": 20 * n, "model": OLD, "session": "s", "usage": used} for n, used in enumerate(USAGES)],
    "blocks": [native(20 * n, ("a", 10_000, "5m"), (f"q{n}", 3), model=OLD, output_tokens=100) for n in (0, 1)],
    "hashes": [
        {"time": 20 * n, "model": OLD, "block_tokens": 100, "prompt_tokens": 10_000, "hash_ids": list(range(100))}
        for n in (0, 1)
    ],
}


@pytest.mark.parametrize("lines", LOGS.values(), ids=LOGS)
def test_a_newer_tokenizer_costs_more_at_the_same_price(lines):
    old, new = run(lines), run(lines, model=NEW)
    assert new.summary.cost == pytest.approx(1.3 * old.summary.cost, rel=0.002)
    assert (causes(new), "1.30 times" in assumed(new)) == (["none", "none"], True)
    if old.summary.recorded:
        assert new.summary.recorded.cost == pytest.approx(old.summary.cost)
    assert run_bytes(b"".join(sim.to_native(new.trace))).summary.cost == pytest.approx(new.summary.cost)


def test_a_prompt_past_the_new_context_is_refused_but_was_still_paid_for():
    lines = [{"time": n, "model": OLD, "usage": usage(0, size)} for n, size in enumerate([100_000, 300_000])]
    result = run(lines, model="claude-haiku-4-5")
    assert causes(result) == ["none", "rejected"]
    assert result.summary.recorded.cache_creation_input_tokens == 400_000
