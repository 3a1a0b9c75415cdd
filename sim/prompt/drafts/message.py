"""One message of a body. It stays as JSON until an edit looks inside it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from sim.prompt.bodies.sections import ROLES
from sim.prompt.dialect import Api, Dialect
from sim.prompt.drafts.block import Block, Json, read_blocks, written_blocks


class Form(NamedTuple):
    """What it takes to read and write the messages of one body."""

    dialect: Dialect
    default_ttl: object  # of a marker that names none


class _Parsed(NamedTuple):
    fields: Json
    role: str
    blocks: tuple[Block, ...]
    is_whole: bool


class Message(Struct):
    """It never changes, so an edit can remember what it made of one by its `key`."""

    json: Raw
    form: Form
    _parsed: _Parsed | None = None

    @classmethod
    def of(cls, role: str, blocks: Iterable[Block], form: Form) -> "Message":
        """`role` is `user`, `assistant` or `system`."""
        api = form.dialect.api
        own_names = {(Api.GEMINI, "assistant"): "model", (Api.RESPONSES, "system"): "developer"}
        fields = {"role": own_names.get((api, role), role), "parts" if api == Api.GEMINI else "content": []}
        return cls(Raw(), form, _Parsed(fields, role, (), False)).with_blocks(blocks)

    @property
    def key(self) -> int:
        """A hash of its JSON, markers included. It needs no parsing."""
        return xxh3_64_intdigest(self.json)

    @property
    def role(self) -> str:
        """`user`, which a tool's result is too, `assistant` or `system`."""
        return self._read().role

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self._read().blocks

    @property
    def is_whole(self) -> bool:
        """Whether it is its one block, and can hold no other: a result in OpenAI's forms, or an item with no role."""
        return self._read().is_whole

    def is_marked(self) -> bool:
        text = bytes(self.json)
        if self.form.dialect.api == Api.CONVERSE:
            may_be = b'"cachePoint"' in text
        else:
            may_be = b'"cache_control"' in text or (
                self.form.dialect.api != Api.MESSAGES and b'"prompt_cache_breakpoint"' in text
            )
        return may_be and any(block.marking for block in self.blocks)

    def with_blocks(self, blocks: Iterable[Block]) -> "Message":
        """The same object if they are its own."""
        parsed, blocks = self._read(), tuple(blocks)
        if are_same(blocks, parsed.blocks) and len(self.json):
            return self
        fields = self._written(parsed, blocks)
        return Message(Raw(msgspec.json.encode(fields)), self.form, parsed._replace(fields=fields, blocks=blocks))

    def _written(self, parsed: _Parsed, blocks: tuple[Block, ...]) -> Json:
        if parsed.is_whole:
            (whole,) = written_blocks(blocks, *self.form)
            return whole
        fields = {key: value for key, value in parsed.fields.items() if key != "cache_control"}
        if "parts" in fields:
            return fields | {"parts": written_blocks(blocks, *self.form)}
        if fields.get("tool_calls"):
            fields["tool_calls"] = written_blocks([block for block in blocks if block.kind == "tool_use"], *self.form)
            blocks = tuple(block for block in blocks if block.kind != "tool_use")
            if not blocks:
                return fields | {"content": None} if fields.get("content") else fields
        if isinstance(fields.get("content"), str) and is_plain_text(blocks):
            return fields | {"content": blocks[0].text}
        return fields | {"content": written_blocks(blocks, *self.form)}

    def _read(self) -> _Parsed:
        if self._parsed is None:
            self._parsed = _parse(msgspec.json.decode(self.json, type=Json), self.form)
        return self._parsed


def are_same(ours: Sequence[Block | Message], logged: Sequence[Block | Message]) -> bool:
    return len(ours) == len(logged) and all(
        a is b or _spelling(a) == _spelling(b) for a, b in zip(ours, logged, strict=True)
    )


def _spelling(item: Block | Message) -> tuple[bytes, object]:
    """Objects that are equal can still differ in the order of their keys."""
    return msgspec.json.encode(item.json), isinstance(item, Block) and (item.marking, item.logged_marker)


def is_plain_text(blocks: Sequence[Block]) -> bool:
    """Whether a string would say the same."""
    return len(blocks) == 1 and blocks[0].kind == "text" and not blocks[0].marking and len(blocks[0].json) <= 2


def content_blocks(content: object, role: str, form: Form) -> list[Block]:
    """Raises msgspec.ValidationError."""
    if isinstance(content, str):
        return [Block.of_text(content, form.dialect.api, role)]
    items = [content] if isinstance(content, dict) else content or []
    return read_blocks(msgspec.convert(items, list[Json]), *form)


def _parse(fields: Json, form: Form) -> _Parsed:
    role = str(fields.get("role") or "user")
    role = ROLES.get(role, role)
    if "parts" in fields:
        return _Parsed(fields, role, tuple(content_blocks(fields["parts"], role, form)), False)
    if fields.get("role") in ("tool", "function"):
        return _Parsed(fields, role, tuple(read_blocks([fields], *form, "tool_result")), True)
    if "role" not in fields or fields.get("type") == "additional_tools":
        (item,) = read_blocks([fields], *form)
        if "role" not in fields and item.kind != "tool_result":
            role = "system" if fields.get("type") == "configuration_update" else "assistant"
        return _Parsed(fields, role, (item,), True)
    calls = read_blocks(msgspec.convert(fields.get("tool_calls") or [], list[Json]), *form, "tool_use")
    blocks = content_blocks(fields.get("content") or None if calls else fields.get("content"), role, form) + calls
    if blocks and isinstance(marker := fields.get("cache_control"), dict):  # LiteLLM lets a whole message be marked
        blocks[-1] = Block(blocks[-1].kind, blocks[-1].json, form.dialect.marking(marker), marker)
    return _Parsed(fields, role, tuple(blocks), False)
