"""The attributes of a model call: OpenTelemetry's GenAI conventions, old and new, and the instrumentations' own."""

from typing import Any

from sim.trace.readers.common.counters import Counters
from sim.trace.readers.common.labels import as_name
from sim.trace.readers.common.nested import as_object, converted
from sim.trace.readers.telemetry.signals import Attributes, Signal
from sim.units import Tokens

# `llm.` is OpenInference's, or early OpenLLMetry's, and `ai.` is Vercel's AI SDK's.
_SPELLINGS = {
    "input": """gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt llm.usage.prompt_tokens
        ai.usage.inputTokens ai.usage.promptTokens""",
    "read": """gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens gen_ai.usage.cache_read_tokens
        gen_ai.usage.input_tokens.cached gen_ai.usage.input_cached_tokens gen_ai.usage.cached_tokens
        gen_ai.usage.details.cache_read_tokens gen_ai.usage.details.cache_read_input_tokens
        llm.token_count.prompt_details.cache_read ai.usage.inputTokenDetails.cacheReadTokens
        ai.usage.cachedInputTokens""",
    "written": """gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens
        gen_ai.usage.cache_creation_input_tokens gen_ai.usage.cache_write_input_tokens gen_ai.usage.cache_write_tokens
        gen_ai.usage.input_tokens.cache_write gen_ai.usage.details.cache_write_tokens
        gen_ai.usage.details.cache_creation_input_tokens llm.token_count.prompt_details.cache_write
        ai.usage.inputTokenDetails.cacheWriteTokens""",
    "output": """gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion
        llm.usage.completion_tokens ai.usage.outputTokens ai.usage.completionTokens""",
    "reasoning": """gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens llm.usage.reasoning_tokens
        llm.token_count.completion_details.reasoning ai.usage.reasoningTokens""",
    "total": "gen_ai.usage.total_tokens llm.token_count.total llm.usage.total_tokens ai.usage.totalTokens",
    "model": "gen_ai.request.model llm.model_name llm.request.model ai.model.id",
    "served_model": "gen_ai.response.model llm.response.model ai.response.model",
    "response_id": "gen_ai.response.id ai.response.id",
    "provider": "gen_ai.provider.name llm.provider gen_ai.system ai.model.provider",
    "host": "server.address gen_ai.openai.api_base llm.openai.api_base",
    "session": """gen_ai.conversation.id session.id langfuse.session.id traceloop.association.properties.session_id
        ai.telemetry.metadata.sessionId""",
    "route": "gen_ai.agent.name traceloop.workflow.name ai.telemetry.functionId",
    "tier": """openai.response.service_tier gen_ai.openai.response.service_tier
        openai.request.service_tier gen_ai.openai.request.service_tier""",
    "operation": "gen_ai.operation.name llm.request.type openinference.span.kind",
}
_KEYS = {meaning: keys.split() for meaning, keys in _SPELLINGS.items()}
_COUNTERS = ("input", "read", "written", "output", "reasoning", "total")
_SUMS = {"invoke_agent", "create_agent", "invoke_workflow", "agent", "chain"}
_NOT_CALLS = {"execute_tool", "tool", "retrieval", "retriever", "guardrail", "evaluator"}
_OTHER_ENDPOINTS = ("embed", "rerank", "image")


def name_of(meaning: str, attributes: Attributes) -> str | None:
    return next(filter(None, (as_name(attributes.get(key)) for key in _KEYS[meaning])), None)


def counters_of(attributes: Attributes) -> Counters:
    """Raises FieldError."""
    counts: dict[str, Any] = {}
    for meaning in _COUNTERS:
        if key := next((key for key in _KEYS[meaning] if attributes.get(key) is not None), None):
            counts[meaning] = converted(attributes[key], Tokens, key)
    # Before version 6, the AI SDK gave Anthropic's writes only among the provider's own fields.
    anthropic = as_object(as_object(attributes.get("ai.response.providerMetadata")).get("anthropic"))
    if "written" not in counts and (written := anthropic.get("cacheCreationInputTokens")) is not None:
        counts["written"] = converted(written, Tokens, "ai.response.providerMetadata")
        counts.setdefault("read", converted(anthropic.get("cacheReadInputTokens") or 0, Tokens, "ai.response"))
    return Counters(**counts)


def kind_of(signal: Signal) -> str | None:
    """`call`, `sum` or `other endpoint`, if it is of a model at all."""
    attributes = signal.attributes
    has_usage = any(key in attributes for key in _KEYS["input"])
    operation = (name_of("operation", attributes) or "").lower()
    step = as_name(attributes.get("ai.operationId")) or ""
    if operation in _NOT_CALLS or not (has_usage or (signal.is_span and name_of("model", attributes))):
        return None
    if any(word in operation or word in step for word in _OTHER_ENDPOINTS):
        return "other endpoint"
    # Plugins that watch a coding agent from its hooks report each turn as one chat.
    is_turn = "gen_ai.harness.name" in attributes
    return "sum" if operation in _SUMS or is_turn or (step and ".do" not in step) else "call"


def first_token_s(attributes: Attributes) -> float | None:
    for key, unit_s in (("gen_ai.response.time_to_first_chunk", 1), ("ai.response.msToFirstChunk", 1e-3)):
        if isinstance(value := attributes.get(key), int | float) and 0 <= value < 1e7:
            return value * unit_s
    return None
