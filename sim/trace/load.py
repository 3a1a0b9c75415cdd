"""Reads files and folders into one Trace, recognising each file's format from its content."""

import os
from collections.abc import Iterable
from itertools import chain, islice

from msgspec import structs

from sim.errors import InputError, shown
from sim.progress import Progress, silent
from sim.rules import ENGINES, Catalog
from sim.scenario import Scenario
from sim.trace.builder import BodyListener, Builder
from sim.trace.inference import infer_prompts
from sim.trace.io.records import Record, Records
from sim.trace.io.sources import Opened, PathLike, find_sources, open_source
from sim.trace.readers import READERS
from sim.trace.readers.base import Reader
from sim.trace.trace import Trace
from sim.units import counted, some

Traces = Trace | PathLike | Iterable[PathLike]

_RECOGNISE_WITHIN = 200  # records


class _NotATraceError(InputError):
    pass


def read_trace(
    paths: PathLike | Iterable[PathLike], scenario: Scenario | None = None, progress: Progress = silent
) -> Trace:
    """Compile files, folders or `-` (standard input) under a scenario's model and rules. Raises InputError."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    return _compile(paths, Builder(scenario or Scenario()), progress)


def reread(trace: Trace, scenario: Scenario, progress: Progress, on_body: BodyListener | None = None) -> Trace:
    """A trace's files once more. Raises InputError."""
    return _compile(list(trace.files), Builder(scenario, on_body), progress)


def _compile(paths: list[PathLike], builder: Builder, progress: Progress) -> Trace:
    sources = find_sources(paths)
    readers = [reader(builder) for reader in READERS]
    total, done = sum(source.size for source in sources), 0
    ignored = []
    for source in sources:
        builder.begin_file("standard input" if source.name == "-" else source.name)
        with open_source(source) as opened:
            try:
                _read(opened, builder, readers, progress, done, total)
            except _NotATraceError:
                if not source.in_folder:
                    raise
                ignored.append(source.name)
        done += source.size
    for reader in readers:
        reader.finish()
    infer_prompts(builder)
    if unused := builder.unused_fields:
        builder.assume(f"Fields that mean nothing to sim were not used: {some(sorted(map(shown, unused)), 10)}.")
    if ignored:
        builder.assume(f"Left out {counted(len(ignored), 'file')} in no known trace format: {some(ignored, 5)}.")
    if not len(builder):
        raise InputError(" ".join([f"{', '.join(map(str, paths))}: no requests found.", *builder.notes()]))
    if builder.scenario.client.normalize and not builder.files_with_bodies:
        raise InputError("client.normalize works on the text of request bodies, and this trace has none")
    return builder.finish()


def as_trace(traffic: Traces, scenario: Scenario | None, progress: Progress) -> tuple[Trace, Scenario]:
    """What a study was given, read if need be. A Trace comes with its own scenario by default."""
    if not isinstance(traffic, Trace):
        scenario = scenario or Scenario()
        return read_trace(traffic, scenario, progress), scenario
    scenario = scenario or traffic.read_under
    if scenario.reading() != traffic.read_under.reading():
        raise InputError("the trace was read under another model, rules, aliases, seed or normalization; read it again")
    return traffic, scenario


def on_api(traffic: Traces, scenario: Scenario | None, progress: Progress) -> tuple[Trace, Scenario]:
    """The same for a study of a hosted API."""
    trace, scenario = as_trace(traffic, scenario, progress)
    if trace.on_engine:
        raise InputError(
            "this study is of a hosted API's bill. For a fleet, sim run gives the causes and sim plan the cure"
        )
    return trace, scenario


def on_engine(traffic: Traces, scenario: Scenario | None, default: str, progress: Progress) -> tuple[Trace, Scenario]:
    """The same for a study of self-hosted engines, where rules that are not given are `default`."""
    if not isinstance(traffic, Trace) and not (scenario and scenario.rules):
        scenario = structs.replace(scenario or Scenario(), rules=default)
    if not Catalog(scenario or traffic.read_under).on_engine:  # type: ignore[union-attr]
        raise InputError(f"this study is of self-hosted engines: its rules must be one of {', '.join(ENGINES)}")
    return as_trace(traffic, scenario, progress)


def _read(opened: Opened, builder: Builder, readers: list[Reader], progress: Progress, done: int, total: int) -> None:
    records = Records(builder.file, opened, lambda: progress("Reading", done + opened.position(), total))
    stream = iter(records)
    head: list[Record] = []
    for record in islice(stream, _RECOGNISE_WITHIN):
        head.append(record)
        objects = records.fields(record)
        if reader := next((reader for value in objects for reader in readers if reader.recognises(value)), None):
            break
    else:
        if not head:
            return
        known = ", ".join(reader.name for reader in readers)
        what = "not a known trace format" if records.fields(head[0]) else "not JSON or a usage table"
        raise _NotATraceError(f"{builder.file}, line {head[0][0]}: {what}; sim reads: {known}")
    records.feed(chain(head, stream), reader)
    reader.end_file()
    if skipped := records.skipped:
        builder.skipped_lines[builder.file] = skipped
        lines = f"line{'s' * (len(skipped) > 1)} {some(skipped, 20)}"
        builder.assume(f"Skipped {counted(len(skipped), 'line')} of {builder.file} as torn or not JSON: {lines}.")
