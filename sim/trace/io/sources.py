"""Finds the files behind the command's arguments, and opens them whatever their compression."""

import codecs
import io
import json
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO

from xopen import xopen

from sim.errors import InputError

PathLike = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Source:
    """A file to read."""

    path: str  # `-` is standard input
    name: str  # as the user gave it
    number: int  # among those that are read together
    size: int  # when it was found. It is read no further, since a log may be growing. 0 for a pipe
    in_folder: bool = False  # found, not named, so it need not be a trace


def find_sources(paths: Iterable[PathLike], sizes: Mapping[str, int] | None = None) -> list[Source]:
    """Each file once, in the order given, and folders in order of name. Hidden files are left out.

    `sizes` are those that files had when they were read before, by name.
    """
    found: dict[str, Source] = {}
    try:
        for path in (os.fspath(path) for path in paths):
            if path == "-":
                found.setdefault(path, Source(path, "standard input", len(found), 0))
                continue
            in_folder = os.path.isdir(path)
            for file in _files_under(path, set()) if in_folder else [path]:
                size = (sizes or {}).get(file) or _size_of(file)
                found.setdefault(os.path.realpath(file), Source(file, file, len(found), size, in_folder))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return list(found.values())


def _size_of(path: str) -> int:
    status = os.stat(path)
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _files_under(folder: str, seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield str(path)
        elif path.is_dir() and os.path.realpath(path) not in seen:
            yield from _files_under(str(path), seen)


class _Start(io.FileIO):
    """The first `size` bytes of a file."""

    def __init__(self, path: str, size: int) -> None:
        super().__init__(path)
        self._size = size

    def readinto(self, buffer: Any) -> int | None:
        return super().readinto(memoryview(buffer)[: max(self._size - self.tell(), 0)])

    def readall(self) -> bytes:
        return io.RawIOBase.readall(self)  # which goes through `readinto`


class DamagedError(InputError):
    """A compressed or Parquet file that cannot be unpacked, so there is no telling what it held."""


class _Decompressed(io.RawIOBase):
    """A file's plain bytes. Errors name the file."""

    def __init__(self, name: str, file: IO[bytes], on_progress: Callable[[int], None]) -> None:
        self._name = name
        self._file = file
        self._on_progress = on_progress
        self._plain: Any = xopen(file, "rb", threads=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._on_progress(self._file.tell() if self._file.seekable() else 0)
        try:
            return int(self._plain.readinto(buffer))
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has error types of its own
            raise DamagedError(f"{self._name}: damaged or cut short: {error}") from None


@dataclass(frozen=True)
class Opened:
    """A file at its start. It is then read as `plain` bytes, as `text` or as `chunks`."""

    name: str
    plain: "io.BufferedReader[Any]"
    encoding: str

    def is_parquet(self) -> bool:
        return self.plain.peek()[:4] == b"PAR1"

    def first_bytes(self) -> bytes:
        """Without reading past them."""
        return self.plain.peek()[:_HEAD_BYTES]

    def head(self) -> TextIO:
        """The same as text."""
        decoder = codecs.getincrementaldecoder(self.encoding)("surrogateescape")
        return io.StringIO(decoder.decode(self.first_bytes()), newline=None)

    def text(self) -> TextIO:
        return io.TextIOWrapper(self.plain, self.encoding, errors="surrogateescape")

    def chunks(self, longest_line: int) -> Iterator[bytes]:
        """The text as UTF-8, with each line ended by \\n, and cut only after a line or past the longest."""
        if self.encoding == "utf-8" and b"\r" not in self.plain.peek():  # decoding takes as long as the parsing does
            while chunk := self.plain.read(_CHUNK_BYTES) + self.plain.readline(longest_line + 1):
                yield chunk
            return
        text = self.text()
        while characters := text.read(_CHUNK_BYTES) + text.readline(longest_line + 1):
            yield characters.encode(errors="surrogateescape")


@contextmanager
def open_source(source: Source, on_progress: Callable[[int], None] = lambda offset: None) -> Iterator[Opened]:
    """Errors in reading it become InputError."""
    try:
        with _open(source) as file:
            plain = io.BufferedReader(_Decompressed(source.name, file, on_progress), _CHUNK_BYTES)
            yield Opened(source.name, plain, json.detect_encoding(plain.peek()[:4]))
    except OSError as error:
        raise InputError(f"{source.name}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(f"{source.name}: not text: {error}") from None


def _open(source: Source) -> IO[bytes]:
    if source.path == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return io.BufferedReader(_Start(source.path, source.size)) if source.size else open(source.path, "rb")
