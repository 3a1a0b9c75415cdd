"""One HTTP exchange as it was seen, and the trace line that it becomes."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from sim.prompt.blocks import PackedPrompt, Refusal
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.rules import Catalog
from sim.trace.native.format import Line
from sim.trace.native.writer import KeyedHash, native_usage
from sim.trace.usage import billed, server_sent_events, streamed_usage

Label = str | Callable[[], str | None] | None

MODEL_CALL = re.compile(
    r"/(messages|chat/completions|responses|models?/(?P<model>.+?)(/invoke[\w-]*|:\w*[rR]awPredict))$"
)
# A stream's opening events can come before the prefill.
_FIRST_TOKEN = re.compile(rb'content_block_|output_item\.added|\.delta"|"delta"')


class Labels(NamedTuple):
    session: Label
    route: Label
    scope: Label

    def now(self) -> list[str | None]:
        values = (label() if callable(label) else label for label in self)
        return [None if value is None else str(value) for value in values]


@dataclass
class Exchange:
    path: str
    body: bytes
    labels: list[str | None]
    sent: float = field(default_factory=time.time)
    began: float = field(default_factory=time.perf_counter)
    status: int = 0
    chunks: list[tuple[float, bytes]] = field(default_factory=list)  # seconds since it began, and bytes as sent
    decode: Callable[[bytes], bytes] = bytes  # undoes the response's compression

    def receive(self, chunk: bytes) -> None:
        self.chunks.append((time.perf_counter() - self.began, chunk))


class LineMaker:
    def __init__(self, key: str) -> None:
        self.hash = KeyedHash(key)
        self._catalog = Catalog()
        self._bodies = BodyEncoder()

    def line(self, exchange: Exchange) -> tuple[Line, PackedPrompt | None]:
        """The line without its prompt, and the prompt if the body holds all of it."""
        body = msgspec.json.decode(exchange.body, type=Body, strict=False)
        received = exchange.decode(b"".join(chunk for _, chunk in exchange.chunks))
        streamed = not received.lstrip().startswith(b"{")
        usage = billed(streamed_usage(_events(received, streamed), "usage"), body)
        in_path = MODEL_CALL.search(exchange.path)
        session, route, scope = exchange.labels
        if body.prompt_cache_key:
            scope = f"{scope or ''}/{self.hash.of_text(body.prompt_cache_key)}"
        first_s = round(_first_token_s(exchange), 6) if exchange.chunks else None
        line = Line(
            time=round(exchange.sent, 6),
            model=body.model or (unquote(in_path["model"]) if in_path and in_path["model"] else None),
            session=session,
            route=route,
            scope=scope,
            output_tokens=usage.output_tokens,
            ttft_s=first_s if streamed and exchange.status < 400 else None,
            answered_s=None if streamed else first_s,
            usage=native_usage(usage),
            sizes="estimated",
            explicit=True,
        )
        if exchange.status >= 400:
            prompt: PackedPrompt | None = PackedPrompt(blocks=b"", markers=[], refusal=Refusal.LOGGED_ERROR)
        else:
            prompt = self._bodies.encode(body, self._catalog.model(line.model))
        line.refused = prompt.refusal.name.lower() if prompt and prompt.refusal else None
        return line, prompt


def _events(received: bytes, streamed: bool) -> list[Any]:
    if streamed:
        return server_sent_events(received.decode(errors="replace"))
    try:
        return [msgspec.json.decode(received)]
    except msgspec.DecodeError:  # the connection broke
        return []


def _first_token_s(exchange: Exchange) -> float:
    """When the first token came, or the first byte if the stream is compressed or has none."""
    tail = b""
    for seconds, chunk in exchange.chunks:
        if _FIRST_TOKEN.search(tail + chunk):
            return seconds
        tail = (tail + chunk)[-32:]
    return exchange.chunks[0][0]
