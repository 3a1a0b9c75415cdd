"""Runs many replays at once: on local processes, or on a Dask cluster. What they share is sent once."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from sim.errors import InputError, shown
from sim.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 10
_shared: Any = None  # in a local worker


class Map(Protocol):
    def __call__(self, stage: str, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
        """`task(shared, item)` for each item, in order."""


@contextmanager
def executor(shared: object, scheduler: str | None, is_small: bool, progress: Progress) -> Iterator[Map]:
    """A small job stays in this process, as starting others would take longer. Raises InputError."""
    with _on_cluster(shared, scheduler) if scheduler else _on_this_machine(shared, is_small) as results:

        def run(stage: str, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
            done: list[Result] = []
            progress(stage, 0, len(items))
            for result in results(task, items):
                done.append(result)
                progress(stage, len(done), len(items))
            return done

        yield run


@contextmanager
def _on_this_machine(shared: object, is_small: bool) -> Iterator[Any]:
    import loky

    if is_small or loky.cpu_count() == 1:
        yield lambda task, items: (task(shared, item) for item in items)
        return
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), 16), initializer=_receive, initargs=(pickle.dumps(shared),))
    try:
        yield lambda task, items: pool.map(_call, [task] * len(items), items)
    except loky.BrokenProcessPool:
        raise InputError("a worker process died, perhaps out of memory; LOKY_MAX_CPU_COUNT=1 uses none") from None
    finally:
        pool.shutdown(kill_workers=True)


def _receive(pickled: bytes) -> None:
    global _shared
    _shared = pickle.loads(pickled)


def _call(task: Callable[[Any, Item], Result], item: Item) -> Result:
    return task(_shared, item)


@contextmanager
def _on_cluster(shared: object, address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: install the dask extra") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"--scheduler {shown(address)}: {error}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"--scheduler {shown(address)}: the cluster has no workers")
        # As a task, the scheduler keeps it. Scattered data would be lost with the workers that held it.
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a large task
            held = client.submit(pickle.loads, pickle.dumps(shared), pure=False)

        def results(task: Callable[[Any, Item], Result], items: Sequence[Item]) -> Iterator[Result]:
            futures = [client.submit(_call_pickled, task, held, pickle.dumps(item), pure=False) for item in items]
            return (future.result() for future in futures)

        try:
            yield results
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(f"--scheduler {shown(address)}: the cluster could not finish: {error}") from None


def _call_pickled(task: Callable[[Any, Item], Result], shared: object, item: bytes) -> Result:
    """Dask looks into lists and tuples for tasks of its own, and rebuilds them."""
    return task(shared, pickle.loads(item))
