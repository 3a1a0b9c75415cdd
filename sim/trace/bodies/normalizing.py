"""Applies `client.normalize`: a body as it would be if the application took a kind of drift out of it."""

import re
from typing import Any

import msgspec
from msgspec import Raw, structs
from xxhash import xxh3_64_intdigest

from sim.errors import InputError, shown
from sim.trace.bodies.body import ABSENT, Body
from sim.trace.bodies.volatile import NORMALIZERS

KINDS = (*NORMALIZERS, "key_order")

_FIX = re.compile(r"(\w+)@(tools|system|messages)(?:\[(\d{1,6})\])?")
# Values that are structure, not text.
_UNTOUCHED = frozenset(
    {"type", "role", "name", "id", "tool_use_id", "tool_call_id", "cache_control", "cachePoint", "source"}
)
_REMEMBERED_BYTES = 64 << 20


class Normalizer:
    def __init__(self, setting: str) -> None:
        """From a list such as `clock@system[0],key_order@tools`. Raises InputError."""
        self._fixes: list[tuple[str, str, int | None]] = []
        for fix in setting.split(","):
            found = _FIX.fullmatch(fix.strip().lower())
            if not found or found[1] not in KINDS:
                raise InputError(
                    f"client.normalize: {shown(fix)} should be like clock@system or id@messages[0]; "
                    f"the kinds are {', '.join(KINDS)}"
                )
            self._fixes.append((found[1], found[2], None if found[3] is None else int(found[3])))
        self._known: dict[tuple[str, int | None, int], Raw] = {}
        self._bytes = 0

    def applied(self, body: Body) -> Body:
        changes: dict[str, Any] = {}
        for kind, part, index in self._fixes:
            if part == "messages":
                field, raws = body.turns()
                changes[field] = [
                    self._fixed(raw, kind) if index in (None, at) else raw
                    for at, raw in enumerate(changes.get(field, raws))
                ]
            elif (
                raw := changes.get(part, body.tool_list() if part == "tools" else body.system_prompt())
            ) is not ABSENT:
                changes[part] = self._fixed(raw, kind, index)
        return structs.replace(body, **changes)

    def _fixed(self, raw: Raw, kind: str, index: int | None = None) -> Raw:
        key = kind, index, xxh3_64_intdigest(raw)
        if key not in self._known:
            value = msgspec.json.decode(raw)
            if index is not None and isinstance(value, list):
                value[index : index + 1] = _normalized(value[index : index + 1], kind)
            else:
                value = _normalized(value, kind)
            self._bytes += len(raw)
            if self._bytes > _REMEMBERED_BYTES:
                self._known, self._bytes = {}, 0
            self._known[key] = Raw(msgspec.json.encode(value))
        return self._known[key]


def _normalized(value: Any, kind: str) -> Any:
    if isinstance(value, list):
        return [_normalized(item, kind) for item in value]
    if isinstance(value, dict):
        if kind == "key_order":
            return {key: _normalized(value[key], kind) for key in sorted(value)}
        return {key: item if key in _UNTOUCHED else _normalized(item, kind) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    return sorted_json(value) if kind == "key_order" else NORMALIZERS[kind](value)


def sorted_json(text: str) -> str:
    """Text with the keys sorted in any JSON object that runs from its first brace to its last."""
    start, end = text.find("{"), text.rfind("}") + 1
    try:
        return (
            text[:start]
            + msgspec.json.encode(msgspec.json.decode(text[start:end]), order="sorted").decode()
            + text[end:]
        )
    except (msgspec.DecodeError, RecursionError):
        return text
