"""`sim plan`, and the executor under it."""

import json
import os
from itertools import product

import pytest
from support import command, jsonl, native

import sim
from sim.executor import executor
from sim.progress import silent

LINES = [native(n / 8, (n % 5, 9000), (f"q{n}", 6000), output_tokens=20) for n in range(120)]
MODEL = "llama-3.1-8b"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("plan") / "trace.jsonl").write_text(jsonl(LINES))
    return path


def plan(path, *settings, model=MODEL, **options):
    return sim.plan(path, sim.Scenario.load(set=settings, model=model), **options).summary


def replayed(path, settings):
    return sim.run(path, sim.Scenario.load(set=settings, model=MODEL)).summary


def test_nothing_cheaper_meets_the_target(path):
    best = plan(path, gpus=["h100", "a100"], ttft="p90=600ms").best
    assert best.ttft_s.p90 <= 0.6
    for gpu, size, replicas, router in product(
        ["h100", "a100"], [1, 2, 4], range(1, 9), ["round_robin", "cache_aware"]
    ):
        fleet = {"gpu": gpu, "tensor_parallel": size, "replicas": replicas, "router": router}
        if size * replicas <= 2 * best.gpus:
            other = replayed(path, [f"fleet.{key}={value}" for key, value in fleet.items()])
            assert other.ttft_s.p90 > 0.6 or other.cost_per_hour >= best.cost_per_hour


def test_run_reproduces_every_candidate(path):
    done = command("plan", path, "--model", MODEL, "--gpu", "h100,h200", "--ttft", "p90=1s", "--json")
    found = json.loads(done.stdout)
    assert found["best"] in found["candidates"]
    for candidate in found["candidates"]:
        again = replayed(path, candidate["set"])
        assert (again.ttft_s.p90, again.hit_rate) == (candidate["ttft_s"]["p90"], candidate["hit_rate"])
        assert (again.gpus, again.cost_per_hour) == (candidate["gpus"], candidate["cost_per_hour"])


def test_headroom_and_sensitivity_are_replays(path):
    found = plan(path)
    holds, breaks = (
        replayed(path, [*found.best.set, f"fleet.traffic_scale={scale}"])
        for scale in (found.headroom.holds_at, found.headroom.breaks_at)
    )
    assert holds.ttft_s.p90 <= 1 < breaks.ttft_s.p90
    (slower,) = found.sensitivity
    assert slower.set == ["fleet.slowdown=1.15"]
    assert slower.same_fleet.ttft_s == replayed(path, found.best.set + slower.set).ttft_s != found.best.ttft_s


def test_settings_and_prices_bind_the_search(path):
    found = plan(path, "fleet.router=random", "fleet.dram_gib=0", "gpu_prices.h200=0.01", gpus=["h100", "h200"])
    assert {(c.changes["router"], c.changes.get("dram_gib")) for c in found.candidates} == {("random", None)}
    assert found.best.changes["gpu"] == "h200"


def test_an_inter_token_target_takes_a_larger_fleet(path):
    assert plan(path, inter_token="p90=10ms").best.cost_per_hour > plan(path).best.cost_per_hour


@pytest.mark.parametrize(
    ("settings", "options", "why"),
    [
        ([], {"ttft": "p99=20ms"}, "even on an idle"),
        (["fleet.context_tokens=8k"], {}, "120 cannot fit the context"),
        ([], {"max_gpus": 1}, "up to 1 GPUs"),
        ([], {"model": "deepseek-v3", "gpus": ["l40s"]}, "no room for a KV cache"),
    ],
)
def test_when_no_fleet_can_it_says_why(path, settings, options, why):
    found = plan(path, *settings, **options)
    assert found.best is None
    assert why in found.why_not


@pytest.mark.parametrize("options", [["--ttft", "soon"], ["--ttft", "q90=1s"], ["--ttft", "1s", "--gpu", "h900"]])
def test_bad_options_exit_with_2(path, options):
    done = command("plan", path, *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_local_processes_give_the_same_plan(path, monkeypatch):
    alone = plan(path)
    monkeypatch.setattr("sim.studies.plan._SMALL_REQUESTS", 0)
    assert plan(path) == alone


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        yield cluster


def test_a_cluster_gives_the_same_plan_though_a_worker_dies(path, cluster):
    calls = []

    def kill_one(stage, done, total):
        calls.append(stage)
        if calls.count("Sizing") == 1 == calls[-1:].count("Sizing"):
            os.kill(next(iter(cluster.workers.values())).pid, 9)

    assert plan(path, scheduler=cluster.scheduler_address, progress=kill_one) == plan(path)
    assert "Sizing" in calls


class Counted:
    sent = 0

    def __reduce__(self):
        Counted.sent += 1
        return int, (7,)


def test_what_is_shared_is_sent_once_and_outlives_every_worker(cluster):
    with executor(Counted(), cluster.scheduler_address, False, silent) as run:
        assert run("", pow, [1, 2, 3]) == [7, 49, 343]
        for nanny in cluster.workers.values():
            os.kill(nanny.pid, 9)
        assert run("", pow, [2]) == [49]
    assert Counted.sent == 1
