"""Reduces one content block to what the provider hashes, with an estimate of its tokens.

The API parses a block's own fields, so their order and spelled-out defaults make no difference. A tool's
schema and input reach the model as written, so key order counts there.
"""

from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from sim._core import Flag, Kind, estimate_tokens
from sim.errors import FieldError
from sim.prompt.bodies import media
from sim.rules import Rules

# What a block brings with it that matters to the whole request.
IMAGE, CITATIONS, THINKING, USER_TURN, MISPLACED_MARKER = 1, 2, 4, 8, 16
FROM_USER = 32  # as USER_TURN, but a tool's result too
COMPACTION, CLEARS, RUNS_CODE = 64, 128, 256

_SEALED_CHARACTERS_PER_TOKEN = 5.3  # base64 of text at four bytes a token
_VERBATIM = frozenset({"input", "input_schema", "input_examples"})
_MEDIA_TYPES = ("image", "document", "tool_reference", "redacted_thinking")
_MEDIA_KEYS = frozenset({"citations", "signature", "encrypted_content"})


class Part(Struct, gc=False):
    """A block on its way to being hashed."""

    label: str  # its role and type; none for a bare marker, which ends the block before it
    content: bytes
    tokens: float
    kind: int = Kind.CONTENT
    flags: int = Flag.MARKABLE
    traits: int = 0
    ttls: list[Any] = []  # of its markers; None asks for the default
    path: str = ""  # below its tools, system prompt or message


def text_part(role: str, text: str, rules: Rules) -> Part:
    content = text.encode()
    flags = (Flag.MARKABLE if content else 0) | _reply(role)
    return Part(f"{role} text", content, estimate_tokens(content) * rules.token_scale, flags=flags, traits=_turn(role))


def block_part(role: str, block: dict[str, Any], rules: Rules) -> Part:
    """A block in Anthropic's form, reduced. Raises FieldError."""
    kind = block.get("type")
    if not isinstance(kind, str):
        raise FieldError("type", "expected a string")
    if kind == "text" and not isinstance(block.get("text"), str):
        raise FieldError("text", "expected a string")
    if kind == "cache_point":
        part = Part("", b"", 0)
        _take_marker(block, part)
    elif kind == "text" and not block.get("citations"):
        part = text_part(role, block["text"], rules)
        _take_marker(block, part)
    else:
        part = Part(f"{role} {kind}", b"", 0, kind=_kind(kind), flags=Flag.MARKABLE | _reply(role))
        part.traits = _turn(role) & ~USER_TURN if kind == "tool_result" else _turn(role)
        if kind == "compaction" and block.get("content"):  # one without content failed, or is OpenAI's
            part.traits |= COMPACTION
        part.content = msgspec.json.encode(_reduced(block, part, rules))
        if kind != "image":
            part.tokens += estimate_tokens(part.content) * rules.token_scale
        if kind in ("thinking", "redacted_thinking"):
            part.flags &= ~Flag.MARKABLE
            part.traits |= THINKING
    if part.ttls and not part.flags & Flag.MARKABLE:
        part.traits |= MISPLACED_MARKER
    return part


def _kind(type: str) -> int:
    """A server tool's result, such as a `web_search_tool_result`, is a result within a reply."""
    if type.endswith("tool_result"):
        return Kind.TOOL_RESULT
    return Kind.TOOL_USE if type == "tool_use" else Kind.CONTENT


def _reply(role: str) -> int:
    return Flag.REPLY if role == "assistant" else 0


def _turn(role: str) -> int:
    return USER_TURN | FROM_USER if role == "user" else 0


def _take_marker(block: dict[str, Any], part: Part) -> None:
    if (marker := block.get("cache_control")) is not None:
        if not isinstance(marker, dict):
            raise FieldError("cache_control", "expected an object")
        # A marker inside a tool result is taken to end the whole block, with the TTL of the first there.
        part.ttls.append(part.ttls[0] if part.ttls else marker.get("ttl"))


def _reduced(value: Any, part: Part, rules: Rules) -> Any:
    """A value in its one spelling. Markers and media are taken out of it, and noted in `part`."""
    if isinstance(value, list):
        return [_reduced(item, part, rules) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: item for key, item in sorted(value.items()) if item is not None and item is not False}
    _take_marker(fields, part)
    fields.pop("cache_control", None)
    if fields.get("type") in _MEDIA_TYPES or not _MEDIA_KEYS.isdisjoint(fields):
        _take_media(fields, part, rules)
    if fields.get("type") == "tool_result" and isinstance(fields.get("content"), str):
        fields["content"] = [{"type": "text", "text": fields["content"]}]
    for key, item in fields.items():
        if not isinstance(item, str) and key not in _VERBATIM:
            fields[key] = _reduced(item, part, rules)
    return fields


def _take_media(fields: dict[str, Any], part: Part, rules: Rules) -> None:
    """Replace bytes that are not text by a digest, and count their tokens in their own way."""
    kind, source = fields.get("type"), fields.get("source")
    if isinstance(citations := fields.get("citations"), dict) and citations.get("enabled"):
        part.traits |= CITATIONS
    if kind in ("image", "document") and isinstance(source, dict) and source.get("type") not in ("text", "content"):
        data = source.get("data") if isinstance(source.get("data"), str) else None
        tokens = media.image_tokens(data, rules) if kind == "image" else None
        if tokens is None:
            tokens = rules.image_max_tokens if kind == "image" else media.document_tokens(data)
            part.flags |= Flag.OPAQUE
        part.tokens += tokens
        if kind == "image":
            part.traits |= IMAGE
        fields["source"] = _digest(dict(sorted(source.items())))
    if kind == "tool_reference":  # it expands to a deferred tool's definition
        part.flags |= Flag.OPAQUE
    if "signature" in fields:
        fields["signature"] = _digest(fields["signature"])
    sealed_keys = ("encrypted_content", "data") if kind == "redacted_thinking" else ("encrypted_content",)
    for key in sealed_keys:
        if isinstance(sealed := fields.get(key), str):
            part.tokens += len(sealed) / _SEALED_CHARACTERS_PER_TOKEN * rules.token_scale
            part.flags |= Flag.OPAQUE
            fields[key] = _digest(sealed)


def _digest(value: Any) -> str:
    return xxh3_128_hexdigest(msgspec.json.encode(value))[:16]
