"""What a provider recorded of a call, in one form whatever the provider's spelling."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct, structs

from sim.errors import FieldError, field_error
from sim.prompt.bodies.body import Body
from sim.units import Name, Tokens

_PRICED_TIERS = ("flex", "priority", "fast", "ultrafast")


class Pass(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A run of a model inside a call, such as a compaction, that the call's own counters leave out."""

    model: Name | None = None  # if it is not the call's
    input_tokens: Tokens = 0  # neither read nor written
    read: Tokens = 0
    written: Tokens = 0
    written_long: Tokens = 0
    output_tokens: Tokens = 0


class Extras(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a call is billed for besides its own tokens. Few have any, so a trace holds them among its labels."""

    passes: tuple[Pass, ...] = ()
    web_searches: Tokens = 0
    file_searches: Tokens = 0

    def as_label(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def of_label(cls, label: str) -> "Extras":
        return msgspec.json.decode(label, type=cls)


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
    # OpenAI, DeepSeek, LiteLLM and Codex: the prompt is counted whole, here even in input_tokens.
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Tokens | None = None
    cached_input_tokens: Tokens | None = None
    # Gemini, which leaves out a zero.
    promptTokenCount: Tokens | None = None
    cachedContentTokenCount: Tokens = 0
    candidatesTokenCount: Tokens = 0
    thoughtsTokenCount: Tokens = 0
    # Converse, which counts as Anthropic does.
    inputTokens: Tokens | None = None
    outputTokens: Tokens | None = None
    cacheReadInputTokens: Tokens | None = None
    cacheWriteInputTokens: Tokens | None = None
    cacheDetails: list[_CacheDetail] | None = None

    def normalised(self, field: str, service_tier: str | None = None) -> Usage:
        """In the one form. Raises FieldError if the counters contradict each other."""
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
        tier = self.service_tier or service_tier
        return Usage(
            prompt_tokens=prompt,
            read=read,
            written=written,
            written_long=long if written is not None else None,
            output_tokens=output,
            server_tools=any((self.server_tool_use or {}).values()),
            batch=tier == "batch",
            speed=speed_of(self.speed, tier),
            region=self.inference_geo,
        )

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
            return whole, _first(read, included), _first(written, details.cache_write_tokens), long
        whole = None if plain is None else plain + (read or 0) + (written or 0)
        return whole, read, written or 0, long


def billed(usage: Usage, body: Body) -> Usage:
    """With what the request says where the response is silent."""
    return structs.replace(
        usage,
        speed=usage.speed or body.speed,
        region=usage.region or body.inference_geo,
        output_tokens=0 if body.max_tokens == 0 else usage.output_tokens,
    )


def speed_of(speed: str | None, service_tier: str | None) -> str | None:
    """The one of the two that sets the price."""
    return service_tier if speed != "fast" and service_tier in _PRICED_TIERS else speed


def streamed_usage(events: Iterable[Any], field: str) -> Usage:
    """The usage of a response, whole or as a stream's events, where later figures correct earlier ones."""
    found: dict[str, Any] = {}
    tier = None
    for event in events:
        if not isinstance(event, dict):
            continue
        for holder in (event, event.get("message"), event.get("response"), event.get("metadata")):
            if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                found |= {key: value for key, value in usage.items() if value is not None}
                tier = holder.get("service_tier") or tier
    try:
        return msgspec.convert(found, LoggedUsage, strict=False).normalised(field, tier and str(tier))
    except msgspec.ValidationError as error:
        raise field_error(error, field) from None


def server_sent_events(text: str) -> list[Any]:
    """The events of a stream that can hold usage or an error. A torn one is left out."""
    events = []
    for line in text.split("\n"):
        if line.startswith("data:") and ('"usage"' in line or '"error"' in line):
            try:
                events.append(msgspec.json.decode(line[5:]))
            except (msgspec.DecodeError, RecursionError):
                continue
    return events


def _first(*counts: int | None) -> int | None:
    for count in counts:
        if count is not None:
            return count
    return None
