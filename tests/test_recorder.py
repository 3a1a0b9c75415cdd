"""The recorder, around the real SDKs, against a server on loopback."""

import asyncio
import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from logs import FIRST, SECRET, usage
from support import MARK, SONNET, causes, reads, text, user

import sim
from sim.recorder.exchange import LineMaker

KEY = "sk-not-a-real-key"
PREFILL_S = 0.05
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": SONNET, "content": [], "usage": usage(0, 5000)}
CHAT_USAGE = {"prompt_tokens": 5003, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 0}}
RESPONSE = {
    "id": "r",
    "output": [],
    "usage": {"input_tokens": 5003, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 0}},
}
WHOLE = {
    "messages": MESSAGE | {"content": [{"type": "text", "text": SECRET}]},
    "completions": {"id": "c", "choices": [{"message": {"content": SECRET}}], "usage": CHAT_USAGE},
    "responses": RESPONSE,
}
STREAMS = {
    "messages": [
        {"type": "message_start", "message": MESSAGE | {"usage": usage(0, 5000, output=1)}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": SECRET}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ],
    "completions": [
        {"choices": []},
        {"choices": [{"delta": {"content": SECRET}}]},
        {"choices": [], "usage": CHAT_USAGE},
    ],
    "responses": [
        {"type": "response.created", "response": RESPONSE | {"usage": None}},
        {"type": "response.output_text.delta", "delta": SECRET},
        {"type": "response.completed", "response": RESPONSE},
    ],
}


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        endpoint = self.path.rpartition("/")[2]
        failing = body["model"] == "missing"
        self.send_response(404 if failing else 200)
        self.send_header("x-organisation", SECRET)
        if body.get("stream"):
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for index, event in enumerate(STREAMS[endpoint]):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                time.sleep(PREFILL_S * (index == 0))
        else:
            self.send_header("content-type", "application/json")
            self.send_header("content-encoding", "gzip")
            self.end_headers()
            answer = {"error": {"message": SECRET}} if failing else WHOLE.get(endpoint, {"input_tokens": 1})
            self.wfile.write(gzip.compress(json.dumps(answer).encode()))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def options():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield {"api_key": KEY, "base_url": f"http://127.0.0.1:{server.server_port}", "max_retries": 0}
    server.shutdown()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.jsonl"


def ask(client, **fields):
    return client.messages.create(**{"model": SONNET, "max_tokens": 9, "messages": FIRST} | fields)


def ask_chat(client, **fields):
    return client.chat.completions.create(
        model="gpt-4o", messages=[{"role": "user", "content": SECRET * 999}], **fields
    )


def ask_responses(client, **fields):
    return client.responses.create(model="gpt-4o", input=SECRET * 999, **fields)


def replayed(path):
    sim.flush_recordings()
    assert SECRET not in path.read_text()
    assert KEY not in path.read_text()
    return sim.run(path, sim.Scenario.load(set=["latency.prefill_tokens_per_s=inf"]))


def twice(client, call, stream):
    return [list(call(client, stream=True)) if stream else call(client) for _ in range(2)]


async def twice_async(client, call, stream):
    async with client:
        return [[e async for e in await call(client, stream=True)] if stream else await call(client) for _ in range(2)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("kind", "call", "read"),
    [
        (anthropic.Anthropic, ask, 5000),
        (anthropic.AsyncAnthropic, ask, 5000),
        (openai.OpenAI, ask_chat, 4992),
        (openai.AsyncOpenAI, ask_chat, 4992),
        (openai.OpenAI, ask_responses, 4992),
        (openai.AsyncOpenAI, ask_responses, 4992),
    ],
)
def test_calls_are_recorded_and_unchanged(options, path, kind, call, read, stream):
    def answers(client):
        return (
            asyncio.run(twice_async(client, call, stream)) if "Async" in kind.__name__ else twice(client, call, stream)
        )

    assert answers(sim.record(kind(**options), path, route="chat")) == answers(kind(**options))
    result = replayed(path)
    assert reads(result) == [0, read]
    assert (result.summary.prompt_tokens, result.summary.output_tokens) == (10_006, 200)
    assert result.requests()["route"].to_pylist() == ["chat"] * 2
    ttfts = result.trace.requests.recorded_ttft_us
    assert (ttfts >= PREFILL_S * 1e6).all() if stream else (ttfts == -1).all()


def test_the_stream_helper_a_copy_of_the_client_and_an_abandoned_stream(options, path):
    sessions = iter("abc")
    client = sim.record(sim.record(anthropic.Anthropic(**options), path), path, session=lambda: next(sessions))
    with client.messages.stream(model=SONNET, max_tokens=9, messages=FIRST) as stream:
        assert stream.get_final_text() == SECRET
    ask(client.with_options(timeout=9))
    client.messages.count_tokens(model=SONNET, messages=FIRST)
    with ask(client, stream=True) as stream:
        next(stream)
    assert replayed(path).requests()["session"].to_pylist() == ["a", "b", "c"]


def test_an_error_reaches_the_caller_and_is_not_billed(options, path):
    client = sim.record(anthropic.Anthropic(**options), path)
    with pytest.raises(anthropic.NotFoundError):
        ask(client, model="missing")
    ask(client)
    assert causes(replayed(path)) == ["rejected", "none"]


def test_a_stuck_writer_does_not_hold_the_call(options, path, monkeypatch):
    release, line = threading.Event(), LineMaker.line
    monkeypatch.setattr(LineMaker, "line", lambda *arguments: release.wait(30) and line(*arguments))
    assert ask(sim.record(anthropic.Anthropic(**options), path)).id == "m"
    assert not path.read_text()
    release.set()
    assert replayed(path).summary.requests == 1


def test_its_own_faults_are_warnings(options, path, caplog):
    assert ask(sim.record(anthropic.Anthropic(**options), path, session=lambda: 1 / 0)).id == "m"
    client = sim.record(anthropic.Anthropic(**options), path)
    path.unlink()
    path.mkdir()
    assert ask(client).id == "m"
    sim.flush_recordings()
    assert caplog.text.count("A call was not recorded") == 2


def test_set_up_errors_come_at_once(options, path):
    with pytest.raises(sim.InputError, match="cannot write"):
        sim.record(anthropic.Anthropic(**options), path / "no" / "folder")
    with pytest.raises(sim.InputError, match="expected a client"):
        sim.record(object(), path)


def converse(client, turns):
    for turn in turns:
        ask(client, messages=[*(user(text(f"{n} ", 80)) for n in range(turn)), user(text(f"{turn} ", 80, **MARK))])
    sim.flush_recordings()


def test_a_long_conversation_grows_no_faster_than_its_calls(options, path):
    converse(sim.record(anthropic.Anthropic(**options), path), range(60))
    lines = path.read_text().splitlines()
    assert len(lines[-1]) < 1.1 * len(lines[12])
    trace = replayed(path).trace
    assert [trace.markers_of(n) for n in range(60)] == [[(n + 1, False)] for n in range(60)]
    assert trace.tree.ancestor(trace.requests.tip[-1], 30) == trace.requests.tip[29]


@pytest.mark.parametrize("rotate", [lambda path: path.rename(path.with_suffix(".1")), lambda path: path.write_text("")])
def test_a_file_that_was_rotated_stands_alone(options, path, rotate):
    client = sim.record(anthropic.Anthropic(**options), path)
    converse(client, range(10, 13))
    rotate(path)
    converse(client, range(13, 16))
    assert replayed(path).summary.requests == 3
