"""Reads logs without replaying them, and shows what the trace holds."""

import json
import tempfile
from pathlib import Path

from support import jsonl

from sim.trace.load import read_trace
from sim.trace.trace import LABELS


def read_files(files, only="", scenario=None):
    """Each is text, a list of lines, or one document to be pretty-printed."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content, indent=2) if isinstance(content, dict) else content
            path.write_text(text if isinstance(text, str) else jsonl(text))
        return read_trace(Path(folder, only), scenario)


def read(content, scenario=None):
    return read_files({"log": content}, "log", scenario)


def column(trace, name):
    values = getattr(trace.requests, name).tolist()
    if name == "model":
        return [trace.models[index].name for index in values]
    return list(map(trace.name, values)) if name in LABELS else values


def tokens(trace):
    """(prompt, read, written, output) of each request."""
    names = ("recorded_prompt", "recorded_read", "recorded_written", "output_tokens")
    return list(zip(*(column(trace, name) for name in names), strict=True))


def failures(trace):
    return list(map(bool, column(trace, "refusal")))


def said(trace):
    return " ".join(trace.assumptions)
