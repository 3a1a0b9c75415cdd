"""The usage of a response, whole or as a stream, with what the rest of the response says of its price."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import structs

from sim.errors import field_error
from sim.trace.extras import Extras, as_uses, is_billed
from sim.trace.usage import LoggedUsage, Usage

_FACTS = ("service_tier", "serviceTier", "stop_reason", "stop_details", "tool_usage", "content", "output")


def streamed_usage(events: Iterable[Any], field: str) -> Usage:
    """The usage of a response, whole or as a stream's events, where later figures correct earlier ones."""
    counters: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    blocks: list[Any] = []
    for event in events:
        if not isinstance(event, dict):
            continue
        blocks.append(event.get("content_block"))
        for holder in (event, *map(event.get, ("message", "response", "metadata", "delta"))):
            if not isinstance(holder, dict):
                continue
            if isinstance(usage := holder.get("usage") or holder.get("usageMetadata"), dict):
                counters |= {key: value for key, value in usage.items() if value is not None}
            facts |= {key: holder[key] for key in _FACTS if holder.get(key)}
    for key in ("content", "output"):
        blocks += facts[key] if isinstance(facts.get(key), list) else []
    types = [_inside(block, "type") for block in blocks]
    tier = facts.get("service_tier") or _inside(facts, "serviceTier", "type") or facts.get("serviceTier")
    declined_for = [_inside(block, "trigger", "category") for block in blocks if _inside(block, "type") == "fallback"]
    try:
        found = msgspec.convert(counters, LoggedUsage, strict=False).normalised(field, tier and str(tier), declined_for)
    except msgspec.ValidationError as error:
        raise field_error(error, field) from None

    billable = _inside(facts, "tool_usage", "web_search", "num_requests")
    if billable is None:  # of OpenAI's calls to its search tool, those that open a page are free
        actions = [_inside(block, "action", "type") for block in blocks if _inside(block, "type") == "web_search_call"]
        billable = actions.count("search") + actions.count(None)
    if (searches := as_uses(billable)) + (file_searches := types.count("file_search_call")):
        found = structs.replace(
            found, server_tools=True, extras=Extras(web_searches=searches, file_searches=file_searches)
        )
    return unless_refused(found, facts.get("stop_reason"), facts.get("stop_details"))


def unless_refused(usage: Usage, stop_reason: object, stop_details: object) -> Usage:
    """At no cost, if it is of a refusal that is not billed."""
    is_free = stop_reason == "refusal" and not is_billed(usage.output_tokens, _inside(stop_details, "category"))
    return structs.replace(usage, cost=0.0) if is_free and not usage.extras else usage


def server_sent_events(text: str) -> list[Any]:
    """The events of a stream that can hold usage or an error. A torn one is left out."""
    events = []
    for line in text.split("\n"):
        if line.startswith("data:") and any(word in line for word in ('"usage', '"error"', '"fallback"')):
            try:
                events.append(msgspec.json.decode(line[5:]))
            except (msgspec.DecodeError, RecursionError):
                continue
    return events


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
