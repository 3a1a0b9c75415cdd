"""A search makes hundreds of replays in one process, so each must give its memory back as it ends."""

import gc

import pytest
from support import ROOT

import sim
from sim.hosted.client.client import Client
from sim.hosted.what_if import WhatIf
from sim.trace.trace import Trace


def alive():
    return [sum(type(thing) is kind for thing in gc.get_objects()) for kind in (Client, WhatIf, Trace)]


@pytest.mark.parametrize(
    "settings",
    [["keep_alive=1h"], ["keep_alive=20m", "prewarm=true", "hold_bursts=true"], ["markers=last", "keep=tools"]],
    ids=" ".join,
)
def test_a_replay_is_freed_without_the_cycle_collector(settings):
    trace = sim.read_trace(ROOT / "traces/coding-agent.jsonl")
    scenario = sim.Scenario.load(set=[f"client.{setting}" for setting in settings])
    gc.collect()
    gc.disable()
    try:
        before = alive()
        sim.run(trace, scenario)
        assert alive() == before
    finally:
        gc.enable()
