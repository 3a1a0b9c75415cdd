"""Checks a command's outputs against its inputs, before any long work.

Settings files are checked again as they are read, which covers those that only another file names,
such as the latency profile of a rules file.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sim.errors import InputError
from sim.files import PathLike, check_not_output, reserve_outputs
from sim.trace.io.sources import find_sources

if TYPE_CHECKING:
    from sim.scenario import Scenario

_REPORT_SUFFIXES = (".html", ".htm")


def check_outputs(
    *,
    report: Path | None = None,
    out: Path | None = None,
    traces: Iterable[PathLike] = (),
    settings: Iterable[PathLike | None] = (),
    scenario: "Scenario | None" = None,
) -> None:
    """Raise InputError unless `report` and `out` can be written, and would replace neither an input nor each other.

    `settings` are the values of options that may name a file, or a model's folder.
    """
    if report and report.suffix.lower() not in _REPORT_SUFFIXES:
        raise InputError(f"--report {report}: expected a name that ends in .html")
    outputs = [path for path in (out, report) if path]
    reserve_outputs(outputs)
    if not any(map(os.path.exists, outputs)):
        return  # nothing can be replaced, so spare the walk through folders
    for source in find_sources(traces):
        try:
            check_not_output(sys.stdin.fileno() if source.path == "-" else source.path)
        except InputError:
            from sim.trace.reading import is_trace

            # A folder can hold what the same command wrote before, as after `sim run . --report run.html`.
            if not source.in_folder or is_trace(source):
                raise
    for name in filter(None, [*settings, *(_named_in(scenario) if scenario else ())]):
        check_not_output(name)
        check_not_output(os.path.join(name, "config.json"))


def _named_in(scenario: "Scenario") -> list[str | None]:
    """The settings that may name a file."""
    return [scenario.model, scenario.rules, scenario.latency.model, scenario.latency.profile, scenario.fleet.gpu]
