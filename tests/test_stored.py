"""What users keep from a release opens whole in every later one. Profiles are in test_calibrate.py."""

import hashlib

import pytest
from apps import chat_log
from support import ROOT, assumed, reads, trace_file

import sim

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize(("version", "read"), [(1, [0, 0, 0, 5000, 5000, 5120]), (2, [0, 0, 4608, 4622, 5312])])
def test_traces(version, read):
    result = sim.run(STORED / f"trace-v{version}.jsonl")
    assert sorted(reads(result)) == read
    assert "not used" not in assumed(result)


def test_settings_and_rules_give_the_first_releases_bill():
    lines = [line | {"route": route} for route in ("chat", "other") for line in chat_log("clock", conversations=1)]
    with trace_file(lines) as path:
        summary = sim.run(path, sim.Scenario.load(STORED / "settings-v1.toml")).summary
    assert summary.cost == pytest.approx(0.05612844)


def test_a_workload_gives_the_first_releases_trace():
    digest = hashlib.sha256(b"".join(sim.synthesize(STORED / "workload-v1.toml"))).hexdigest()
    assert digest == "2d9936a963f5866dba486996f07d2aa15e6d5173bf5be44d827aaacf1be14c08"
