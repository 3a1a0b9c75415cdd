"""Runs many tasks at once: on local processes, or on a Dask cluster.

`executor` is for replays, which share something large and return something small. `cluster` is for tasks that
share nothing and return something large, such as reading a file. Either way an error in a task is raised here,
and no worker process outlives the command.
"""

import concurrent.futures
import functools
import logging
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sim.errors import InputError, shown
from sim.progress import Progress

if TYPE_CHECKING:
    import distributed
    import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PROCESSES = 16
_TASKS_PER_THREAD = 3  # enough that a worker has its next task at hand, and few enough that results do not pile up
_CONNECT_TIMEOUT_S = 10
_PATIENCE_S = 20  # with a cluster that has lost its workers, or a scheduler that is silent
_POLL_S = 0.5

_log = logging.getLogger("sim.executor")


class Map(Protocol):
    def __call__(self, stage: str, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
        """`task(shared, item)` for each item, in order. Progress is reported under the name `stage`."""


class LazyMap(Protocol):
    def __call__(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`task(item)` for each item, in order, working only a little ahead of the caller."""


class _SharingMap(Protocol):
    def __call__(self, task: Callable[[Any, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`task(shared, item)` for each item, in order."""


@contextmanager
def executor(shared: object, scheduler: str | None, is_small: bool, progress: Progress) -> Iterator[Map]:
    """Yield a Map that runs on the Dask cluster at `scheduler`, or else on this machine. `shared` is sent once.

    A small job stays in this process, as starting others would take longer. Raises InputError if workers are lost.
    """
    workers = _on_cluster(shared, scheduler, progress) if scheduler else _on_this_machine(shared, is_small)
    with workers as results:

        def run(stage: str, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
            done: list[Result] = []
            progress(stage, 0, len(items))
            for result in results(task, items):
                done.append(result)
                progress(stage, len(done), len(items))
            return done

        yield run


@contextmanager
def cluster(address: str, progress: Progress) -> Iterator[LazyMap]:
    """Yield a LazyMap that runs on the Dask cluster at `address`, which forgets each result once it is yielded.

    Raises InputError if the cluster cannot be reached, or loses its scheduler or all its workers.
    """
    with _connect(address) as client:
        yield _Cluster(client, address, progress).imap


# On this machine


@contextmanager
def _on_this_machine(shared: object, is_small: bool) -> Iterator[_SharingMap]:
    import loky

    if is_small or loky.cpu_count() == 1:
        yield lambda task, items: (task(shared, item) for item in items)
        return
    try:
        with _process_pool(min(loky.cpu_count(), _MOST_PROCESSES), pickle.dumps(shared)) as pool:

            def results(task: Callable[[Any, Item], Result], items: Iterable[Item]) -> Iterator[Result]:
                # Not `pool.map`: it cancels its futures on an error, and loky then fails to kill the workers.
                futures = [pool.submit(_call_with_shared, task, item) for item in items]
                return (future.result() for future in futures)

            yield results
    except loky.BrokenProcessPool:
        raise InputError("a worker process died, perhaps out of memory; LOKY_MAX_CPU_COUNT=1 uses none") from None


@contextmanager
def _process_pool(size: int, pickled_shared: bytes) -> Iterator["loky.ProcessPoolExecutor"]:
    """Start workers that leave it to this process to stop them, and kill them when the block ends."""
    import loky

    def start() -> "loky.ProcessPoolExecutor":
        _block_terminal_signals()
        pool = loky.ProcessPoolExecutor(size, initializer=_begin_worker, initargs=(os.getpid(), pickled_shared))
        pool.submit(os.getpid)  # the first task starts every worker
        return pool

    # loky replaces a worker that has grown by 300 MB, as one that replays a large trace does. No task is lost.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs", UserWarning)
    # On a thread of its own, where no signal handler can interrupt and leave a worker half started.
    with concurrent.futures.ThreadPoolExecutor(1) as starter:
        starting = starter.submit(start)
        try:
            yield starting.result()
        finally:
            starting.result().shutdown(kill_workers=True)
            _await_queue_feeders()


def _await_queue_feeders() -> None:
    """These daemon threads free a pool's semaphores as they end. One that an exit cuts short is reported as a leak."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(_POLL_S)


def _block_terminal_signals() -> None:
    """Keep Ctrl-C and a hang-up, which go to the whole process group, from the processes that this thread starts."""
    if sys.platform != "win32":
        from multiprocessing import resource_tracker

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        resource_tracker.ensure_running()  # loky needs it, and starting it unblocks SIGINT
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


_pickled_shared = b""  # in a local worker


def _begin_worker(parent: int, pickled_shared: bytes) -> None:
    global _pickled_shared
    _pickled_shared = pickled_shared
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    """End this worker once its parent is gone. One that was killed outright had no chance to stop it."""
    while os.getppid() == parent:
        time.sleep(_POLL_S)
    os._exit(1)


@functools.cache
def _shared() -> object:
    """Unpickled by the first task, since loky sends back a task's MemoryError but not an initializer's."""
    return pickle.loads(_pickled_shared)


def _call_with_shared(task: Callable[[Any, Item], Result], item: Item) -> Result:
    return task(_shared(), item)


# On a Dask cluster


@contextmanager
def _on_cluster(shared: object, address: str, progress: Progress) -> Iterator[_SharingMap]:
    with _connect(address) as client:
        workers = _Cluster(client, address, progress)
        # As a task, the scheduler keeps it. Scattered data would be lost with the workers that held it.
        held = workers.submit(pickle.loads, pickle.dumps(shared))
        yield lambda task, items: workers.imap(task, items, held)


@contextmanager
def _connect(address: str) -> Iterator["distributed.Client"]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: install the dask extra") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"--scheduler {shown(address)}: {error}") from None
    with _silenced("distributed.client"), _silenced("distributed.batched"), client:
        yield client


@contextmanager
def _silenced(logger_name: str) -> Iterator[None]:
    """Dask logs tracebacks for a lost scheduler, which `_Cluster` reports in a line."""
    logger = logging.getLogger(logger_name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class _Cluster:
    """A Dask client that gives up. Dask's own waits for ever for a worker, since one may yet join."""

    def __init__(self, client: "distributed.Client", address: str, progress: Progress) -> None:
        self._client = client
        self._option = f"--scheduler {shown(address)}"
        self._progress = progress
        self._threads = self._count_threads()
        if not self._threads:
            raise self._error("the cluster has no workers")

    def imap(self, task: Callable[..., Result], items: Iterable[object], *shared: object) -> Iterator[Result]:
        """`task(*shared, item)` for each item, in order. The cluster drops a result when its future is dropped."""
        in_flight: deque[distributed.Future] = deque()
        for item in items:
            in_flight.append(self.submit(_call_pickled, task, pickle.dumps(item), *shared))
            while len(in_flight) >= _TASKS_PER_THREAD * self._threads:
                yield self._result(in_flight.popleft())
        while in_flight:
            yield self._result(in_flight.popleft())

    def submit(self, function: Callable[..., object], *arguments: object) -> "distributed.Future":
        self._check_connected()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a large task
            return self._client.submit(function, *arguments, pure=False)

    def _result(self, future: "distributed.Future") -> Any:
        """Wait for a task's result, keeping watch on the cluster meanwhile."""
        import asyncio

        import distributed

        async def fetch() -> object:
            return await future

        # Not `future.result(timeout)`: it would begin a long transfer again after each timeout.
        fetching = asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([fetching], _POLL_S).done:
                self._threads = self._count_threads() or self._wait_for_a_worker()
            return fetching.result()
        except (distributed.KilledWorker, concurrent.futures.CancelledError) as error:
            self._check_connected()
            raise self._error(f"the cluster could not finish: {error}") from None
        finally:
            fetching.cancel()

    def _wait_for_a_worker(self) -> int:
        """Give a lost worker time to be restarted, and return the number of threads that there are then."""
        _log.warning("sim: %s: every worker is lost; waiting %g s for one to come back", self._option, _PATIENCE_S)
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            self._progress("Waiting for a worker", 0, 0)
            time.sleep(_POLL_S)
            if threads := self._count_threads():
                return threads
        raise self._error(f"the cluster lost every worker, and none came back in {_PATIENCE_S:g} s")

    def _count_threads(self) -> int:
        self._check_connected()
        try:
            return int(sum(self._client.nthreads(callback_timeout=_PATIENCE_S).values()))
        except OSError:  # of which a timeout is one
            raise self._error("the scheduler is lost: it does not answer") from None

    def _check_connected(self) -> None:
        """Dask tries to connect again, but the tasks were lost with the connection."""
        if self._client.status != "running":
            raise self._error("the scheduler is lost: the connection closed")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._option}: {problem}")


def _call_pickled(task: Callable[..., Result], pickled_item: bytes, *shared: object) -> Result:
    """Items travel pickled, since Dask looks into lists and tuples for tasks of its own, and rebuilds them."""
    return task(*shared, pickle.loads(pickled_item))
