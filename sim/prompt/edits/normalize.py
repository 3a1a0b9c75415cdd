"""Takes one kind of drift out of one part of a body's text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, structs
from xxhash import xxh3_64_intdigest

from sim._core import estimate_tokens
from sim.errors import shown
from sim.prompt.bodies.body import ABSENT
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.request import Request
from sim.prompt.volatile import PATTERNS, REWORDINGS


class Drift(NamedTuple):
    title: str
    fix: str


DRIFTS = {
    "unicode": Drift("The Unicode form changes", "Normalise the text to NFC before you send it."),
    "whitespace": Drift("Whitespace changes", "Build the text in one way, with the same line ends and spacing."),
    "key_order": Drift("The order of keys changes", "Serialise with sorted keys."),
    "clock": Drift("A clock or date changes", "Move it after the last marker, into the newest message."),
    "version": Drift("A version number changes", "Take it out of the prompt, or move it after the last marker."),
    "id": Drift("An id changes", "Move it after the last marker, or into the request's metadata."),
    "edit": Drift("The content changes", "Put what varies after what does not, with a marker between them."),
}

_SPELLING = re.compile(
    r"(?P<kind>\w+)@(?P<part>tools|system|messages)(?:\[(?P<item>\d{1,6})\])?"
    r"(?:\[(?P<start>\d{1,9}):(?:-(?P<end>[1-9]\d{0,8}))?\])?"
)
_STRUCTURE = frozenset(
    {"type", "role", "name", "id", "tool_use_id", "tool_call_id", "cache_control", "cachePoint", "source"}
)
_REMEMBERED_BYTES = 64 << 20


@dataclass(frozen=True)
class Normalize(Edit):
    stage = Stage.TEXT
    kind: str  # one of DRIFTS
    part: str  # tools, system or messages
    item: int | None = None
    # The kind `edit` takes out all of the longest text but this many characters at either end.
    kept_start: int = 0
    kept_end: int = 0

    @classmethod
    def parse(cls, text: str) -> "Normalize":
        found = _SPELLING.fullmatch(text)
        if not found or found["kind"] not in DRIFTS or (found["kind"] == "edit") != bool(found["start"]):
            raise ValueError(
                f"{shown(text)} should be like clock@system, id@messages[0] or edit@system[0][14:-900]; "
                f"the kinds are {', '.join(DRIFTS)}"
            )
        item = None if found["item"] is None else int(found["item"])
        return cls(found["kind"], found["part"], item, int(found["start"] or 0), int(found["end"] or 0))

    def __str__(self) -> str:
        return f"{self.kind}@{self._place}"

    @property
    def instruction(self) -> str:
        return f"{DRIFTS[self.kind].title} in {self._place}. {DRIFTS[self.kind].fix}"

    def start(self) -> Editor:
        return _Normalizer(self).normalize

    @property
    def _place(self) -> str:
        place = self.part if self.item is None else f"{self.part}[{self.item}]"
        return f"{place}[{self.kept_start}:{-self.kept_end or ''}]" if self.kind == "edit" else place


class _Normalized(NamedTuple):
    json: Raw | None  # None if there was nothing to fix
    moved_tokens: float


class _Normalizer:
    """Remembers what it made of each piece of JSON, since a conversation sends the same ones again."""

    def __init__(self, edit: Normalize) -> None:
        self._edit = edit
        self._known: dict[int, _Normalized] = {}
        self._known_bytes = 0

    def normalize(self, request: Request) -> Request:
        body, edit = request.body, self._edit
        if not body:
            return request
        if edit.part == "messages":
            field, messages = body.turns()
            fixed = {
                index: self._of(message, None) for index, message in enumerate(messages) if edit.item in (None, index)
            }
            changed = {index: found.json for index, found in fixed.items() if found.json is not None}
            if not changed:
                return request
            value: Any = [changed.get(index, message) for index, message in enumerate(messages)]
            moved_tokens = sum(found.moved_tokens for found in fixed.values())
        else:
            field, raw = edit.part, body.tool_list() if edit.part == "tools" else body.system_prompt()
            value, moved_tokens = (None, 0) if raw is ABSENT else self._of(raw, edit.item)
            if value is None:
                return request
        edited = structs.replace(body, **{field: value})
        return structs.replace(request, body=edited, moved_tokens=request.moved_tokens + moved_tokens)

    def _of(self, raw: Raw, item: int | None) -> _Normalized:
        key = xxh3_64_intdigest(raw)
        if key not in self._known:
            self._known_bytes += len(raw)
            if self._known_bytes > _REMEMBERED_BYTES:
                self._known, self._known_bytes = {}, 0
            value, taken = msgspec.json.decode(raw), list[str]()
            logged = msgspec.json.encode(value)
            if item is not None and isinstance(value, list):
                value[item : item + 1] = _normalized(value[item : item + 1], self._edit, taken)
            else:
                value = _normalized(value, self._edit, taken)
            fixed = msgspec.json.encode(value)
            moved_tokens = estimate_tokens(" ".join(taken).encode())
            self._known[key] = _Normalized(None if fixed == logged else Raw(fixed), moved_tokens)
        return self._known[key]


def _normalized(value: Any, edit: Normalize, taken: list[str]) -> Any:
    """A JSON value without the drift. What that takes out of it is added to `taken`."""
    if edit.kind in REWORDINGS:
        return _each_text(value, REWORDINGS[edit.kind], sorts_keys=edit.kind == "key_order")

    def take(text: str) -> str:
        taken.append(text)
        return f"<{edit.kind}>"

    if edit.kind in PATTERNS:
        return _each_text(value, lambda text: PATTERNS[edit.kind].sub(lambda found: take(found[0]), text))
    texts = [""]
    _each_text(value, texts.append)
    longest = max(texts, key=len)
    start, stop = edit.kept_start, len(longest) - edit.kept_end
    if stop < start:  # too short to be a version of that text
        return value
    cut = longest[:start] + take(longest[start:stop]) + longest[stop:]
    return _each_text(value, lambda text: cut if text == longest else text)


def _each_text(value: Any, change: Callable[[str], Any], sorts_keys: bool = False) -> Any:
    if isinstance(value, list):
        return [_each_text(item, change, sorts_keys) for item in value]
    if isinstance(value, dict):
        if sorts_keys:
            return {key: _each_text(value[key], change, sorts_keys) for key in sorted(value)}
        return {key: item if key in _STRUCTURE else _each_text(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value
