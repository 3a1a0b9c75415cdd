"""Where two versions of one block first differ, and in what way."""

import os
import re
from typing import Any, NamedTuple

import msgspec

from sim.prompt.bodies.pieces import BlockText
from sim.prompt.volatile import PATTERNS, REWORDINGS

_NEARBY = 100  # characters, either side of a difference
_PLAIN_KEY = re.compile(r"[A-Za-z_$][\w$-]{0,39}", re.ASCII)


class Difference(NamedTuple):
    kind: str
    path: str
    character: int | None
    old: str  # the text around it
    new: str
    common_end: int | None = None  # the characters that two texts end with alike


def difference(old: BlockText, new: BlockText) -> Difference:
    if old.label.endswith(" text") or new.label.endswith(" text"):
        return _in_text(new.path, old.content.decode(), new.content.decode())
    before, after = (msgspec.json.decode(source.content) for source in (old, new))
    return _in_json(new.path, before, after) or Difference("edit", new.path, None, old.label, new.label)


def _in_json(path: str, old: Any, new: Any, in_users_data: bool = False) -> Difference | None:
    """The keys of a tool's input are the user's text, so a path stops there."""
    if isinstance(old, dict) and isinstance(new, dict):
        if list(old) != list(new):
            kind = "key_order" if old.keys() == new.keys() else "edit"
            return Difference(kind, path, None, ", ".join(old)[:_NEARBY], ", ".join(new)[:_NEARBY])
        for key in new:
            named = not in_users_data and bool(_PLAIN_KEY.fullmatch(key))
            below = f"{path}.{key}" if named else path
            if found := _in_json(below, old[key], new[key], not named or key.startswith("input")):
                return found
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            if found := _in_json(path if in_users_data else f"{path}[{index}]", *pair, in_users_data):
                return found
    elif old != new:
        if isinstance(old, str) and isinstance(new, str):
            found = _in_text(path, old, new)
            return found._replace(character=None, common_end=None) if in_users_data else found
        before, after = (msgspec.json.encode(value).decode()[:_NEARBY] for value in (old, new))
        return Difference("edit", path, None, before, after)
    return None


def _in_text(path: str, old: str, new: str) -> Difference:
    at = _common(old, new)
    kind, at = _kind_of_change(old, new, at)
    before, after = (text[max(at - 30, 0) : at + 50] for text in (old, new))
    return Difference(kind, path, at, before, after, _common(old[at:][::-1], new[at:][::-1]))


def _kind_of_change(old: str, new: str, at: int) -> tuple[str, int]:
    """For texts that first differ `at` a character. With where the value that changed begins."""
    for kind, reword in REWORDINGS.items():
        if reword(old) == reword(new):
            return kind, at
    for kind, pattern in PATTERNS.items():
        start = _start_of(pattern, old, at)
        if start is not None and start == _start_of(pattern, new, at):
            return kind, start
    return "edit", at


def _common(old: str, new: str) -> int:
    return len(os.path.commonprefix([old, new]))  # noqa: RUF071


def _start_of(pattern: re.Pattern[str], text: str, at: int) -> int | None:
    """Of the match that reaches a character."""
    matches = pattern.finditer(text, max(at - _NEARBY, 0), at + _NEARBY)
    return next((found.start() for found in matches if found.start() <= at <= found.end()), None)
