"""A tool or a content block in its API's own form, with its marker held apart so that it can move."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs
from xxhash import xxh3_64_intdigest

from sim._core import Marking
from sim.prompt.dialect import Api, Dialect

Json = dict[str, Any]
# A `marker` is a cachePoint that opens its list, and so has no block of its own to belong to.
BlockKind = Literal["text", "tool", "tool_use", "tool_result", "thinking", "other", "marker"]

_MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint")
_CALL_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id", "name")
_TEXT_TYPES = ("text", "input_text", "output_text")
_KINDS: dict[str, BlockKind] = {
    **dict.fromkeys(("tool_use", "toolUse", "functionCall", "function_call"), "tool_use"),
    **dict.fromkeys(("tool_result", "toolResult", "functionResponse", "function_response"), "tool_result"),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning", "reasoningContent"), "thinking"),
}


class Block(Struct, frozen=True):
    """Its JSON is shared with other requests, and must not be changed in place."""

    kind: BlockKind
    json: Json  # without any marker
    marking: int = Marking.UNMARKED
    logged_marker: Json | None = None  # as it was spelled, until the marking changes

    @classmethod
    def of_text(cls, text: str, api: Api, role: str = "user") -> "Block":
        if api in (Api.CONVERSE, Api.GEMINI):
            return cls("text", {"text": text})
        in_responses = "output_text" if role == "assistant" else "input_text"
        return cls("text", {"type": in_responses if api == Api.RESPONSES else "text", "text": text})

    @property
    def text(self) -> str:
        """Empty unless its kind is `text`."""
        return str(self.json["text"]) if self.kind == "text" else ""

    @property
    def key(self) -> int:
        """A hash of what it says, whatever its marker."""
        said = self.text.encode() if self.kind == "text" else msgspec.json.encode(self.json, order="sorted")
        return xxh3_64_intdigest(said)

    @property
    def call_id(self) -> str:
        """Of a tool call or its result. Gemini's have only the tool's name."""
        json = self.json
        own = json if "type" in json or "role" in json else next((v for v in json.values() if isinstance(v, dict)), {})
        return str(next((own[key] for key in _CALL_KEYS if own.get(key)), ""))

    def with_text(self, text: str) -> "Block":
        return structs.replace(self, json=self.json | {"text": text})

    def marked(self, marking: int = Marking.SHORT_TTL) -> "Block":
        return self if marking == self.marking else Block(self.kind, self.json, marking)

    def unmarked(self) -> "Block":
        return self.marked(Marking.UNMARKED)

    def split(self, *offsets: int) -> list["Block"]:
        """Its text, cut at these offsets, with its marker on the last piece.

        A cut that would leave a blank piece is not made, since providers refuse one.
        """
        text, starts = self.text, [0]
        for offset in sorted(offsets):
            if text[starts[-1] : offset].strip() and text[offset:].strip():
                starts.append(offset)
        if len(starts) == 1:
            return [self]
        leading = [self.with_text(text[start:end]).unmarked() for start, end in pairwise(starts)]
        return [*leading, self.with_text(text[starts[-1] :])]

    def can_be_marked(self, dialect: Dialect) -> bool:
        if not dialect.has_markers or self.kind == "thinking" or (self.kind == "text" and not self.text):
            return False
        if not dialect.has_breakpoints:
            return not self.json.get("defer_loading")
        if self.kind == "tool_result":
            return bool(self.json.get(_result_key(self.json))) and _is_text_or_list(self.json[_result_key(self.json)])
        return self.json.get("type") in ("text", "image_url", "file") or str(self.json.get("type")).startswith("input_")


def read_blocks(
    items: Iterable[Json], dialect: Dialect, default_ttl: object, kind: BlockKind | None = None
) -> list[Block]:
    """Of this `kind`, or else each of its own."""
    blocks: list[Block] = []
    for item in items:
        if isinstance(marker := item.get("cachePoint"), dict):
            before = blocks.pop() if blocks else Block("marker", {})
            blocks.append(Block(before.kind, before.json, dialect.marking(marker), marker))
            continue
        own_kind = kind or _kind_of(item)
        json, marker = _without_markers(item, looks_inside=own_kind in ("tool_result", "other"))
        marking = Marking.UNMARKED if marker is None else dialect.marking(marker, default_ttl)
        blocks.append(Block(own_kind, json, marking, marker))
    return blocks


def written_blocks(blocks: Iterable[Block], dialect: Dialect, default_ttl: object) -> list[Json]:
    items: list[Json] = []
    for block in blocks:
        if not block.marking:
            items += [block.json] * (block.kind != "marker")
            continue
        marker = block.logged_marker or dialect.marker(block.marking)
        if default_ttl and dialect.marking(marker, default_ttl) != block.marking:
            marker = marker | {"ttl": str(dialect.rules.ttl)}
        if dialect.api == Api.CONVERSE:
            items += [block.json] * (block.kind != "marker") + [{"cachePoint": marker}]
        else:
            # A gateway passes on the kind that was logged, even to a model that has no use for it.
            name = "prompt_cache_breakpoint" if marker.get("mode") == "explicit" else "cache_control"
            items.append(_with_marker(block, {name: marker}, dialect))
    return items


def _kind_of(item: Json) -> BlockKind:
    kind = item.get("type")
    if item.get("thought"):
        return "thinking"
    if (kind is None or kind in _TEXT_TYPES) and isinstance(item.get("text"), str):
        return "text"
    if not isinstance(kind, str):
        return next((_KINDS[key] for key in item if key in _KINDS), "other")
    if kind.endswith("_output"):
        return "tool_result"
    return "tool_use" if kind.endswith("_call") else _KINDS.get(kind, "other")


def _is_text_or_list(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, dict) for item in value))


def _result_key(result: Json) -> str:
    return "output" if "output" in result else "content"


def _without_markers(item: Json, looks_inside: bool) -> tuple[Json, Json | None]:
    """A marker inside a tool result is taken to end the whole of it."""
    marker = next((item[key] for key in _MARKER_KEYS if isinstance(item.get(key), dict)), None)
    if marker is not None:
        item = {key: value for key, value in item.items() if key not in _MARKER_KEYS}
    if looks_inside and isinstance(inner := item.get(key := _result_key(item)), list) and _is_text_or_list(inner):
        parts = [_without_markers(part, looks_inside) for part in inner]
        if found := [own for _, own in parts if own is not None]:
            return item | {key: [part for part, _ in parts]}, found[0] if marker is None else marker
    return item, marker


def _with_marker(block: Block, marker: Json, dialect: Dialect) -> Json:
    """In OpenAI's forms a result is a whole message, and its last part carries the marker."""
    json, key = block.json, _result_key(block.json)
    inner = json.get(key)
    if block.kind != "tool_result" or json.get("type") == "tool_result" or not inner or not _is_text_or_list(inner):
        return json | marker
    parts = [Block.of_text(inner, dialect.api).json] if isinstance(inner, str) else inner
    return json | {key: [*parts[:-1], parts[-1] | marker]}
