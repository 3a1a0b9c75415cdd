"""The rules and request bodies of providers other than Anthropic."""

import naive_cache
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import hash_traces
from support import MARK, assumed, causes, counters, logged, native, reads, run, text, user

WORDS = "the quick brown fox jumps over a lazy dog " * 1000  # 9,000 tokens
BEDROCK = "global.anthropic.claude-sonnet-4-6"


def chat(model, system):
    return {"model": model, "messages": [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]}


def responses(model, system):
    return {"model": model, "instructions": system, "input": "Hi"}


def gemini(model, system):
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
    return {"model": model, "systemInstruction": {"parts": [{"text": system}]}, "contents": contents}


@pytest.mark.parametrize(
    ("body", "model", "step"),
    [(chat, "gpt-4o", 128), (responses, "gpt-5", 128), (gemini, "gemini-2.5-flash", 1), (chat, "deepseek-chat", 128)],
)
def test_prompts_that_share_half_a_block_share_that_half(body, model, step):
    half = WORDS[: len(WORDS) // 2]
    result = run([logged(0, **body(model, WORDS)), logged(20, **body(model, half + half.upper()))])
    assert reads(result)[1] == pytest.approx(4500, abs=200)
    assert reads(result)[1] % step == 0
    assert result.summary.cache_creation_input_tokens == 0
    assert "upper bound" in assumed(result)


@given(hash_traces(), st.sampled_from([0, 128]))
def test_steps_equal_the_naive_cache(tmp_path_factory, lines, hidden):
    rules = tmp_path_factory.getbasetemp() / "steps.toml"
    rules.write_text(f'extends = "openai"\n[defaults]\nttl = "5m"\nstep_tokens = 384\nhidden_tokens = {hidden}\n')
    result = run(lines, "latency.prefill_tokens_per_s=1000", model="gpt-4o", rules=str(rules))
    naive = naive_cache.replay_hashes(lines, 1024, 1000, step=384, hidden=hidden)
    assert list(zip(reads(result), causes(result), strict=True)) == [(row[0], row[3]) for row in naive]


def test_a_cache_key_partitions_openais_cache():
    lines = [logged(20 * n, **chat("gpt-4o", WORDS), prompt_cache_key=key) for n, key in enumerate("aba")]
    assert [read > 0 for read in reads(run(lines))] == [False, False, True]


def test_openais_marker_generation_marks_the_last_message_and_bills_writes():
    body = chat("gpt-5.6-sol", WORDS)
    result = run([logged(time, {"prompt_tokens": 4012}, **body) for time in (0, 1700, 3600)])
    assert counters(result) == [(0, 4012, 0), (4012, 0, 0), (0, 4012, 0)]
    assert counters(run([logged(0, **body, prompt_cache_options={"mode": "explicit"})]))[0][:2] == (0, 0)


def test_converse_cache_points():
    point = {"cachePoint": {"type": "default"}}
    lines = [
        logged(20 * n, model=BEDROCK, system=[{"text": "s" * 6960}, point], messages=[user({"text": question})])
        for n, question in enumerate(["Why?", "How?"])
    ]
    assert reads(run(lines)) == [0, 2000]


@pytest.mark.parametrize(("model", "cause"), [(BEDROCK, "rejected"), ("anthropic.claude-opus-5", "none")])
def test_of_bedrocks_endpoints_only_mantle_has_automatic_caching(model, cause):
    assert causes(run([logged(0, model=model, messages=[user(text("m"))], **MARK)])) == [cause]


@pytest.mark.parametrize("model", ["us.amazon.nova-pro-v1:0", "us.anthropic.claude-sonnet-4-20250514-v1:0"])
def test_some_models_on_bedrock_have_no_long_ttl(model):
    assert reads(run([native(time, ("a", 5000, "1h"), model=model) for time in (0, 200, 600)])) == [0, 5000, 0]


def test_a_provider_with_no_rules_gets_a_guess_that_is_called_one():
    result = run([logged(time, **chat("grok-4", WORDS)) for time in (0, 30)])
    assert reads(result)[1] == result.ledger.prompt[1]
    assert "No cache rules are known for grok-4" in assumed(result)


@pytest.mark.parametrize(("model", "provider"), [("house-model", "anthropic"), ("glm-4.6", "unknown")])
def test_cache_control_shows_whose_rules_a_private_name_has(model, provider):
    lines = [logged(0, model=model, messages=[user(text("m", **MARK))])]
    result = run(lines, f"prices.{model}.input=3", f"prices.{model}.output=15")
    assert (result.trace.model_of(0).name, result.trace.model_of(0).provider) == (model, provider)


def test_each_request_gets_its_own_models_rules():
    models = ["claude-sonnet-4-6", "gpt-4o", "gemini-2.5-pro", "deepseek-chat"]
    lines = [native(time, ("a", 5000, "5m"), model=model) for time in (0, 400) for model in models]
    assert reads(run(lines))[4:] == [0, 4992, 5000, 4992]
