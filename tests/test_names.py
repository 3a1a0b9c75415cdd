"""Model names, as platforms and gateways spell them."""

import pytest

from sim.rules import Catalog
from sim.rules.names import canonical

ARN = "arn:aws:bedrock:us-east-1:123456789012:"

SPELLINGS = [
    ("vertex_ai/claude-opus-4-6@default", "claude-opus-4-6", "vertex", "google"),
    ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5", "vertex", "google"),
    ("claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet-20241022", "vertex", "google"),
    ("projects/acme/locations/eu/publishers/anthropic/models/claude-opus-5", "claude-opus-5", "vertex", "google"),
    ("Claude-Opus-4-6[1M]", "claude-opus-4-6", "anthropic", "anthropic"),
    ("anthropic/claude-4.6-sonnet-20260217", "claude-sonnet-4-6", "anthropic", "anthropic"),
    ("anthropic/claude-3.7-sonnet:thinking", "claude-3-7-sonnet", "anthropic", "anthropic"),
    ("openrouter/anthropic/claude-sonnet-4.5:nitro", "claude-sonnet-4-5", "anthropic", "openrouter"),
    ("github_copilot/claude-haiku-4.5", "claude-haiku-4-5", "anthropic", "github-copilot"),
    ("prod-sonnet", "prod-sonnet", "anthropic", "anthropic"),
    ("bedrock/converse/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", "bedrock", "aws"),
    (ARN + "inference-profile/us.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", "bedrock", "aws"),
    (ARN.replace(":", "%3A") + "application-inference-profile%2Fa1b2", "a1b2", "bedrock", "aws"),
    ("us.amazon.nova-pro-v1:0", "nova-pro", "bedrock", "aws"),
    ("us.openai.gpt-5.6-sol", "gpt-5.6-sol", "openai", "aws"),
    ("us.deepseek.r1-v1:0", "deepseek-r1", "deepseek", "aws"),
    ("openai.gpt-oss-120b-1:0", "gpt-oss-120b", "unknown", "aws"),
    ("azure/gpt-35-turbo", "gpt-3.5-turbo", "openai", "azure"),
    ("litellm_proxy/azure/eu/gpt-5-2025-08-07", "gpt-5", "openai", "azure"),
    ("models/gemini-2.5-pro", "gemini-2.5-pro", "gemini", "google"),
    ("together_ai/deepseek-ai/DeepSeek-V3", "deepseek-v3", "unknown", "together"),
    ("xai/grok-4", "grok-4", "unknown", ""),
    ("mistral/mistral-large-latest", "mistral-large-latest", "unknown", ""),
    ("qwen3-27b-claude-opus-distilled", "qwen3-27b-claude-opus-distilled", "unknown", ""),
    ("C:\\Users\\kim\\models\\house\\", "house", "unknown", ""),
]


@pytest.mark.parametrize(("name", "plain", "provider", "price_list"), SPELLINGS)
def test_a_name_gives_a_model_its_rules_and_its_price_list(name, plain, provider, price_list):
    model = Catalog().named(name)
    assert (model.canonical, model.provider, model.rules.price_list) == (plain, provider, price_list)
    assert model.rules.is_assumed == (provider == "unknown")
    assert canonical(plain) == plain


def test_fine_tuned_models_stay_apart_without_their_owners_name():
    names = ["ft:gpt-4.1-2025-04-14:acme:bot:a1", "ft:gpt-4.1-2025-04-14:acme:bot:b2", "gpt-4.1-2025-04-14.ft-c3-acme"]
    models = list(map(Catalog().named, names))
    assert len({model.canonical for model in models}) == 3
    for model in models:
        assert "acme" not in model.canonical
        assert canonical(model.canonical) == model.canonical
        assert model.rules == Catalog().named("gpt-4.1").rules


@pytest.mark.parametrize(
    ("asked", "served", "billed"),
    [
        ("prod-chat", "gpt-4o-2024-08-06", "gpt-4o-2024-08-06"),
        ("azure/prod-chat", "gpt-5", "azure/gpt-5"),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", "gpt-4o-mini-2024-07-18"),
        ("gpt-4o", "gpt-4o-2024-08-06", "gpt-4o"),
        ("gpt-5", "prod-chat", "gpt-5"),
        (ARN + "application-inference-profile/a1b2", "claude-sonnet-4-6", "bedrock/claude-sonnet-4-6"),
        ("us.anthropic.claude-opus-5", "claude-opus-5", "us.anthropic.claude-opus-5"),
        ("global.anthropic.claude-fable-5", "claude-opus-4-8", "bedrock/global.anthropic.claude-opus-4-8"),
        ("claude-opus-5", "claude-opus-5-5", "claude-opus-5-5"),
        ("Aliased", "gpt-5", "Aliased"),
        ("priced", "gpt-5", "priced"),
        (None, "gpt-5", "gpt-5"),
    ],
)
def test_a_response_names_the_model_unless_the_user_has(asked, served, billed):
    assert Catalog(aliases={"aliased": "gpt-4o"}, priced=["priced"]).billed_name(asked, served) == billed


@pytest.mark.parametrize(
    ("name", "context_tokens", "us_premium"),
    [
        ("claude-haiku-4-5", 200_000, None),
        ("claude-opus-4-5", 200_000, None),
        ("claude-sonnet-4-5", 1_000_000, None),
        ("claude-opus-4-6", 1_000_000, 1.1),
        ("claude-haiku-5-5", 1_000_000, 1.1),
        ("vertex_ai/claude-haiku-4-5", 200_000, 1.1),
        ("us.anthropic.claude-opus-5", 1_000_000, None),  # it is in the listed price
        ("us.openai.gpt-5.6-sol", 1_050_000, None),
        ("gpt-4o-mini", 128_000, None),
        ("gpt-5.2", 400_000, None),
        ("gpt-5.4-mini", 400_000, 1.1),
        ("gemini-2.5-flash", 1_048_576, None),
        ("grok-4", None, None),
    ],
)
def test_contexts_and_regional_premiums(name, context_tokens, us_premium):
    rules = Catalog().named(name).rules
    assert (rules.context_tokens, rules.region_multipliers.get("us")) == (context_tokens, us_premium)
