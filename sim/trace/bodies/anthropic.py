"""The tools, system prompt and messages of an Anthropic Messages body, as parts in the provider's order."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.errors import FieldError
from sim.rules import Rules
from sim.trace.blocks import MESSAGES, OPAQUE, SYSTEM, TOOLS
from sim.trace.bodies.content import MISPLACED_MARKER, Part, block_part, text_part

Section = tuple[int, list[Part]]  # a tier, and blocks in it

_Blocks = list[dict[str, Any]]
_IN_SYSTEM_PROMPT = ("web_search", "web_fetch")  # switching these on or off keeps the tools' cache


class _Message(Struct):
    role: str
    content: str | _Blocks


def tools(raw: Raw, rules: Rules) -> Section:
    return TOOLS, _tools(raw, rules, in_system_prompt=False)


def system_tools(raw: Raw, rules: Rules) -> Section:
    return SYSTEM, _tools(raw, rules, in_system_prompt=True)


def system(raw: Raw, rules: Rules) -> Section:
    content = msgspec.json.decode(raw, type=str | _Blocks | None)
    parts = content_parts("system", content or [], rules)
    # Claude Code opens with a block that changes on every call, and the API drops it.
    if rules.strips_attribution and isinstance(content, list) and parts:
        del parts[: parts[0].content.startswith(b"x-anthropic-billing-header:")]
    return SYSTEM, parts


def message(raw: Raw, rules: Rules) -> Section:
    decoded = msgspec.json.decode(raw, type=_Message)
    try:
        return MESSAGES, content_parts(decoded.role, decoded.content, rules)
    except FieldError as error:
        raise error.under("content") from None


def content_parts(role: str, content: str | _Blocks, rules: Rules) -> list[Part]:
    if isinstance(content, str):
        return [text_part(role, content, rules)]
    parts = []
    for index, block in enumerate(content):
        try:
            parts.append(block_part(role, block, rules))
        except FieldError as error:
            raise error.under(f"[{index}]") from None
    return parts


def _tools(raw: Raw, rules: Rules, in_system_prompt: bool) -> list[Part]:
    parts = []
    for index, tool in enumerate(msgspec.json.decode(raw, type=_Blocks | None) or []):
        kind = tool.get("type") or "custom"
        if str(kind).startswith(_IN_SYSTEM_PROMPT) != in_system_prompt:
            continue
        if tool.get("defer_loading") and not tool.get("cache_control"):
            continue
        try:
            part = block_part("tool", tool | {"type": kind}, rules)
        except FieldError as error:
            raise error.under(f"[{index}]") from None
        part.traits |= MISPLACED_MARKER * bool(tool.get("defer_loading"))
        part.flags |= OPAQUE * (kind != "custom")  # the provider expands its own tools
        parts.append(part)
    return parts
