"""A discrete-event simulator of LLM prompt caches. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim.errors import InputError
    from sim.scenario import Scenario
    from sim.studies.run import run
    from sim.synth import synthesize
    from sim.trace.load import read_trace

__all__ = ["InputError", "Scenario", "read_trace", "run", "synthesize"]

_MODULES = {
    "InputError": "sim.errors",
    "Scenario": "sim.scenario",
    "read_trace": "sim.trace.load",
    "run": "sim.studies.run",
    "synthesize": "sim.synth",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `sim --help` does not wait for NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
