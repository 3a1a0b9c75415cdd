"""No output replaces an input, or another output."""

import json
import shutil

import pytest
from support import ROOT, command

CRON, WORKLOAD = ROOT / "traces/cron-job.jsonl", ROOT / "traces/cron-job.toml"
SHAPE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 9}


@pytest.fixture
def folder(tmp_path):
    """Inputs of every kind. Those named for an output's suffix are the ones to be protected from it."""
    for name in ("logs", "model"):
        (tmp_path / name).mkdir()
    for name in ("t.jsonl", "logs/a.jsonl", "logs/b.html"):
        shutil.copy(CRON, tmp_path / name)
    for name in ("gpu.json", "gpu.html"):
        shutil.copy(ROOT / "sim/latency/profiles/h100.json", tmp_path / name)
    shutil.copy(WORKLOAD, tmp_path / "w.toml")
    texts = {
        "s.toml": 'rules = "r.toml"\n[latency]\nprofile = "gpu.json"',
        "s.html": "",
        "r.toml": '[defaults]\nlatency_profile = "gpu.html"',
        "model/config.json": json.dumps(SHAPE | {"max_position_embeddings": 4096}),
        "times.csv": "cached,new,seconds\n0,1000,0.6\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.csv").symlink_to("s.toml")
    (tmp_path / "link.html").symlink_to("new.csv")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "convert t.jsonl --config s.toml --out s.toml",
        "convert t.jsonl --config s.toml --out r.toml",
        "convert t.jsonl --config s.toml --out gpu.json",
        "convert t.jsonl --model model --out model/config.json",
        "convert t.jsonl --set latency.model=model/config.json --out model/../model/config.json",
        "convert t.jsonl --set fleet.gpu=gpu.json --out gpu.json",
        "convert logs --out logs/a.jsonl",
        "convert - --out t.jsonl",
        "run t.jsonl --config s.toml --requests link.csv",
        "run t.jsonl --rules r.toml --report gpu.html",
        "explain t.jsonl --config s.html --report s.html",
        "advise logs --report logs/b.html",
        "curve logs --report logs/b.html",
        "plan t.jsonl --ttft 1s --gpu h100,gpu.html --report gpu.html",
        "calibrate --from times.csv --profile gpu.json --out gpu.json",
        "calibrate --from times.csv --out times.csv",
        "synth w.toml --out w.toml",
    ],
)
def test_no_output_replaces_an_input(folder, line):
    before = contents(folder)
    with open(folder / "t.jsonl") as trace:
        done = command(*line.split(), cwd=folder, stdin=trace)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"sim: {line.split()[-1]}: this is an input of the run; write to another file\n"
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    ["run t.jsonl --requests new.csv --report link.html", "calibrate --from times.csv --out a.html --report a.html"],
)
def test_no_two_outputs_are_one_file(folder, line):
    before = contents(folder)
    done = command(*line.split(), cwd=folder)
    assert (done.returncode, contents(folder)) == (2, before)
    assert "two outputs are the same file" in done.stderr


def test_a_report_among_the_traces_can_be_written_again(folder):
    (page := folder / "logs/page.html").write_text("<!doctype html>\nold")
    assert command("curve", "logs", "--report", page, cwd=folder).returncode == 0
    assert page.read_text().startswith("<!doctype html>\n<html")
