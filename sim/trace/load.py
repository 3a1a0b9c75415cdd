"""Reads files and folders into one Trace, recognising each file's format from its content."""

import os
from collections.abc import Iterable, Iterator
from itertools import accumulate

from msgspec import structs

from sim.errors import InputError
from sim.progress import Progress, silent
from sim.rules import ENGINES
from sim.scenario import Scenario
from sim.trace.builder import Builder
from sim.trace.calls import CallBatch, Conversation
from sim.trace.io.sources import PathLike, Source, find_sources
from sim.trace.notes import Notes
from sim.trace.reading import Reading
from sim.trace.trace import Trace

Traces = Trace | PathLike | Iterable[PathLike]


def read_trace(
    paths: PathLike | Iterable[PathLike],
    scenario: Scenario | None = None,
    progress: Progress = silent,
    scheduler: str | None = None,
) -> Trace:
    """Compile files, folders or `-` (standard input) under a scenario's model and rules. Raises InputError.

    With the address of a Dask `scheduler`, its workers read the files.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    scenario, sources, notes = scenario or Scenario(), find_sources(paths), Notes()
    builder = Builder(scenario, [source.name for source in sources])
    if scheduler:
        from sim.trace.on_cluster import read_on_cluster

        batches = read_on_cluster(sources, scenario, notes, scheduler, progress)
    else:
        batches = _read_here(sources, scenario, notes, progress)
    for batch in batches:
        builder.add(batch)
    notes.end_reading()
    if not len(builder):
        raise InputError(" ".join([f"{', '.join(map(str, paths))}: no requests found.", *notes.sentences()]))
    if scenario.client.normalize and not notes.files_with_bodies:
        raise InputError("client.normalize works on the text of request bodies, and this trace has none")
    return builder.finish(notes)


def as_trace(
    traffic: Traces, scenario: Scenario | None, progress: Progress, scheduler: str | None = None
) -> tuple[Trace, Scenario]:
    """What a study was given, read if need be. A Trace comes with its own scenario by default."""
    if not isinstance(traffic, Trace):
        scenario = scenario or Scenario()
        return read_trace(traffic, scenario, progress, scheduler), scenario
    scenario = scenario or traffic.read_under
    if scenario.reading() != traffic.read_under.reading():
        raise InputError("the trace was read under another model, rules, aliases, seed or normalization; read it again")
    return traffic, scenario


def on_api(
    traffic: Traces, scenario: Scenario | None, progress: Progress, scheduler: str | None = None
) -> tuple[Trace, Scenario]:
    """The same for a study of a hosted API."""
    trace, scenario = as_trace(traffic, scenario, progress, scheduler)
    if trace.on_engine:
        raise InputError(
            "this study is of a hosted API's bill. For a fleet, sim run gives the causes and sim plan the cure"
        )
    return trace, scenario


def on_engine(
    traffic: Traces, scenario: Scenario | None, default: str, progress: Progress, scheduler: str | None = None
) -> tuple[Trace, Scenario]:
    """The same for a study of self-hosted engines, where rules that are not given are `default`."""
    if isinstance(traffic, Trace):
        scenario = scenario or traffic.read_under
    elif not (scenario and scenario.rules):
        scenario = structs.replace(scenario or Scenario(), rules=default)
    if not scenario.catalog().on_engine:
        raise InputError(f"this study is of self-hosted engines: its rules must be one of {', '.join(ENGINES)}")
    return as_trace(traffic, scenario, progress, scheduler)


def _read_here(
    sources: list[Source], scenario: Scenario, notes: Notes, progress: Progress
) -> Iterator[CallBatch | Conversation]:
    starts = [0, *accumulate(source.size for source in sources)]
    reading = Reading(scenario, lambda source, offset: progress("Reading", starts[source.number] + offset, starts[-1]))
    yield from reading.batches(sources)
    notes.extend(reading.notes)
