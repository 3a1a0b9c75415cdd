"""With --scheduler, files are read and caches replayed on Dask, and the result is the same."""

import json

import pytest
from apps import chat_log
from distributed import LocalCluster
from logs import FILES, transcript_call, usage
from support import command, contents, jsonl, native

import sim
from sim.trace import on_cluster


@pytest.fixture(scope="module")
def address():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", protocol="tcp", **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Every format, with what spans files: a copied call, a name used twice, and a model that changes."""
    first = transcript_call(1.79e9, "a", usage(0, 9000), "one")
    files = FILES | {
        "agent trace again": FILES["agent trace"],
        "first": jsonl(first),
        "resumed": jsonl(
            [line | {"sessionId": "two"} for line in first] + transcript_call(1.79e9 + 60, "b", usage(9000, 90), "two")
        ),
        "switches": jsonl(chat_log("model", conversations=2)),
        "torn": jsonl([native(0, ("a", 5000, "5m"), scope="w", colour="red")] * 2)[:-9],
        "notes": "# Notes\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(on_cluster, "_TASK_FILES", 2)
    return tmp_path


def test_files_read_on_workers_make_the_same_trace(logs, address):
    here, there = sim.read_trace(logs), sim.read_trace(logs, scheduler=address)
    assert contents(there) == contents(here)
    assert (there.assumptions, there.skipped_lines) == (here.assumptions, here.skipped_lines)


def test_a_file_that_workers_do_not_see_is_read_here(logs, address, monkeypatch):
    monkeypatch.setattr(on_cluster, "_version", lambda source: None)
    assert contents(sim.read_trace(logs, scheduler=address)) == contents(sim.read_trace(logs))


@pytest.mark.parametrize(
    "settings",
    [[], ["client.keep_alive=20m", "client.prewarm=true", "client.ttl=5m", "client.keep=model"], ["cache.capacity=6k"]],
)
def test_caches_replayed_on_workers_give_the_same_answer(logs, address, settings):
    trace, scenario = sim.read_trace(logs), sim.Scenario.load(set=settings)
    here, there = sim.run(trace, scenario), sim.run(trace, scenario, scheduler=address)
    assert (there.summary, there.requests()) == (here.summary, here.requests())


def test_a_workers_error_names_the_file_and_line(logs, address):
    (logs / "wrong").write_text(jsonl([native(0, ("a", 1)), native(9, ("a", -1))]))
    with pytest.raises(sim.InputError, match=r"wrong, line 2: blocks\[0\]\.tokens"):
        sim.read_trace(logs, scheduler=address)


@pytest.mark.parametrize("name", ["explain", "curve"])
def test_the_commands_take_relative_paths_and_standard_input(logs, address, name):
    arguments, options = (name, "switches", "-", "--json"), {"cwd": logs, "input": FILES["usage table"]}
    assert json.loads(command(*arguments, "--scheduler", address, **options).stdout) == json.loads(
        command(*arguments, **options).stdout
    )
