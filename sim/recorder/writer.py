"""Hashes and appends finished exchanges on a thread of its own, so that no call waits for either."""

import atexit
import functools
import logging
import os
import queue
import threading
from typing import ClassVar

from sim.errors import InputError
from sim.recorder.exchange import Exchange, LineMaker
from sim.recorder.recording import Recording

MOST_WAITING = 1000  # exchanges; past this the disk is stuck, and memory must not grow without end
_MOST_OPEN = 64  # files and keys for which earlier prompts are remembered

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
            open(self._path, "a+b").close()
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
        maker_for = functools.lru_cache(_MOST_OPEN)(LineMaker)
        recording_for = functools.lru_cache(_MOST_OPEN)(lambda path, key: Recording(path, maker_for(key).hash))
        while True:
            job = cls._waiting.get()
            if isinstance(job, threading.Event):
                job.set()
            else:
                writer, exchange = job
                try:
                    recording_for(writer._path, writer._key).append(*maker_for(writer._key).line(exchange))
                except Exception as error:  # its message could quote the prompt
                    _log.warning("A call was not recorded in %s: %s", writer._path, type(error).__name__)
                del exchange
            del job  # it holds a prompt


Writer.start()
atexit.register(Writer.flush_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Writer.start)
