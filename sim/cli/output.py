"""Shows a command's result."""

import importlib
import json
from typing import Any

import msgspec


def show(command: str, summary: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(msgspec.to_builtins(summary), indent=2))
        return
    from rich.console import Console

    from sim.report.terminal import print_page

    print_page(importlib.import_module(f"sim.report.pages.{command}").page(summary), Console(highlight=False))
