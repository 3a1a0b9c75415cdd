"""Readers of what tracing records. It has counters and times, and prompts only in a form that was never sent."""

from sim.trace.readers.base import Reader
from sim.trace.readers.telemetry.claude_code_bodies import ClaudeCodeBodiesReader
from sim.trace.readers.telemetry.langfuse import LangfuseReader
from sim.trace.readers.telemetry.opentelemetry import OpenTelemetryReader

TELEMETRY_READERS: tuple[type[Reader], ...] = (OpenTelemetryReader, ClaudeCodeBodiesReader, LangfuseReader)
