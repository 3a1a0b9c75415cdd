"""Shows a command's result."""

import importlib
import json
import sys
from typing import Any

import msgspec
import typer


def show(command: str, summary: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(msgspec.to_builtins(summary), indent=2))
        return
    from rich.console import Console

    from sim.report.terminal import print_page

    print_page(importlib.import_module(f"sim.report.pages.{command}").page(summary), Console(highlight=False))


def fail(reason: str) -> None:
    """A check that the user asked for has failed."""
    print(f"sim: {reason}", file=sys.stderr)
    raise typer.Exit(1)
