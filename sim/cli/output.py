"""Shows a command's result."""

import importlib
import json
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import typer

from sim.errors import InputError
from sim.files import check_not_input, check_writable


def check_report(report: Path | None, inputs: Iterable[str]) -> None:
    """Before any long work."""
    if report:
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report {report}: expected a name that ends in .html")
        check_not_input(report, inputs)
        check_writable(report)


def show(view: str, result: Any, as_json: bool, report: Path | None = None) -> None:
    """`view` names a module in sim.report.pages, and one in sim.report.charts."""
    summary = getattr(result, "summary", result)
    if report:
        from sim.report.html import write_report

        charts = importlib.import_module(f"sim.report.charts.{view}").charts(result)
        write_report(sys.argv[1], _page(view, summary), charts, shlex.join(["sim", *sys.argv[1:]]), report)
    if as_json:
        print(json.dumps(msgspec.to_builtins(summary), indent=2))
    else:
        from rich.console import Console

        from sim.report.terminal import print_page

        print_page(_page(view, summary), Console(highlight=False))


def fail(reason: str) -> None:
    """A check that the user asked for has failed."""
    print(f"sim: {reason}", file=sys.stderr)
    raise typer.Exit(1)


def _page(view: str, summary: Any) -> Any:
    return importlib.import_module(f"sim.report.pages.{view}").page(summary)
