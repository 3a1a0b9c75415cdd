"""A body's tools, system prompt and messages as parts, in the provider's order.

Anthropic's blocks are the common form. Each other API's module rewrites its own into them, piece by piece,
because gateways mix the forms within one body.
"""

from typing import Any

import msgspec
from msgspec import Raw

from sim._core import Flag, Tier
from sim.errors import FieldError
from sim.prompt.bodies import converse, gemini, openai
from sim.prompt.bodies.content import CLEARS, COMPACTION, MISPLACED_MARKER, RUNS_CODE, Part, block_part, text_part
from sim.rules import Rules

Section = tuple[int, list[Part]]  # a tier, and blocks in it

_Blocks = list[dict[str, Any]]
_IN_SYSTEM_PROMPT = ("web_search", "web_fetch")  # switching these on or off keeps the tools' cache
_ROLES = {"developer": "system", "model": "assistant", "tool": "user", "function": "user"}


def tools(raw: Raw, rules: Rules) -> Section:
    return Tier.TOOLS, _tools(raw, rules, in_system_prompt=False)


def system_tools(raw: Raw, rules: Rules) -> Section:
    return Tier.SYSTEM, _tools(raw, rules, in_system_prompt=True)


def system(raw: Raw, rules: Rules) -> Section:
    content = msgspec.json.decode(raw, type=str | _Blocks | dict[str, Any] | None)
    if isinstance(content, dict):
        content = gemini.blocks(content)
    return Tier.SYSTEM, _without_attribution(_parts("system", content or [], rules), content, rules)


def message(raw: Raw, rules: Rules) -> Section:
    fields = msgspec.json.decode(raw, type=dict[str, Any])
    content: str | _Blocks
    if "parts" in fields:
        role, content = fields.get("role") or "user", gemini.blocks(fields)
    else:
        role, content = openai.message(fields)
    if not isinstance(role, str):
        raise FieldError("role", "expected a string")
    role = _ROLES.get(role, role)
    try:
        parts = _parts(role, content, rules)
    except FieldError as error:
        raise error.under("content") from None
    for part in parts:
        part.path = (".parts" if "parts" in fields else ".content") + part.path
    if rules.lookup == "messages":
        for part in parts[1:]:
            part.flags |= Flag.CONTINUES
    if role != "system":
        return Tier.MESSAGES, parts[max((i for i, part in enumerate(parts) if part.traits & COMPACTION), default=0) :]
    if fields.get("clear_at") == "next_user_message":
        for part in parts:  # it will be no part of the next prompt, so an entry on it could never be read
            part.flags &= ~Flag.MARKABLE
            part.traits |= CLEARS | (MISPLACED_MARKER if part.ttls else 0)
    return Tier.SYSTEM, _without_attribution(parts, content, rules)


def _without_attribution(parts: list[Part], content: object, rules: Rules) -> list[Part]:
    """Claude Code opens with a block that changes on every call, and the API drops it."""
    can_have_one = rules.strips_attribution and isinstance(content, list) and parts
    return parts[1:] if can_have_one and parts[0].content.startswith(b"x-anthropic-billing-header:") else parts


def _parts(role: str, content: str | _Blocks, rules: Rules) -> list[Part]:
    if isinstance(content, str):
        return [text_part(role, content, rules)]
    return [_part(role, openai.block(converse.block(block)), rules, index) for index, block in enumerate(content)]


def _part(role: str, block: dict[str, Any], rules: Rules, index: int) -> Part:
    try:
        part = block_part(role, block, rules)
    except FieldError as error:
        raise error.under(f"[{index}]") from None
    part.path = f"[{index}]"
    return part


def _tools(raw: Raw, rules: Rules, in_system_prompt: bool) -> list[Part]:
    parts = []
    for index, logged in enumerate(msgspec.json.decode(raw, type=_Blocks | None) or []):
        tool = {"type": "custom"} | {key: value for key, value in _tool(logged).items() if value is not None}
        if str(tool["type"]).startswith(_IN_SYSTEM_PROMPT) != in_system_prompt:
            continue
        if tool.get("defer_loading") and not tool.get("cache_control"):
            continue
        part = _part("tool", tool, rules, index)
        if tool.get("defer_loading"):
            part.traits |= MISPLACED_MARKER
        if tool["type"] != "custom":  # the provider expands its own tools
            part.flags |= Flag.OPAQUE
            family = str(tool["type"]).rpartition("_")[0]  # its version follows
            part.tokens += rules.server_tool_tokens.get(family, 0) * rules.token_scale
            part.traits |= RUNS_CODE if family == "code_execution" else 0
        parts.append(part)
    return parts


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    return openai.tool(converse.tool(gemini.tool(tool)))
