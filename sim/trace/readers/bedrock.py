"""Bedrock's model invocation logs, bare or as CloudWatch exports them."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field, structs

from sim.errors import FieldError, field_error
from sim.prompt.bodies.body import Body
from sim.trace.calls import Call, LoggedBody
from sim.trace.io.records import Fields
from sim.trace.readers.base import Reader
from sim.trace.usage import LoggedUsage, Usage, streamed_usage
from sim.units import Name, Tokens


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
        body = logged.input.input_body_json
        body = body if isinstance(body, Body) else None
        if "embed" in logged.model_id or "rerank" in logged.model_id:
            self.notes.count("Left out {} of other endpoints, such as embeddings.", "call")
            return
        output = logged.output.output_body_json
        events = [event for event in (output if isinstance(output, list) else [output]) if isinstance(event, dict)]
        metadata = {key.lower().replace("_", ""): str(value) for key, value in (logged.request_metadata or {}).items()}
        call = Call(
            time=self.time(logged.timestamp, "timestamp"),
            line=line,
            model=logged.model_id,
            session=metadata.get("sessionid") or metadata.get("session"),
            route="/".join(logged.identity.arn.rpartition(":")[2].split("/")[:2]),  # without a role's session name
            scope=f"{logged.account_id}/{logged.inference_region or logged.region}",
            usage=_usage(logged, events),
            ttft_s=_first_byte_s(events),
        )
        call.failed = not call.usage.prompt_tokens  # an error, or a guardrail
        call.body = LoggedBody(body if body and body.messages is not None else None, "input.inputBodyJson")
        yield call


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


def _usage(logged: _Invocation, events: list[dict[str, Any]]) -> Usage:
    """The response's own counters if they are whole, since they alone split the writes by TTL."""
    usage, counts = streamed_usage(events, "output.outputBodyJson.usage"), logged.input
    if usage.read is None and counts.input_token_count is not None:
        usage = LoggedUsage(
            input_tokens=counts.input_token_count,
            cache_read_input_tokens=counts.cache_read_input_token_count,
            cache_creation_input_tokens=counts.cache_write_input_token_count,
            output_tokens=usage.output_tokens,
        ).normalised("input")
    output_tokens = logged.output.output_token_count
    return usage if output_tokens is None else structs.replace(usage, output_tokens=output_tokens)


def _first_byte_s(events: list[dict[str, Any]]) -> float | None:
    metrics = events[-1].get("amazon-bedrock-invocationMetrics") if len(events) > 1 else None
    latency_ms = metrics.get("firstByteLatency") if isinstance(metrics, dict) else None
    return latency_ms / 1000 if isinstance(latency_ms, int | float) and 0 <= latency_ms < 1e9 else None
