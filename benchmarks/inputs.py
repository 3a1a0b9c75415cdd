"""Makes the benchmarks' inputs."""

import inspect
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import DATA

MOONCAKE = DATA / "mooncake" / "conversation_trace.jsonl"


def repeated_mooncake(path: Path, times: int) -> Path:
    """The Mooncake trace, one copy after another, each with ids of its own."""
    requests = [json.loads(line) for line in MOONCAKE.read_text().splitlines()]
    ids = 1 + max(max(request["hash_ids"]) for request in requests)
    with path.open("w") as file:
        for copy in range(times):
            for request in requests:
                fresh = [id + copy * ids for id in request["hash_ids"]]
                moved = {"timestamp": request["timestamp"] + copy * 3_600_000, "hash_ids": fresh}
                print(json.dumps(request | moved), file=file)
    return path


def agent_bodies(path: Path, megabytes: int) -> Path:
    """A request log of coding-agent conversations: 16 tools, 10 to 60 calls, source code as tool results."""
    with path.open("w", encoding="utf-8") as file:
        for line in _agent_calls(random.Random(0)):
            print(json.dumps(line, ensure_ascii=False), file=file)
            if file.tell() >= megabytes * 1e6:
                return path
    raise AssertionError


def _agent_calls(draw: random.Random) -> Iterator[dict[str, Any]]:
    corpus = "".join(inspect.getsource(module) for module in (inspect, random, json.decoder))
    marker = {"cache_control": {"type": "ephemeral"}}

    def text(size: float) -> str:
        start = draw.randrange(len(corpus) - 20_000)
        return f"{draw.random()} \N{RIGHTWARDS ARROW} {corpus[start : start + min(int(size), 20_000)]}"

    def schema() -> dict[str, Any]:
        return {"type": "object", "properties": {name: {"type": "string", "description": text(80)} for name in "abcd"}}

    tools = [{"name": f"tool{n}", "description": text(1200), "input_schema": schema()} for n in range(16)]
    system = [{"type": "text", "text": text(12_000), **marker}]
    for session in range(10**9):
        time = 1.79e9 + session * 90
        history: list[dict[str, Any]] = []
        block: dict[str, Any] = {"type": "text", "text": text(400)}
        for call in range(draw.randint(10, 60)):
            messages = [*history, {"role": "user", "content": [block | marker]}]
            body = {"model": "claude-sonnet-4-6", "max_tokens": 8192, "tools": tools, "system": system}
            yield {"timestamp": time, "session": f"s{session}", "request": body | {"messages": messages}}
            id = f"toolu_{session}_{call}"
            use = {"type": "tool_use", "id": id, "name": "tool1", "input": {"a": text(60)}}
            reply = {"role": "assistant", "content": [{"type": "text", "text": text(200)}, use]}
            history += [{"role": "user", "content": [block]}, reply]
            block = {"type": "tool_result", "tool_use_id": id, "content": text(draw.lognormvariate(7, 1.2))}
            time += draw.uniform(3, 40)
