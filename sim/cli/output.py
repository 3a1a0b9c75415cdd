"""Shows a command's result."""

import importlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import msgspec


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


def _page(view: str, summary: Any) -> Any:
    return importlib.import_module(f"sim.report.pages.{view}").page(summary)
