"""A discrete-event simulator of LLM prompt caches. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sim.convert import to_mooncake, to_native
    from sim.errors import InputError
    from sim.recorder import flush_recordings, record
    from sim.scenario import Scenario
    from sim.studies.advise import advise
    from sim.studies.calibrate import calibrate, calibrate_from
    from sim.studies.curve import curve
    from sim.studies.explain import explain, explain_request
    from sim.studies.plan import plan
    from sim.studies.run import run
    from sim.synth import synthesize
    from sim.trace.load import read_trace

__all__ = [
    "InputError",
    "Scenario",
    "advise",
    "calibrate",
    "calibrate_from",
    "curve",
    "explain",
    "explain_request",
    "flush_recordings",
    "plan",
    "read_trace",
    "record",
    "run",
    "synthesize",
    "to_mooncake",
    "to_native",
]

_MODULES = {
    "InputError": "sim.errors",
    "Scenario": "sim.scenario",
    "read_trace": "sim.trace.load",
    "record": "sim.recorder",
    "flush_recordings": "sim.recorder",
    "to_mooncake": "sim.convert",
    "to_native": "sim.convert",
    "advise": "sim.studies.advise",
    "explain": "sim.studies.explain",
    "explain_request": "sim.studies.explain",
    "calibrate": "sim.studies.calibrate",
    "calibrate_from": "sim.studies.calibrate",
    "curve": "sim.studies.curve",
    "plan": "sim.studies.plan",
    "run": "sim.studies.run",
    "synthesize": "sim.synth",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `sim --help` does not wait for NumPy."""
    if name not in _MODULES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
