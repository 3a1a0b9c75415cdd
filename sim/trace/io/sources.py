"""Finds the files behind the command's arguments, and opens them whatever their compression."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO

from xopen import xopen

from sim.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    in_folder: bool = False  # found, not named, so it need not be a trace


def find_sources(paths: Iterable[PathLike]) -> list[Source]:
    """Each file once, in the order given, and folders in order of name. Hidden files are left out."""
    found: dict[str, Source] = {}
    try:
        for path in (os.fspath(path) for path in paths):
            if path == "-":
                found[path] = Source(path, 0)
                continue
            in_folder = os.path.isdir(path)
            for file in _files_under(path, set()) if in_folder else [path]:
                found.setdefault(os.path.realpath(file), Source(file, os.path.getsize(file), in_folder))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return list(found.values())


def _files_under(folder: str, seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield str(path)
        elif path.is_dir() and os.path.realpath(path) not in seen:
            yield from _files_under(str(path), seen)


class _Decompressed(io.RawIOBase):
    """A file's plain bytes. Errors name the file."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name = name
        self._plain: Any = xopen(file, "rb", threads=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._plain.readinto(buffer))
        except Exception as error:  # each decompressor has error types of its own
            raise InputError(f"{self._name}: damaged or cut short: {error}") from None


@dataclass(frozen=True)
class Opened:
    file: IO[bytes]
    plain: "io.BufferedReader[Any]"
    text: TextIO

    def position(self) -> int:
        return self.file.tell() if self.file.seekable() else 0


@contextmanager
def open_source(source: Source) -> Iterator[Opened]:
    try:
        with open(sys.stdin.fileno() if source.name == "-" else source.name, "rb", closefd=source.name != "-") as file:
            plain = io.BufferedReader(_Decompressed(source.name, file), 1 << 18)
            encoding = json.detect_encoding(plain.peek()[:4])
            yield Opened(file, plain, io.TextIOWrapper(plain, encoding, errors="surrogateescape"))
    except OSError as error:
        raise InputError(f"{source.name}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(f"{source.name}: not text: {error}") from None
