"""Reads settings files, and writes output files whole or not at all, and never over an input."""

import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from xopen import xopen

from sim.errors import InputError, field_error
from sim.units import decode_unit

MAX_SETTINGS_BYTES = 1 << 20

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_outputs: list[Path] = []  # of the command that this process runs; a library call reserves none


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a settings file."""


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a settings file. Raises InputError if it is missing, too large or malformed."""
    return _read_settings(path, tomllib.loads)


def read_json(path: PathLike) -> dict[str, Any]:
    """The same for a file that holds one JSON object."""
    values = _read_settings(path, json.loads)
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a JSON object")
    return values


def _read_settings(path: PathLike, parse: Callable[[str], T]) -> T:
    """Parse a small text file. Whatever is wrong with it becomes an InputError that names it."""
    check_not_output(path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SETTINGS_BYTES + 1)
        if len(text) > MAX_SETTINGS_BYTES:
            raise InputError("a settings file is at most 1 MiB")
        return parse(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: it must be saved as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def typed(values: object, kind: type[T], parent: str = "") -> T:
    """Settings as a `kind`, with units parsed. Raises FieldError."""
    try:
        return msgspec.convert(values, kind, strict=False, dec_hook=decode_unit)
    except msgspec.ValidationError as error:
        raise field_error(error, parent) from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def reserve_outputs(paths: Sequence[Path]) -> None:
    """Name the files that this process will write, so that `check_not_output` refuses them as inputs.

    Raises InputError if one cannot be written, or two are the same file.
    """
    for index, path in enumerate(paths):
        _check_regular_file(path)
        if not os.access(_followed(path).parent, os.W_OK):
            raise InputError(f"{path}: cannot write: its folder is missing or read-only")
        if any(_followed(path) == _followed(earlier) for earlier in paths[:index]):
            raise InputError(f"{path}: two outputs are the same file; give each its own")
    _outputs[:] = paths


def check_not_output(source: PathLike | int) -> None:
    """Raise InputError if this input, a path or a descriptor, is a reserved output under any name."""
    for output in _outputs:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise InputError(f"{output}: this is an input of the run; write to another file")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` if the block succeeds."""
    _check_regular_file(path)
    target = _followed(path)
    scratch = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        try:
            scratch.touch()
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None


def _followed(path: Path) -> Path:
    """Where its links lead. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(path))


def _check_regular_file(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: cannot write: not a regular file")


def write_lines(lines: Iterable[bytes], path: Path) -> int:
    """Write a file, compressed if its suffix asks for that, and return the number of lines."""
    count = 0
    with replacing(path) as scratch, xopen(scratch, "wb", threads=0) as file:
        for line in lines:
            file.write(line)
            count += 1
    return count
