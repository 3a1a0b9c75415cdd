"""Rules that say where to cut a text, and hold none of it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import islice
from typing import Self

from xxhash import xxh32_hexdigest

from sim.units import counted

_ENDS = {
    "para": re.compile(r"\n[ \t\r]*\n\s*"),
    "line": re.compile(r"\n"),
    "sentence": re.compile(r"[\n.!?。](?:(?<=\n)|(?<=。)(?!\n)| +)"),
}
_INSIDE_WORD = re.compile(r"(?<=\w)\w")
_NOT_BLANK = re.compile(r"\S")
_COUNTED = re.compile(r"(?P<unit>char|line|para):(?P<count>-?[1-9]\d{0,8})")
_LABELLED = re.compile(
    r"(?P<side>before|after|each):(?P<length>[1-9]\d?)x(?P<digest>[0-9a-f]{8})(?::(?P<near>[1-9]\d{0,8}))?"
)
_UNITS = {"char": "character", "line": "line", "para": "paragraph"}


class Cut(ABC):
    def offsets(self, text: str) -> list[int]:
        """In order. None parts a word, or leaves a blank piece, which providers refuse."""
        kept = [0]
        for at in self._wanted(text):
            has_both_sides = at > 0 and _NOT_BLANK.search(text, kept[-1], at) and _NOT_BLANK.search(text, at)
            if has_both_sides and not _INSIDE_WORD.match(text, at):
                kept.append(at)
        return kept[1:]

    @abstractmethod
    def _wanted(self, text: str) -> list[int]: ...

    @abstractmethod
    def described(self) -> str:
        """To follow "Split it"."""


@dataclass(frozen=True)
class Counted(Cut):
    """After this many units, or before the last few if `count` is negative."""

    unit: str  # char, line or para
    count: int

    def __str__(self) -> str:
        return f"{self.unit}:{self.count}"

    def described(self) -> str:
        units = _UNITS[self.unit] if abs(self.count) == 1 else counted(abs(self.count), _UNITS[self.unit])
        return f"after its first {units}" if self.count > 0 else f"before its last {units}"

    def _wanted(self, text: str) -> list[int]:
        if self.unit == "char":
            return [self.count if self.count > 0 else len(text) + self.count]
        if self.count > 0:
            return [found.end() for found in islice(_ENDS[self.unit].finditer(text), self.count - 1, self.count)]
        starts = starts_of(self.unit, text)
        return [starts[self.count]] if -self.count <= len(starts) else []


@dataclass(frozen=True)
class Labelled(Cut):
    """At a sentence or line of the application's template, which is known by a hash of its first few characters."""

    side: str  # before or after the first such one, or before each
    length: int
    digest: str
    near_line: int = 0  # where it was in one text, for a reader to find it by

    @classmethod
    def of(cls, side: str, label: str) -> Self:
        return cls(side, len(label), _digest(label))

    def __str__(self) -> str:
        return f"{self.side}:{self.length}x{self.digest}" + (f":{self.near_line}" if self.near_line else "")

    def described(self) -> str:
        if self.side == "each":
            return "before each document's opening line"
        where = "before the fixed text that begins" if self.side == "before" else "after the fixed text that ends"
        return f"{where} at about line {self.near_line:,}" if self.near_line else f"{where} at {self}"

    def _wanted(self, text: str) -> list[int]:
        starts = [0, *starts_of("sentence", text)]
        found = (n for n, at in enumerate(starts) if _digest(text[at : at + self.length]) == self.digest)
        if self.side == "each":
            return [starts[number] for number in found]
        number = next(found, len(starts)) + (self.side == "after")
        return starts[number : number + 1]


@dataclass(frozen=True)
class Each(Cut):
    unit: str  # line or para

    def __str__(self) -> str:
        return f"each:{self.unit}"

    def described(self) -> str:
        return f"before each {_UNITS[self.unit]}"

    def _wanted(self, text: str) -> list[int]:
        return starts_of(self.unit, text)


def parse_cut(text: str) -> Cut:
    if found := _COUNTED.fullmatch(text):
        return Counted(found["unit"], int(found["count"]))
    if found := _LABELLED.fullmatch(text):
        return Labelled(found["side"], int(found["length"]), found["digest"], int(found["near"] or 0))
    if text in ("each:line", "each:para"):
        return Each(text.removeprefix("each:"))
    raise ValueError(text)


def starts_of(unit: str, text: str) -> list[int]:
    """Where each paragraph, line or sentence but the first begins. A line also ends a sentence."""
    return [found.end() for found in _ENDS[unit].finditer(text) if found.end() < len(text)]


def _digest(label: str) -> str:
    return xxh32_hexdigest(label.encode(errors="replace"))
