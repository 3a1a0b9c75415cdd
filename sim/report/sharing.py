"""Makes a report fit to share. Every string of its page, its charts and its command line passes through here."""

import contextlib
import dataclasses
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from sim.errors import InputError
from sim.privacy.redaction import Redactor
from sim.trace.io.sources import find_sources

T = TypeVar("T")

_WITHHELD = {"--key": "SECRET", "--scheduler": "ADDRESS"}
_LEFT_OUT_FILES = re.compile(r"^(Left out [^:]*\bfiles?\b[^:]*): .*", re.DOTALL)
_WORD_START = re.compile(r"(?<![\w/\\.~-])\S")


class Sharing:
    """The files of a command are known by their exact paths, which no pattern could tell the ends of."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = list(_without_secrets(arguments))
        self._redactor = Redactor()
        self._paths = {path for argument in self._arguments for path in _paths_in(argument) if os.sep in path}
        self._lengths = sorted(set(map(len, self._paths)), reverse=True)

    def command(self) -> str:
        return shlex.join(["sim", *map(self._text, self._arguments)])

    def redacted(self, value: T) -> T:
        """A copy of a page, a chart or any part of one."""
        return cast(T, self._copy(value))

    def _copy(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list | tuple):
            return [self._copy(item) for item in value]
        if isinstance(value, dict):
            return {self._copy(key): self._copy(item) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **self._copy(vars(value)))
        return value

    def _text(self, text: str) -> str:
        text = _LEFT_OUT_FILES.sub(r"\1.", text)
        parts, done = [], 0
        for start in (word.start() for word in _WORD_START.finditer(text)) if os.sep in text else ():
            if start >= done and (path := self._path_at(text, start)):
                parts += [self._redactor.text(text[done:start]), self._redactor.base_name(path)]
                done = start + len(path)
        return "".join(parts) + self._redactor.text(text[done:])

    def _path_at(self, text: str, start: int) -> str | None:
        for length in self._lengths:
            path, after = text[start : start + length], text[start + length : start + length + 2]
            if path in self._paths and not re.match(r"\.?[\w/\\-]", after):
                return path
        return None


def _without_secrets(arguments: Sequence[str]) -> Iterator[str]:
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, _ = argument.partition("=")
        if before in _WITHHELD:
            yield _WITHHELD[before]
        else:
            yield f"{option}={_WITHHELD[option]}" if equals and option in _WITHHELD else argument


def _paths_in(argument: str) -> Iterator[str]:
    """Those that it names, as a whole, after = or in a list, and the files under them."""
    values = {argument, argument.partition("=")[2], argument.rpartition("=")[2]}
    for path in values | {item for value in values for item in value.split(",")}:
        if os.path.exists(path):
            with contextlib.suppress(InputError):  # a folder that cannot be listed was not read either
                yield from (source.name for source in find_sources([path]))
        elif "," in path or not os.path.isdir(os.path.dirname(path)):  # else it is an output that is yet to be written
            continue
        yield from (path, os.path.normpath(path))
