"""Applies `client.normalize`: a body as it would be if the application took a kind of drift out of it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, structs
from xxhash import xxh3_64_intdigest

from sim._core import estimate_tokens
from sim.errors import InputError, shown
from sim.prompt.bodies.body import ABSENT, Body
from sim.prompt.bodies.volatile import PATTERNS, REWORDINGS

KINDS = (*REWORDINGS, *PATTERNS, "edit")

_FIX = re.compile(r"(\w+)@(tools|system|messages)(?:\[(\d{1,6})\])?(?:\[(\d{1,9}):(-[1-9]\d{0,8})?\])?")
# Values that are structure, not text.
_UNTOUCHED = frozenset(
    {"type", "role", "name", "id", "tool_use_id", "tool_call_id", "cache_control", "cachePoint", "source"}
)
_REMEMBERED_BYTES = 64 << 20


class _Fix(NamedTuple):
    kind: str
    part: str
    item: int | None
    start: int  # these two slice the characters of an edit
    stop: int | None


class Normalizer:
    def __init__(self, setting: str) -> None:
        """From a list such as `clock@system[0],key_order@tools`. Raises InputError."""
        self._fixes = [_parsed(fix) for fix in setting.split(",")]
        self._known: dict[tuple[_Fix, int], tuple[Raw, float]] = {}
        self._bytes = 0

    def applied(self, body: Body) -> tuple[Body, float]:
        """With the tokens that were taken out, and so must be sent after the prefix."""
        changes: dict[str, Any] = {}
        moved = 0.0
        for fix in self._fixes:
            if fix.part == "messages":
                field, raws = body.turns()
                fixed = [
                    self._fixed(raw, fix._replace(item=None)) if fix.item in (None, at) else (raw, 0.0)
                    for at, raw in enumerate(changes.get(field, raws))
                ]
                changes[field] = [raw for raw, _ in fixed]
                moved += sum(tokens for _, tokens in fixed)
                continue
            raw = changes.get(fix.part, body.tool_list() if fix.part == "tools" else body.system_prompt())
            if raw is not ABSENT:
                changes[fix.part], tokens = self._fixed(raw, fix)
                moved += tokens
        return structs.replace(body, **changes), moved

    def _fixed(self, raw: Raw, fix: _Fix) -> tuple[Raw, float]:
        key = fix, xxh3_64_intdigest(raw)
        if key not in self._known:
            value, taken = msgspec.json.decode(raw), list[str]()
            if fix.item is not None and isinstance(value, list):
                value[fix.item : fix.item + 1] = _normalized(value[fix.item : fix.item + 1], fix, taken)
            else:
                value = _normalized(value, fix, taken)
            self._bytes += len(raw)
            if self._bytes > _REMEMBERED_BYTES:
                self._known, self._bytes = {}, 0
            self._known[key] = Raw(msgspec.json.encode(value)), estimate_tokens(" ".join(taken).encode())
        return self._known[key]


def _parsed(fix: str) -> _Fix:
    found = _FIX.fullmatch(fix.strip().lower())
    if not found or found[1] not in KINDS or (found[1] == "edit") != bool(found[4]):
        raise InputError(
            f"client.normalize: {shown(fix)} should be like clock@system, id@messages[0] or edit@system[0][14:-900]; "
            f"the kinds are {', '.join(KINDS)}"
        )
    item, start, stop = (None if number is None else int(number) for number in found.groups()[2:])
    return _Fix(found[1], found[2], item, start or 0, stop)


def _normalized(value: Any, fix: _Fix, taken: list[str]) -> Any:
    """Adds what it takes out to `taken`."""
    if fix.kind in REWORDINGS:
        return _each_text(value, REWORDINGS[fix.kind], sorts_keys=fix.kind == "key_order")

    def take(text: str) -> str:
        taken.append(text)
        return f"<{fix.kind}>"

    if fix.kind in PATTERNS:
        return _each_text(value, lambda text: PATTERNS[fix.kind].sub(lambda found: take(found[0]), text))
    texts = [""]
    _each_text(value, texts.append)
    longest = max(texts, key=len)
    stop = len(longest) + (fix.stop or 0)
    if stop < fix.start:  # too short to be a version of that text
        return value
    cut = longest[: fix.start] + take(longest[fix.start : stop]) + longest[stop:]
    return _each_text(value, lambda text: cut if text == longest else text)


def _each_text(value: Any, change: Callable[[str], Any], sorts_keys: bool = False) -> Any:
    if isinstance(value, list):
        return [_each_text(item, change, sorts_keys) for item in value]
    if isinstance(value, dict):
        if sorts_keys:
            return {key: _each_text(value[key], change, sorts_keys) for key in sorted(value)}
        return {key: item if key in _UNTOUCHED else _each_text(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value
