"""Makes the benchmarks' inputs."""

import heapq
import inspect
import json
import random
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from harness import DATA

MOONCAKE = DATA / "mooncake" / "conversation_trace.jsonl"
TURNS = 10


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


def agent_bodies(path: Path, megabytes: int, has_clock: bool = False) -> Path:
    """A request log of coding-agent conversations: 16 tools, 10 to 60 calls, source code as tool results."""
    with path.open("w", encoding="utf-8") as file:
        for line in _agent_calls(random.Random(0)):
            if has_clock:
                [system] = line["request"]["system"]
                line["request"]["system"] = [system | {"text": f"Time: {_iso(line['timestamp'])}\n{system['text']}"}]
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


def usage_table(path: Path, rows: int) -> Path:
    """A month of ten-turn sessions as a CSV of counters, in order of time, on two models and four system prompts."""
    with path.open("w") as file:
        print("time,model,session,input_tokens,cache_read_input_tokens,cache_creation_input_tokens", file=file, end="")
        print(",output_tokens", file=file)
        for call in _counted_calls(rows):
            print(
                _iso(call.time), call.model, call.session, 4, call.read, call.written, call.output, sep=",", file=file
            )
    return path


def one_conversation(path: Path, calls: int) -> Path:
    """A CSV of counters in which each call adds 20 tokens to the last."""
    with path.open("w") as file:
        print("time,session,input_tokens,cache_read_input_tokens,cache_creation_input_tokens", file=file)
        print("0,a,4,0,5000", file=file)
        for call in range(1, calls):
            print(10 * call, "a", 4, 4980 + 20 * call, 20, sep=",", file=file)
    return path


def transcripts(folder: Path, calls: int) -> list[Path]:
    """The same traffic as Claude Code writes it, with no text: a user line and two lines of reply for each call."""
    folder.mkdir()
    lines: dict[str, list[str]] = {}
    for number, call in enumerate(_counted_calls(calls)):
        usage = {"input_tokens": 4, "cache_read_input_tokens": call.read, "output_tokens": call.output}
        usage |= {"cache_creation_input_tokens": call.written, "service_tier": "standard"}
        message = {"id": f"msg_{number}", "model": call.model, "usage": usage, "stop_reason": "end_turn"}
        session = {"sessionId": call.session, "isSidechain": False}
        asked = session | {"type": "user", "timestamp": _iso(call.time), "uuid": f"{number}u"}
        answered = session | {"type": "assistant", "timestamp": _iso(call.time + 2), "requestId": f"req_{number}"}
        replies = [answered | {"uuid": f"{number}{part}", "message": message} for part in "ab"]
        lines.setdefault(call.session, []).extend(json.dumps(line) + "\n" for line in (asked, *replies))
        if len(lines[call.session]) == 3 * TURNS:
            (folder / f"{call.session}.jsonl").write_text("".join(lines.pop(call.session)))
    return sorted(folder.iterdir())


class _Counted(NamedTuple):
    time: float
    model: str
    session: str
    read: int
    written: int
    output: int


def _counted_calls(count: int) -> Iterator[_Counted]:
    """One pause in twelve outlasts the TTL, and one call in a hundred misses for no reason that its counters show."""
    draw, sessions = random.Random(0), count // TURNS
    under_way: list[_Counted] = []
    for number in range(sessions):
        time = 1.79e9 + number * 30 * 86_400 / sessions
        while under_way and under_way[0].time < time:
            yield heapq.heappop(under_way)
        model = draw.choice(["claude-sonnet-4-6", "claude-haiku-4-5"])
        session = str(uuid.UUID(int=draw.getrandbits(128)))
        read = size = head = draw.choice([4500, 6200, 9000, 14_000])
        for _ in range(TURNS):
            size += draw.randint(100, 3000)
            heapq.heappush(under_way, _Counted(time, model, session, read, size - read, draw.randint(20, 900)))
            pause = draw.expovariate(1 / 120) + 3
            time, read = time + pause, head if pause >= 300 or draw.random() < 0.01 else size
    yield from sorted(under_way)


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
