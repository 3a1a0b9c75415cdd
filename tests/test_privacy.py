"""Whatever is planted in labels, paths and options, no file that sim writes has it."""

import json
import os
import re
import shutil
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import usage
from pyarrow import parquet
from support import ROOT, SONNET, jsonl, native, reads, run, run_bytes

import sim
from sim.cli.app import app
from sim.privacy.key import kept_key
from sim.privacy.redaction import Redactor
from sim.report.sharing import Sharing

ACCOUNT = "123456789012"
PLANTED = re.compile(rf"zebra|{ACCOUNT[:8]}|1234-5678|arn(:|%3A)|10\.1\.2\.3|pytest-of", re.IGNORECASE)
PRIVATE = [
    "/home/zebra/app",
    "/home/zebra",
    "/Users/Ann Zebra",
    "/Users/Ann Zebra/Zebra work/app",
    "/mnt/c/Users/zebra/",
    "/srv/zebra/app",
    "~/zebra/app",
    "../zebra/app",
    "backup/home/zebra/app",
    r"C:\Users\zebra\app",
    r"c:\\users\\ann zebra\\app",
    r"\\zebra\share\app",
    "-Users-zebra-code-app",
    "projects/-home-zebra-app/a.jsonl",
    "--home-zebra-app--",
    "C--Users-zebra-app",
    ACCOUNT,
    f"id{ACCOUNT}_us-east-1",
    "1234-5678-9012",
    f"arn:aws:sts::{ACCOUNT}:assumed-role/zebra/zebra@example.com",
    f"arn%3Aaws%3Aiam%3A%3A{ACCOUNT}%3Auser%2Fzebra",
    "zebra@example.com",
    "ann.o+x@mail.zebra.co.uk",
    "zebra%40example.com",
    "ft:gpt-4o-2024-08-06:zebra:zebra:x1",
    "curie:ft-zebra-2023-01-01",
    "accounts/zebra/models/m",
    "projects/zebra/locations/us/endpoints/1",
    "sk-zebra-0000000000000000",
    "tcp://zebra:8786",
    "10.1.2.3:8786",
    "https://ann:zebra@example.com/v1?zebra",
    "s3://zebra/weights",
    "file:///home/zebra",
]
PUBLIC = [
    "/api/chat",
    "/v1/chat/completions",
    "/search",
    "<b>a</b> <i>b</i>",
    "my-home-page",
    "meta-llama/Llama-3.1-8B-Instruct",
    "accounts/fireworks/models/m",
    "claude-3-5-sonnet-v2@20241022",
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "550e8400-e29b-41d4-a716-446655440123",
    "a123456789012bcd",
    "--set client.normalize=clock@system,id@messages[0] --set cache.capacity=100000000000",
    "read / written, 25 GB/s and/or $3/MTok, 0.123456789012 of 123,456,789,012",
    "2026-09-21T14:13:20.123456",
]
MODELS = [
    f"arn:aws:bedrock:us-east-1:{ACCOUNT}:inference-profile/us.anthropic.{SONNET}",
    f"/home/zebra/Zebra work/{SONNET}",
    f"projects/{ACCOUNT}/locations/us-east5/publishers/anthropic/models/{SONNET}",
]


@pytest.mark.parametrize("name", PRIVATE)
def test_a_private_name_goes_alone_or_in_a_sentence(name):
    redactor = Redactor("k")
    assert not PLANTED.search(redactor.name(name))
    assert redactor.name(name) != Redactor("another").name(name)
    assert redactor.text(f"On {name}: it lapses.") == f"On {redactor.name(name)}: it lapses."
    assert redactor.text(f"--set routes.{name}.ttl=1h") == f"--set routes.{redactor.name(name)}.ttl=1h"
    assert not PLANTED.search(redactor.text(f"/srv/models/ours {name}"))  # as a table has a model and a route
    assert redactor.text(redactor.name(name)) == redactor.name(name)


@pytest.mark.parametrize("name", PUBLIC)
def test_anything_else_stays(name):
    assert Redactor("k").name(name) == name


@given(st.lists(st.lists(st.sampled_from([*PRIVATE, *"/\\ .:-@a1"]), max_size=4).map("".join), unique=True))
def test_names_that_differ_still_differ(names):
    assert len(set(map(Redactor("k").name, names))) == len(names)


@pytest.mark.parametrize("unit", ["/", "a/", "/a ", "-", "a.", "a@", "1", "routes.", "arn:", "ft:a", "-a", "\\"])
def test_a_long_name_takes_no_longer_than_its_length(unit):
    began = time.process_time()
    Redactor("k").text("@" + unit * 10_000)
    assert time.process_time() - began < 2


def test_the_quoted_command_has_no_key_or_address():
    sharing = Sharing(["run", "-", "--key", "zebra", "--key=zebra", "--scheduler", "zebra:1", "--scheduler=zebra:1"])
    assert sharing.command() == "sim run - --key SECRET --key=SECRET --scheduler ADDRESS --scheduler=ADDRESS"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("privacy")
    for folder in ("logs/zebra (old), 2", "weights"):
        (home / "zebra files" / folder).mkdir(parents=True)
    files = home / "zebra files"
    lines = [
        native(1.79e9 + 400 * turn + n, (n, 5000, "5m"), usage=usage(0, 5000), model=MODELS[n % len(MODELS)])
        | {"session": name, "route": name, "scope": name, name: 1}
        for turn in range(3)
        for n, name in enumerate(PRIVATE)
    ]
    (files / "logs/zebra (old), 2/calls.jsonl").write_text(jsonl(lines) + '{"time": ')
    (files / "logs/zebra's diary.txt").write_text("Dear diary\n")
    (files / "few.jsonl").write_text(jsonl(lines[:4]))
    shape = {"num_hidden_layers": 2, "hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 256}
    (files / "weights/config.json").write_text(json.dumps(shape | {"vocab_size": 99, "max_position_embeddings": 9999}))
    shutil.copy(ROOT / "sim/latency/profiles/h100.json", files / "gpu.json")
    (files / "rules.toml").write_text('extends = "anthropic"\n')
    (files / "settings.toml").write_text('rules = "rules.toml"\n')
    (files / "zebra@example.com.csv").write_text("cached,new,seconds\n0,1000,0.06\n0,5000,0.14\n5000,100,0.07\n")
    return home


def command_here(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["sim", *arguments])
    monkeypatch.setattr("sim.files._outputs", [])
    app(list(arguments), standalone_mode=False)


def written_text(path):
    if path.suffix == ".parquet":
        return str(parquet.read_table(path).to_pylist())
    return path.read_text().partition("<script>")[0]  # the rest is Plotly


COMMANDS = [
    "run {}/logs --requests {}/out.csv --config {}/settings.toml --set routes.zebra@example.com.ttl=1h",
    "run {}/logs/ --requests={}/out.parquet --rules={}/rules.toml --set aliases.ft:gpt-4o:zebra::x=gpt-4o",
    "run {}/logs --requests {}/out.jsonl --model {}/weights --profile {}/gpu.json --set gpu_prices.gpu=2",
    "explain {}/logs",
    "advise {}/few.jsonl",
    "curve {}/logs --model {}/weights/config.json",
    "plan {}/few.jsonl --model {}/weights --gpu l40s,{}/gpu.json --ttft 9s --max-gpus 1 --set gpu_prices.gpu=2",
    "calibrate --from {}/zebra@example.com.csv --model {}/weights --profile {}/gpu.json --out {}/out.json",
    "convert {}/logs --out {}/out.jsonl --keep-names --key zebra",
    "convert {}/logs --out {}/out.jsonl --model {}/weights",
]


@pytest.mark.parametrize(
    ("command", "absolute"),
    [*((command, True) for command in COMMANDS), *((command, False) for command in COMMANDS if "--model" in command)],
)
def test_no_file_has_what_was_planted(home, monkeypatch, command, absolute):
    monkeypatch.chdir(home)
    folder = home / "zebra files"
    words = command.split() + ([] if command.startswith("convert") else ["--report", "{}/out.html"])
    command_here(monkeypatch, *(word.format(folder if absolute else folder.name) for word in words))
    written = {path.name: written_text(path) for path in folder.glob("out.*")}
    for name in written:
        (folder / name).unlink()
    assert len(written) == " ".join(words).count("/out.")
    leaks = [
        text[max(at.start() - 60, 0) : at.end() + 30] for text in written.values() for at in PLANTED.finditer(text)
    ]
    assert leaks == []


def test_a_report_names_its_inputs_and_the_json_keeps_everything(home, tmp_path, monkeypatch, capsys):
    logs = home / "zebra files/logs"
    command_here(monkeypatch, "run", str(logs), "--json", "--report", str(tmp_path / "out.html"))
    report, printed = written_text(tmp_path / "out.html"), json.loads(capsys.readouterr().out)
    assert "sim run logs --json --report out.html" in report
    assert " of calls.jsonl " in report
    assert "Left out 1 file" in report
    assert list(printed["skipped_lines"]) == [str(logs / "zebra (old), 2/calls.jsonl")]
    assert "zebra's diary.txt" in " ".join(printed["assumptions"])


@pytest.mark.parametrize("keep_names", [False, True])
def test_a_converted_trace_with_private_names_replays_alike(home, keep_names):
    original = sim.run(home / "zebra files/logs")
    copy = run_bytes(b"".join(sim.to_native(original.trace, keep_names=keep_names)))
    names = ["model", "session", "route"]
    assert copy.requests().drop_columns(names) == original.requests().drop_columns(names)
    for name in names:
        assert len(copy.requests()[name].unique()) == len(original.requests()[name].unique())


def test_fine_tunes_keep_their_price_and_their_own_caches():
    lines = [native(9 * n, ("a", 2000), model=f"ft:gpt-4o-2024-08-06:zebra::x{n % 2}") for n in range(3)]
    original = run(lines, rules="openai")
    data = b"".join(sim.to_native(original.trace))
    copy = run_bytes(data, rules="openai")
    assert b"zebra" not in data
    assert [read > 0 for read in reads(copy)] == [False, False, True]
    assert copy.summary.cost == original.summary.cost


def test_a_logged_path_keeps_its_shape_on_a_fleet():
    original = run(
        [native(t, ("a", 2000), model="/data/zebra/Llama-3.1-70B-Instruct-FP8") for t in (0, 9)], rules="vllm"
    )
    data = b"".join(sim.to_native(original.trace))
    assert b"zebra" not in data
    assert run_bytes(data, rules="vllm").summary.ttft_s == original.summary.ttft_s


def test_those_who_make_the_key_at_once_agree_on_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(lambda _: kept_key.__wrapped__(), range(8)))
    path = tmp_path / "prefixsim/key"
    assert key == (path.read_text().strip(), None)
    assert (os.listdir(path.parent), stat.S_IMODE(path.stat().st_mode)) == (["key"], 0o600)
    path.write_text("\n")
    assert len(kept_key.__wrapped__().secret) == 64
    assert "is empty" in kept_key.__wrapped__().fault


def test_a_synthetic_trace_has_none_of_its_workloads_private_names(tmp_path):
    (tmp_path / "load.toml").write_text(
        'model = "/home/zebra/llama-3.1-8b"\n[prefixes."/home/zebra/manual.md"]\ntokens = 2000\n'
        '[routes."zebra@example.com"]\nprefixes = ["/home/zebra/manual.md"]\n'
        "input_tokens = 9\noutput_tokens = 9\nturns = 2\n"
    )
    data = b"".join(sim.synthesize(tmp_path / "load.toml"))
    assert b"zebra" not in data
    assert run_bytes(data, rules="vllm").summary.cache_read_input_tokens >= 1984
