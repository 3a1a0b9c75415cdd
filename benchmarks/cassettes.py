"""Scores the rules on a coding agent's recorded API calls, over the whole history of a clone of charmbracelet/crush.

usage: python benchmarks/cassettes.py CLONE     (needs PyYAML)
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from accuracy import HEADER, Score, row, score_blind

from sim.trace.response_usage import server_sent_events

FOLDER = "internal/agent/testdata/TestCoderAgent"


def cassettes(clone: str, name: str) -> Iterator[Any]:
    """Every version of every file."""

    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, check=False).stdout

    changes = git("log", "--all", "--raw", "--no-abbrev", "--format=", "--", f"{FOLDER}/{name}").decode().splitlines()
    for blob in sorted({change.split()[3] for change in changes if change.startswith(":")}):
        yield yaml.load(git("cat-file", "-p", blob), yaml.CSafeLoader) or {}


def calls(clone: str, name: str) -> list[dict[str, Any]]:
    """As lines of a request log, each once."""
    found = {}
    for cassette in cassettes(clone, name):
        for exchange in cassette.get("interactions", []):
            events = [
                event for event in server_sent_events(exchange["response"].get("body") or "") if event.get("usage")
            ]
            if events:
                response = {key: events[-1][key] for key in ("model", "usage")}
                request = json.loads(exchange["request"]["body"])
                found[events[-1]["id"]] = {"timestamp": events[-1]["created"], "request": request, "response": response}
    return list(found.values())


def score(clone: str, name: str) -> Score:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.jsonl")
        path.write_text("".join(json.dumps(call) + "\n" for call in calls(clone, name)))
        return score_blind(path)


if __name__ == "__main__":
    print(HEADER, row("OpenAI, a coding agent", score(sys.argv[1], "openai-gpt-5")), sep="\n")
