"""Has the workers of a Dask cluster read the files. They send back what reading here would give, and no text."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sim.executor import cluster
from sim.progress import Progress
from sim.scenario import Scenario
from sim.trace.io.sources import Source
from sim.trace.notes import Notes
from sim.trace.reading import Batch, Reading

# A task costs a few milliseconds, so small files go together.
_TASK_BYTES, _TASK_FILES = 16 << 20, 500


class _Task(NamedTuple):
    sources: list[Source]
    versions: list[tuple[int, int] | None]
    scenario: Scenario


class _Read(NamedTuple):
    batches: list[Batch]
    notes: Notes


def read_on_cluster(
    sources: list[Source], scenario: Scenario, notes: Notes, scheduler: str, progress: Progress
) -> Iterator[Batch]:
    """In the order of the files. Those that a worker does not see as they are here are read here. Raises InputError."""
    tasks = [_Task(group, list(map(_version, group)), scenario) for group in _grouped(sources)]
    with cluster(scheduler, progress) as imap:
        for done, (task, read) in enumerate(zip(tasks, imap(_read_if_seen, tasks), strict=True)):
            progress("Reading", done, len(tasks))
            if read is None:
                reading = Reading(scenario)
                yield from reading.batches(task.sources)
                notes.extend(reading.notes)
            else:
                yield from read.batches
                notes.extend(read.notes)


def _grouped(sources: list[Source]) -> Iterator[list[Source]]:
    group: list[Source] = []
    size = 0
    for source in sources:
        group.append(source if source.path == "-" else replace(source, path=os.path.abspath(source.path)))
        size += source.size
        if size >= _TASK_BYTES or len(group) >= _TASK_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _version(source: Source) -> tuple[int, int] | None:
    """Its size and the second at which it last changed, or None if it is not a file that can be read twice."""
    if source.path == "-" or source.path.startswith("/dev/") or not os.path.isfile(source.path):
        return None
    status = os.stat(source.path)
    return status.st_size, int(status.st_mtime)


def _read_if_seen(task: _Task) -> _Read | None:
    if None in task.versions or list(map(_version, task.sources)) != task.versions:
        return None
    reading = Reading(task.scenario)
    return _Read(list(reading.batches(task.sources)), reading.notes)
