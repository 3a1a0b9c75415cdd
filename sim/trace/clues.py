"""What a call shows, besides its prompt, that can account for a miss which the rules do not predict."""

import re
from typing import Any

from xxhash import xxh32_intdigest

from sim.prompt.bodies.body import ABSENT, Body
from sim.trace.agents import Agent
from sim.trace.calls import Call
from sim.units import MAX_TOKENS

_ATTRIBUTION = re.compile(rb'"x-anthropic-billing-header:[^"]{0,400}')
_CLIENT_VERSION = re.compile(rb"cc_version=(\d{1,9}\.\d{1,9}\.\d{1,9})")
_OPENING_BYTES = 600


def note_clues(call: Call, body: Body) -> None:
    call.cache_key = body.prompt_cache_key
    declared = body.max_completion_tokens or body.max_output_tokens or body.max_tokens
    if isinstance(declared, int) and declared > 0:
        call.max_tokens = min(declared, MAX_TOKENS)
    # A gateway that speaks OpenAI's form has the system prompt as the first message.
    opening = body.system if body.system is not ABSENT or not body.messages else body.messages[0]
    if attribution := _ATTRIBUTION.search(memoryview(opening)[:_OPENING_BYTES]):
        call.attribution, call.agent = xxh32_intdigest(attribution[0]) >> 1, Agent.CLAUDE_CODE
        if not call.client_version and (version := _CLIENT_VERSION.search(attribution[0])):
            call.client_version = version[1].decode()


def miss_reason_in(response: dict[str, Any]) -> str | None:
    """Why the provider says that a call missed, in Anthropic's diagnostics or OpenAI's."""
    anthropic, openai = response.get("diagnostics"), response.get("prompt_cache_diagnostics")
    if isinstance(anthropic, dict) and isinstance(anthropic.get("cache_miss_reason"), dict):
        reason = anthropic["cache_miss_reason"].get("type")
    else:
        reason = openai.get("reason") if isinstance(openai, dict) else None
    return reason if isinstance(reason, str) and re.fullmatch(r"[a-z_]{1,60}", reason) else None
