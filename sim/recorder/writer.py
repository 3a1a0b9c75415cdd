"""Hashes and appends finished exchanges on a thread of its own, so that no call waits for either."""

import atexit
import logging
import os
import queue
import threading
from typing import ClassVar

import msgspec

from sim.errors import InputError
from sim.recorder.exchange import Exchange, LineMaker

MOST_WAITING = 1000  # exchanges; past this the disk is stuck, and memory must not grow without end

_log = logging.getLogger("sim.recorder")


class Writer:
    """Every writer of a process shares one thread, since applications make clients freely."""

    _waiting: ClassVar["queue.SimpleQueue[tuple[Writer, Exchange] | threading.Event]"]

    def __init__(self, path: str | os.PathLike[str], key: str) -> None:
        self._path = os.path.abspath(path)
        self._key = key
        if self._path.endswith((".gz", ".zst", ".bz2", ".xz")):
            raise InputError(f"{path}: a recording is plain JSON lines; compress it afterwards")
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from None

    def submit(self, exchange: Exchange) -> None:
        if self._waiting.qsize() < MOST_WAITING:
            self._waiting.put((self, exchange))
        else:
            _log.warning("A call was not recorded: %d are waiting to be written", MOST_WAITING)

    @classmethod
    def flush_all(cls, timeout_s: float = 10) -> None:
        done = threading.Event()
        cls._waiting.put(done)
        done.wait(timeout_s)

    @classmethod
    def start(cls) -> None:
        cls._waiting = queue.SimpleQueue()
        threading.Thread(target=cls._work, name="sim recorder", daemon=True).start()

    @classmethod
    def _work(cls) -> None:
        makers: dict[str, LineMaker] = {}
        while True:
            job = cls._waiting.get()
            if isinstance(job, threading.Event):
                job.set()
            else:
                job[0]._write(job[1], makers)
            del job  # it holds a prompt

    def _write(self, exchange: Exchange, makers: dict[str, LineMaker]) -> None:
        try:
            maker = makers.get(self._key) or makers.setdefault(self._key, LineMaker(self._key))
            self._append(msgspec.json.encode(maker.line(exchange)) + b"\n")
        except Exception as error:  # its message could quote the prompt
            _log.warning("A call was not recorded in %s: %s", self._path, type(error).__name__)

    def _append(self, line: bytes) -> None:
        """One write to a file opened for appending, so that the lines of several processes do not mix."""
        with open(self._path, "a+b", buffering=0) as file:
            if line and file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line  # after a line that a crash tore
            file.write(line)


Writer.start()
atexit.register(Writer.flush_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Writer.start)
