"""The API that a request is written for, and how markers are spelled and placed there."""

from enum import IntEnum
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from sim._core import Marking
from sim.prompt.bodies.body import ABSENT, Body
from sim.rules import Catalog, Model, Rules


class Api(IntEnum):
    """The form of a body. A gateway can serve any model in any of them."""

    UNKNOWN = 0  # the log has no bodies
    MESSAGES = 1  # Anthropic's, which Bedrock's InvokeModel and Vertex take too
    CONVERSE = 2
    CHAT = 3
    RESPONSES = 4
    GEMINI = 5


class _Outline(Struct):
    role: Any = None
    content: Raw = ABSENT


class _Typed(Struct):
    type: Any = None


_decode_outline = msgspec.json.Decoder(_Outline).decode
_decode_types = msgspec.json.Decoder(list[_Typed] | str | None).decode


def api_of(body: Body, model: Model) -> Api:
    """A body that is valid in two forms is taken to be in that of its model's maker."""
    if body.messages is None:
        return Api.RESPONSES if body.contents is None else Api.GEMINI
    if body.model_id or body.tool_config or body.additional_fields:
        return Api.CONVERSE
    try:
        if (body.model is None or model.provider == "bedrock") and _has_untyped_blocks(body.messages):
            return Api.CONVERSE
        if body.system is not ABSENT:
            return Api.MESSAGES
        if model.rules.mechanism != "markers" or model.rules.lookup != "blocks":
            return Api.CHAT
        opens_with_system = body.messages and _decode_outline(body.messages[0]).role in ("system", "developer")
        has_functions = any(tool.type == "function" for tool in _listed(body.tools))
    except msgspec.ValidationError:  # the encoder names the field
        return Api.MESSAGES
    return Api.CHAT if opens_with_system or has_functions else Api.MESSAGES


def _listed(blocks: Raw) -> list[_Typed]:
    decoded = _decode_types(blocks)
    return decoded if isinstance(decoded, list) else []


def _has_untyped_blocks(messages: list[Raw]) -> bool:
    return bool(messages) and any(block.type is None for block in _listed(_decode_outline(messages[0]).content))


class Dialect(NamedTuple):
    """An API's form, under one model's rules."""

    api: Api
    rules: Rules

    @classmethod
    def of(cls, api: int, model: Model) -> "Dialect":
        """Where the log does not show the form, it is the usual one for the model."""
        if api != Api.UNKNOWN:
            return cls(Api(api), model.rules)
        if model.rules.mechanism == "markers" and model.rules.lookup == "blocks":
            return cls(Api.CONVERSE if model.canonical.startswith("nova") else Api.MESSAGES, model.rules)
        return cls({"gemini": Api.GEMINI, "openai": Api.RESPONSES}.get(model.provider, Api.CHAT), model.rules)

    @classmethod
    def default(cls) -> "Dialect":
        return cls.of(Api.UNKNOWN, Catalog().model(None))

    @property
    def has_markers(self) -> bool:
        return self.rules.mechanism == "markers" and self.api != Api.GEMINI

    @property
    def has_breakpoints(self) -> bool:
        """OpenAI's kind of marker, which neither a tool nor a tool call can carry."""
        return self.has_markers and self.rules.lookup == "messages" and self.api != Api.CONVERSE

    @property
    def marker_name(self) -> str:
        if self.api == Api.CONVERSE:
            return "cachePoint"
        return "prompt_cache_breakpoint" if self.has_breakpoints else "cache_control"

    @property
    def offers_long_ttl(self) -> bool:
        """Chat Completions lacks OpenAI's."""
        return self.rules.long_ttl is not None and not (self.has_breakpoints and self.api == Api.CHAT)

    @property
    def no_output(self) -> str:
        """How a call that is only for the cache asks for as little output as it can."""
        if self.api == Api.RESPONSES and self.has_breakpoints:
            return "prompt_cache_options.prewarm true"
        least = {
            Api.CONVERSE: "maxTokens 1",
            Api.CHAT: "max_completion_tokens 1",
            Api.RESPONSES: "max_output_tokens 16",
        }
        return least.get(self.api, "max_tokens 0")

    def marker(self, marking: int) -> dict[str, Any]:
        """The value under `marker_name`."""
        ttl = {"ttl": str(self.rules.long_ttl)} if marking == Marking.LONG_TTL and self.offers_long_ttl else {}
        if self.api == Api.CONVERSE:
            return {"type": "default", **ttl}
        return {"mode": "explicit", **ttl} if self.has_breakpoints else {"type": "ephemeral", **ttl}

    def marking(self, marker: dict[str, Any], default_ttl: object = None) -> Marking:
        is_long = self.rules.is_long(marker.get("ttl") or default_ttl or self.rules.ttl)
        return Marking.LONG_TTL if is_long else Marking.SHORT_TTL
