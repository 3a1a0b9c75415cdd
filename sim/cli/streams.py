"""Standard streams that may be full, closed or broken.

Typer, Rich and `print` all write to them, and each has its own way with an OSError. So the error is dealt with
underneath them all, at the one place where bytes reach the descriptor.
"""

import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

from sim.errors import InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_BROKEN_PIPE_STATUS = 141  # what a shell reports of a program that SIGPIPE ended


class _StandardOutput(io.FileIO):
    """Ends the command when it cannot be written: quietly if the reader has left, and else with an InputError."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            discard_standard_output()  # what is still buffered must not fail again at exit
            if isinstance(error, BrokenPipeError):
                sys.exit(_BROKEN_PIPE_STATUS)
            raise InputError(f"standard output: cannot write: {error.strerror}") from None


class _StandardError(io.FileIO):
    """Drops what it cannot write. There is nowhere left to say so, and the exit status still tells the outcome."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def guard_standard_streams() -> None:
    """Put the streams above in place of Python's own."""
    # The next file to be opened would take the number of a closed stream, and receive what is printed.
    # The null device holds the number instead: it reads as empty and, being read-only, still cannot be written.
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= _STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or open(_STDIN, closefd=False)  # noqa: SIM115
    sys.stdout = _as_text(_StandardOutput(_STDOUT, "w", closefd=False), sys.stdout)
    sys.stderr = _as_text(_StandardError(_STDERR, "w", closefd=False), sys.stderr)


def discard_standard_output() -> None:
    """Send whatever is printed or flushed from now on to the null device."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), _STDOUT)


def _as_text(file: io.FileIO, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors="backslashreplace", line_buffering=True)
