"""Writes an application's policies as a settings file."""

import json
from pathlib import Path

from sim.files import PathLike, write_lines
from sim.policy import Policy
from sim.scenario import Scenario

_HEADER = "# Written by sim advise, for --config and for a live client.\n"


def save_policies(scenario: Scenario, path: PathLike) -> None:
    """Whole or not at all. Raises InputError."""
    tables = {"client": scenario.client} | {f"routes.{_quoted(name)}": own for name, own in scenario.routes.items()}
    text = _HEADER + "".join(_table(name, policy) for name, policy in tables.items() if policy.settings())
    write_lines([text.encode()], Path(path))


def _table(name: str, policy: Policy) -> str:
    values = {key: value if isinstance(value, int) else str(value) for key, value in policy.settings().items()}
    return f"\n[{name}]\n" + "".join(f"{key} = {_quoted(value)}\n" for key, value in values.items())


def _quoted(value: str | int) -> str:
    """JSON's strings, numbers and booleans are TOML's too, but for an unescaped DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
