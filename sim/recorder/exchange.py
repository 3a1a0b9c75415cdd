"""One HTTP exchange as it was seen, and the trace line that it becomes."""

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import structs

from sim.prompt.blocks import PackedPrompt, Refusal, as_served
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.rules import Catalog
from sim.trace.calls import Call
from sim.trace.clues import miss_reason_in, note_clues
from sim.trace.io.times import Time
from sim.trace.native.format import Line
from sim.trace.native.labels import LineLabels
from sim.trace.native.writer import native_usage
from sim.trace.response_usage import server_sent_events, streamed_usage
from sim.trace.usage import billed

Label = str | Callable[[], str | None] | None

MODEL_CALL = re.compile(
    r"/(messages|chat/completions|responses|models?/(?P<model>.+?)(/invoke[\w-]*|:\w*[rR]awPredict))$"
)
# A stream's opening events can come before the prefill.
_FIRST_TOKEN = re.compile(rb'content_block_|output_item\.added|\.delta"|"delta"')
_EVENT = re.compile(rb"^data:(.*)", re.MULTILINE)
_OPENING_EVENTS = 3  # Azure's first has no model
_LONGEST_NAME = 200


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
        self._labels = LineLabels(key, keep_names=True)
        self.hash = self._labels.hash
        self._catalog = Catalog()
        self._bodies = BodyEncoder()

    def line(self, exchange: Exchange) -> tuple[Line, PackedPrompt | None]:
        """The line without its prompt, and the prompt if the body holds all of it."""
        body = msgspec.json.decode(exchange.body, type=Body, strict=False)
        received = exchange.decode(b"".join(chunk for _, chunk in exchange.chunks))
        streamed = not received.lstrip().startswith(b"{")
        events = _events(received, streamed)
        usage = billed(streamed_usage(events, "usage"), body)
        call = self._described(exchange, body, [*_opening_events(received), *events] if streamed else events)
        labels = self._labels
        session, route, scope = map(labels.name, exchange.labels)
        first_s = round(_first_token_s(exchange), 6) if exchange.chunks else None
        line = Line(
            time=round(exchange.sent, 6),
            model=call.model and labels.model(call.model),
            session=session,
            route=route,
            scope=scope,
            output_tokens=usage.output_tokens,
            max_tokens=call.max_tokens,
            ttft_s=first_s if streamed and exchange.status < 400 else None,
            answered_s=None if streamed else first_s,
            usage=native_usage(
                structs.replace(usage, speed=labels.kept(usage.speed), region=labels.kept(usage.region))
            ),
            cost=usage.cost,
            extras=labels.extras(usage.extras) if usage.extras else None,
            sizes="estimated",
            explicit=True,
        )
        labels.add_clues(
            line,
            cache_key=call.cache_key,
            upstream=call.upstream,
            client_version=call.client_version,
            miss_reason=call.miss_reason,
            attribution=call.attribution,
        )
        if exchange.status >= 400:
            prompt: PackedPrompt | None = PackedPrompt(blocks=b"", markers=[], refusal=Refusal.LOGGED_ERROR)
        else:
            prompt = self._bodies.encode(body, self._catalog.model(call.model))
            if prompt and prompt.refusal:  # it was served all the same
                rules = self._catalog.model(call.model).rules
                prompt.markers, prompt.refusal = as_served(prompt.markers, rules), Refusal.NONE
        line.refused = prompt.refusal.name.lower() if prompt and prompt.refusal else None
        return line, prompt

    def _described(self, exchange: Exchange, body: Body, events: list[Any]) -> Call:
        """The model and the clues, as a reader would find them in a log of this call."""
        in_path = MODEL_CALL.search(exchange.path)
        asked = body.model or (unquote(in_path["model"]) if in_path and in_path["model"] else None)
        call = Call(time=Time(0, False), line=0, model=asked)
        note_clues(call, body)
        for event in filter(_is_object, events):
            for response in filter(_is_object, (event, event.get("message"), event.get("response"))):
                call.served_model = _name(response.get("model")) or call.served_model
                call.upstream = _name(response.get("provider")) or call.upstream
                call.miss_reason = miss_reason_in(response) or call.miss_reason
        if call.served_model:
            call.model = self._catalog.billed_name(asked, call.served_model)
        call.model = body.model_with_option(call.model, self._catalog)
        return call


def _is_object(value: object) -> bool:
    return isinstance(value, dict)


def _name(value: object) -> str | None:
    return value if isinstance(value, str) and len(value) <= _LONGEST_NAME else None


def _opening_events(stream: bytes) -> list[Any]:
    """They name the model and the provider, even in a stream that has no usage."""
    events = []
    for data in islice(_EVENT.finditer(stream), _OPENING_EVENTS):
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            events.append(msgspec.json.decode(data[1]))
    return events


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
