"""What a provider recorded of a call, in one form whatever the provider's spelling."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from sim.errors import FieldError
from sim.prompt.bodies.body import Body
from sim.trace.extras import Extras, Pass, as_uses, other_passes
from sim.units import Name, Tokens

_PRICED_TIERS = ("flex", "priority", "fast", "ultrafast", "scale", "reserved")
_MOST_DOLLARS = 1e6  # for one call


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """None is unknown, not zero."""

    prompt_tokens: int | None = None
    read: int | None = None
    written: int | None = None  # None beside a `read` if the provider does not count writes
    written_long: int | None = None
    output_tokens: int | None = None
    server_tools: bool = False  # the counters are sums over several passes, so they overstate the prompt
    batch: bool = False
    speed: str | None = None  # a tier with its own price, such as fast, flex or priority
    region: str | None = None
    extras: Extras | None = None
    cost: float | None = None  # in dollars, and only as the biller itself states it


NO_USAGE = Usage()

OVER_THE_PROMPT = "more tokens were read and written than the prompt has"
OVER_THE_WRITES = "more tokens were written at the long TTL than were written"


class Lifetimes(Struct, omit_defaults=True):
    ephemeral_1h_input_tokens: Tokens | None = None
    ttl_12h_tokens: Tokens | None = None


class _Details(Struct):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cache_write_tokens_details: Lifetimes | None = None
    cache_creation_token_details: Lifetimes | None = None


class _CacheDetail(Struct):
    inputTokens: Tokens = 0
    ttl: str = ""


class _Iteration(Struct):
    type: str = "message"
    model: Name | None = None
    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: Lifetimes | None = None
    output_tokens: Tokens | None = None

    def as_pass(self) -> Pass:
        written = self.cache_creation_input_tokens or 0
        long = self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else 0
        return Pass(
            model=self.model,
            input_tokens=self.input_tokens or 0,
            read=self.cache_read_input_tokens or 0,
            written=written,
            written_long=min(long or 0, written),
            output_tokens=self.output_tokens or 0,
        )


class LoggedUsage(Struct, omit_defaults=True):
    """A response's usage, as any provider or gateway spells it."""

    # Anthropic: input_tokens is what was neither read nor written.
    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: Lifetimes | None = None
    output_tokens: Tokens | None = None
    server_tool_use: dict[str, Any] | None = None
    service_tier: Name | None = None
    speed: Name | None = None
    inference_geo: Name | None = None
    iterations: list[_Iteration] | None = None
    # OpenAI, DeepSeek, LiteLLM and Codex: the prompt is counted whole, here even in input_tokens.
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    total_tokens: Any = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Tokens | None = None
    cached_input_tokens: Tokens | None = None
    cache_write_input_tokens: Tokens | None = None
    # OpenRouter. With the user's own key for the upstream, `cost` is only its fee.
    cost: Any = None
    cost_details: dict[str, Any] | None = None
    is_byok: bool | None = None
    # Gemini, which leaves out a zero.
    promptTokenCount: Tokens | None = None
    cachedContentTokenCount: Tokens = 0
    candidatesTokenCount: Tokens = 0
    thoughtsTokenCount: Tokens = 0
    serviceTier: Name | None = None
    trafficType: Name | None = None  # on Vertex, such as ON_DEMAND_FLEX
    # Converse, which counts as Anthropic does.
    inputTokens: Tokens | None = None
    outputTokens: Tokens | None = None
    cacheReadInputTokens: Tokens | None = None
    cacheWriteInputTokens: Tokens | None = None
    cacheDetails: list[_CacheDetail] | None = None

    def normalised(self, field: str, service_tier: str | None = None, declined_for: Sequence[object] = ()) -> Usage:
        """In the one form. The last two are from the rest of the response. Raises FieldError on a contradiction."""
        prompt, read, written, long = self._counters()
        if prompt is None:
            read = written = long = None
        elif read is None and written is not None:
            read = 0
        if (read or 0) + (written or 0) > (prompt or 0):
            raise FieldError(field, OVER_THE_PROMPT)
        if long and written is not None and long > written:
            raise FieldError(field, OVER_THE_WRITES)
        output = _first(self.output_tokens, self.completion_tokens, self.outputTokens)
        if self.promptTokenCount is not None:
            output = self.candidatesTokenCount + self.thoughtsTokenCount
        tier = self.service_tier or service_tier or self.serviceTier or self.trafficType
        tier = tier and tier.lower().removeprefix("on_demand_").removeprefix("service_tier_")
        return Usage(
            prompt_tokens=prompt,
            read=read,
            written=written,
            written_long=long if written is not None else None,
            output_tokens=output,
            server_tools=any((self.server_tool_use or {}).values()) or self._has_inner_passes(),
            batch=tier == "batch",
            speed=speed_of(self.speed, tier) or ("standard" if tier == "default" else None),  # whatever was asked for
            region=self.inference_geo,
            extras=self._extras(declined_for),
            cost=self._stated_cost(),
        )

    def _has_inner_passes(self) -> bool:
        models = [one.model for one in self.iterations or () if one.type in ("message", "fallback_message")]
        return len(models) > 1 and models[-1] == models[-2]

    def _extras(self, declined_for: Sequence[object]) -> Extras | None:
        if not (self.iterations or self.server_tool_use):
            return None
        passes = other_passes([(one.type, one.as_pass()) for one in self.iterations or ()], declined_for)
        searches = as_uses((self.server_tool_use or {}).get("web_search_requests"))
        return Extras(passes=passes, web_searches=searches) if passes or searches else None

    def _stated_cost(self) -> float | None:
        """Gateways and clients add a `cost` too, which is only their estimate."""
        if self.is_byok is None and self.cost_details is None:
            return None
        parts: list[Any] = [self.cost, (self.cost_details or {}).get("upstream_inference_cost") if self.is_byok else 0]
        is_stated = all(isinstance(part, int | float) and 0 <= part <= _MOST_DOLLARS for part in parts)
        return float(sum(parts)) if is_stated else None

    def _counters(self) -> tuple[int | None, int | None, int | None, int | None]:
        """The whole prompt, and what was read, written, and written at the long TTL."""
        if self.promptTokenCount is not None:
            return self.promptTokenCount, self.cachedContentTokenCount, None, None
        details = self.prompt_tokens_details or self.input_tokens_details or _Details()
        included = _first(details.cached_tokens, self.prompt_cache_hit_tokens, self.cached_input_tokens)
        read = _first(self.cache_read_input_tokens, self.cacheReadInputTokens)
        written = _first(self.cache_creation_input_tokens, self.cacheWriteInputTokens)
        lifetimes = self.cache_creation or details.cache_creation_token_details or details.cache_write_tokens_details
        long = _first(lifetimes.ephemeral_1h_input_tokens, lifetimes.ttl_12h_tokens) if lifetimes else None
        if self.cacheDetails:
            long = sum(detail.inputTokens for detail in self.cacheDetails if detail.ttl == "1h")

        plain = _first(self.input_tokens, self.inputTokens)
        if self.prompt_tokens is not None or (read is None and written is None):
            whole = _first(self.prompt_tokens, plain)
            output = _first(self.completion_tokens, self.output_tokens) or 0
            if whole is not None and included and self.total_tokens == whole + included + output:
                whole += included  # some gateways leave out what was cached, as only their total shows
            return (
                whole,
                _first(read, included),
                _first(written, details.cache_write_tokens, self.cache_write_input_tokens),
                long,
            )
        whole = None if plain is None else plain + (read or 0) + (written or 0)
        return whole, read, written or 0, long


def billed(usage: Usage, body: Body) -> Usage:
    """With what the request says where the response is silent."""
    return structs.replace(
        usage,
        speed=usage.speed or speed_of(body.speed, str(body.service_tier)),
        region=usage.region or body.inference_geo,
        output_tokens=0 if body.max_tokens == 0 else usage.output_tokens,
    )


def speed_of(speed: str | None, service_tier: str | None) -> str | None:
    """The one of the two that sets the price."""
    return service_tier if speed != "fast" and service_tier in _PRICED_TIERS else speed


def _first(*counts: int | None) -> int | None:
    for count in counts:
        if count is not None:
            return count
    return None
