"""Bedrock's model invocation logs, bare or as CloudWatch exports them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field, structs

from sim.errors import FieldError, field_error
from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, Label, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader, call_id
from sim.trace.readers.common.exchanges import OTHER_ENDPOINTS, is_chat_model, session_in, without_account
from sim.trace.readers.common.labels import stand_in
from sim.trace.readers.common.nested import as_body, has_turns
from sim.trace.readers.common.responses import BEDROCK_METRICS, events_in, take_response
from sim.trace.usage import LoggedUsage, Usage
from sim.units import Name, Tokens

_ACCOUNT = re.compile(r"\d{12}")  # generated roles have it in their names


class _Input(Struct, rename="camel"):
    input_body_json: Body | str | None = None
    input_token_count: Tokens | None = None
    cache_read_input_token_count: Tokens | None = None
    cache_write_input_token_count: Tokens | None = None


class _Output(Struct, rename="camel"):
    output_body_json: Any = None
    output_token_count: Tokens | None = None


class _Identity(Struct):
    arn: Name = ""


class _Invocation(Struct, rename="camel"):
    timestamp: float | str
    model_id: Name
    request_id: Name | None = None
    input: _Input = field(default_factory=_Input)
    output: _Output = field(default_factory=_Output)
    account_id: Name | int = ""
    region: Name = ""
    inference_region: Name | None = None
    identity: _Identity = field(default_factory=_Identity)
    request_metadata: dict[str, Any] | None = None


class _Export(Struct):
    """Logs Insights gives `@message`; `aws logs` gives `events`, each with a `message`."""

    insights: Raw = field(default=Raw(), name="@message")
    message: Raw = Raw()
    events: list[Raw] | None = None


class BedrockReader(Reader):
    name = "Bedrock invocation logs"

    @staticmethod
    def recognises(record: Fields) -> bool:
        holders = ("schemaType", "@message", "message", "events")
        return any(b"ModelInvocationLog" in bytes(record.get(key, b"")) for key in holders)

    def read(self, record: bytes, line: int) -> Iterator[Call]:
        for invocation in _unwrapped(record):
            yield from self._call(invocation, line)

    def _call(self, logged: _Invocation, line: int) -> Iterator[Call]:
        if not is_chat_model(logged.model_id):
            self.notes.count(OTHER_ENDPOINTS, "call")
            return
        body = as_body(logged.input.input_body_json, "input.inputBodyJson")
        events = events_in(logged.output.output_body_json)
        metadata = {key.lower().replace("_", ""): str(value) for key, value in (logged.request_metadata or {}).items()}
        region = logged.inference_region or logged.region
        call = Call(
            time=self.time(logged.timestamp, "timestamp"),
            line=line,
            body=LoggedBody(body if has_turns(body) else None, "input.inputBodyJson"),
            model=self.on_platform("bedrock", without_account(logged.model_id)),
            session=metadata.get("sessionid") or metadata.get("session") or session_in(body),
            route=_caller(logged.identity.arn),
            scope=f"{stand_in('account', str(logged.account_id))}/{region}",
            upstream=region,
            ttft_s=_first_byte_s(events),
        )
        take_response(call, events, "output.outputBodyJson.usage")
        call.usage = _with_logged_counts(call.usage, logged)
        call.failed = not call.usage.prompt_tokens  # an error, or a guardrail
        if logged.request_id:
            call.id = call_id(logged.request_id, call.time.micros)
        yield call


def _caller(arn: str) -> Label:
    """A role by its name, without that of its session, which is often a person's. Any other identity is a person."""
    kind, _, names = arn.rpartition(":")[2].partition("/")
    if kind in ("role", "assumed-role"):
        role = names.partition("/")[0] if kind == "assumed-role" else names
        return _ACCOUNT.sub(lambda found: stand_in("account", found[0]), f"{kind}/{role}")
    return stand_in("user", arn) if arn else None


def _unwrapped(record: bytes | Raw) -> list[_Invocation]:
    export = msgspec.json.decode(record, type=_Export)
    if export.events is not None:
        return [invocation for event in export.events for invocation in _unwrapped(event)]
    if not (inner := export.insights or export.message):
        return [msgspec.json.decode(record, type=_Invocation, strict=False)]
    try:
        text = msgspec.json.decode(inner, type=str) if bytes(inner).startswith(b'"') else inner
        return [msgspec.json.decode(text, type=_Invocation, strict=False)]
    except msgspec.ValidationError as error:
        raise field_error(error, "@message") from None
    except (msgspec.DecodeError, RecursionError):
        if b"Permissions are correctly set" in bytes(inner):  # Bedrock's own test of the log group
            return []
        raise FieldError("@message", "expected an invocation record as JSON") from None


def _with_logged_counts(usage: Usage, logged: _Invocation) -> Usage:
    """The response's own counters stand if they are whole, since they alone split the writes by TTL."""
    counts = logged.input
    if usage.read is None and counts.input_token_count is not None:
        whole = LoggedUsage(
            input_tokens=counts.input_token_count,
            cache_read_input_tokens=counts.cache_read_input_token_count,
            cache_creation_input_tokens=counts.cache_write_input_token_count,
        ).normalised("input")
        usage = structs.replace(usage, prompt_tokens=whole.prompt_tokens, read=whole.read, written=whole.written)
    output_tokens = logged.output.output_token_count
    return usage if output_tokens is None else structs.replace(usage, output_tokens=output_tokens)


def _first_byte_s(events: list[dict[str, Any]]) -> float | None:
    metrics = events[-1].get(BEDROCK_METRICS) if len(events) > 1 else None
    latency_ms = metrics.get("firstByteLatency") if isinstance(metrics, dict) else None
    return latency_ms / 1000 if isinstance(latency_ms, int | float) and 0 <= latency_ms < 1e9 else None
