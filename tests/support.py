"""Short ways to write traffic and replay it."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import sim
from sim.trace.trace import LABELS

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
SONNET = "claude-sonnet-4-6"
MARK = {"cache_control": {"type": "ephemeral"}}
MARK_1H = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data in ../shared")


def native(time, *blocks, **fields):
    """A block is `(id, tokens)` or `(id, tokens, ttl)`."""
    blocks = [dict(zip(("id", "tokens", "cache"), block, strict=False)) for block in blocks]
    return {"time": time, "model": SONNET, "output_tokens": 0, "blocks": blocks} | fields


def logged(time, usage=None, **body):
    line = {"timestamp": 1_790_000_000 + time, "request": {"model": SONNET, "max_tokens": 100} | body}
    return line | ({"response": {"usage": usage}} if usage else {})


def text(word, characters=6960, **fields):
    """By default, one letter repeated to an estimated 2,000 tokens."""
    return {"type": "text", "text": (word * characters)[:characters]} | fields


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def jsonl(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


@contextmanager
def trace_file(data):
    """Of records, text or bytes."""
    data = jsonl(data) if isinstance(data, list) else data
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        yield path


def run_bytes(data, *settings, **options):
    with trace_file(data) as path:
        return sim.run(path, sim.Scenario.load(set=settings, **options))


def run(lines, *settings, **options):
    return run_bytes(jsonl(lines), *settings, **options)


def applied(lines, *settings):
    """The lines that `sim apply` writes."""
    with trace_file(lines) as path:
        sim.apply(path, out := path.with_name("applied.jsonl"), sim.Scenario.load(set=settings))
        return [json.loads(line) for line in out.read_bytes().splitlines()]


def counters(result):
    """(read, written, plain) for each request."""
    ledger = result.ledger
    return list(zip(ledger.read.tolist(), ledger.written.tolist(), ledger.plain.tolist(), strict=True))


def reads(result):
    return result.ledger.read.tolist()


def causes(result):
    return result.requests()["cause"].to_pylist()


def contents(trace):
    """All that a trace says of its requests, as values that can be compared."""
    columns = {name: column.tolist() for name, column in trace.requests.columns().items()}
    tips, _ = columns.pop("tip"), columns.pop("first_marker")
    for label in LABELS:
        columns[label] = list(map(trace.name, columns[label]))
    blocks = [trace.tree.blocks(tip).tolist() for tip in tips]
    changes = {name: column.tolist() for name, column in trace.changes.columns().items()}
    return columns, blocks, list(map(trace.markers_of, range(len(trace)))), changes, len(trace.tree)


def assumed(result):
    return " ".join(result.summary.assumptions)


def command(*arguments, **options):
    argv = [sys.executable, "-m", "sim", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, check=False, **options)
