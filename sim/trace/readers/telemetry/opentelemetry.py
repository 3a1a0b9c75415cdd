"""OpenTelemetry's traces and logs, as a collector's file exporter or an SDK's console exporter writes them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sim.errors import FieldError
from sim.trace.calls import Call
from sim.trace.io.records import Fields
from sim.trace.readers.base import Context, Reader
from sim.trace.readers.common.counters import Counters
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, without_account
from sim.trace.readers.common.labels import as_name, host_label, host_of, platform_of
from sim.trace.readers.common.nested import faults_at
from sim.trace.readers.telemetry import gen_ai
from sim.trace.readers.telemetry.claude_code_events import ClaudeCodeEvents, event_of
from sim.trace.readers.telemetry.signals import Signal, signals_in
from sim.trace.readers.telemetry.span_tree import SpanTree
from sim.units import MICROS

_Writer = tuple[str, str | None, str | None]  # an instrumentation, a service and a model


class _Reported(NamedTuple):
    call: Call
    counters: Counters
    writer: _Writer
    tier: str | None
    identity: tuple[str | None, ...]


class OpenTelemetryReader(Reader):
    name = "OpenTelemetry traces and logs"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._claude_code = ClaudeCodeEvents(self)
        self._tree = SpanTree(self.notes)
        self._reported: dict[int, _Reported] = {}  # by the identity of each Call
        self._leave_out_cache: set[_Writer] = set()

    @staticmethod
    def recognises(record: Fields) -> bool:
        keys = record.keys()
        is_printed = {"attributes", "context", "start_time"} <= keys or {"attributes", "severity_number"} <= keys
        return is_printed or bool(keys & {"resourceSpans", "resourceLogs", "resourceMetrics"})

    def read(self, record: bytes, line: int) -> Iterable[Call]:
        for signal in signals_in(self.source.name, record, line):
            with faults_at(self.source.name, signal.line, signal.path):
                if event := event_of(signal):
                    self._claude_code.add(event, signal)
                else:
                    self._add(signal)
        return ()

    def finish(self) -> Iterator[Call]:
        for call, counters, writer, tier, _ in self._reported.values():
            with faults_at(self.source.name, call.line):
                has_cache = writer not in self._leave_out_cache
                call.usage = counters.usage("attributes", writer[2], input_has_cache=has_cache, service_tier=tier)
            call.failed = call.failed and not call.usage.prompt_tokens
        for call in self._tree.calls():
            reported = self._reported[id(call)]
            call.id = self.numbered_id(*reported.identity, call.usage.output_tokens) if reported.identity[0] else 0
            if reported.writer in self._leave_out_cache:
                self.notes.assume(
                    "Some spans count more cached tokens than input tokens, so their instrumentation is taken to "
                    "leave the cache out of its input everywhere."
                )
            yield call
        yield from self._claude_code.calls()

    def _add(self, signal: Signal) -> None:
        kind = gen_ai.kind_of(signal)
        if kind == "other endpoint":
            self.notes.count(OTHER_ENDPOINTS, "call")
        call = self._call(signal) if kind in ("call", "sum") else None
        inside = signal.parent if signal.is_span else signal.span
        span = signal.span if signal.is_span and signal.span else (signal.line, signal.path)
        if call or signal.is_span:
            self._tree.add((signal.trace, span), inside and (signal.trace, inside), call, signal.name, kind == "sum")

    def _call(self, signal: Signal) -> Call:
        """Its usage has to wait until the whole file has shown what its input counts."""
        attributes = signal.attributes
        if signal.start is None:
            raise FieldError("start time", "is missing")
        model, host = gen_ai.name_of("model", attributes), gen_ai.name_of("host", attributes)
        provider = platform_of(host and host_of(host)) or gen_ai.name_of("provider", attributes)
        service = as_name(signal.resource.get("service.name"))
        call = Call(
            time=self.precise_time(signal.start, "start time"),
            line=signal.line,
            model=self.on_platform(provider, model and without_account(model)),
            served_model=gen_ai.name_of("served_model", attributes),
            response_id=gen_ai.name_of("response_id", attributes),
            session=gen_ai.name_of("session", attributes),
            route=gen_ai.name_of("route", attributes),
            upstream=host and host_label(host),
            client_version=as_name(signal.resource.get("service.version")),
            ttft_s=gen_ai.first_token_s(attributes),
            failed=signal.failed or bool(attributes.get("error.type")),
        )
        if signal.end not in (None, 0, "0"):
            call.answered_s = max(self.precise_time(signal.end or 0, "end time").micros - call.time.micros, 0) / MICROS
        counters, writer = gen_ai.counters_of(attributes), (signal.library, service, model or call.served_model)
        if counters.cached > (counters.input or 0):
            self._leave_out_cache.add(writer)
        identity = (signal.trace, call.response_id or signal.span or str(signal.start))
        self._reported[id(call)] = _Reported(call, counters, writer, gen_ai.name_of("tier", attributes), identity)
        return call
