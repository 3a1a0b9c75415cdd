"""One module per log format. A new format is one file and one line here."""

from sim.trace.readers.agent_trace import AgentTraceReader
from sim.trace.readers.bailian import BailianReader
from sim.trace.readers.base import Reader
from sim.trace.readers.bedrock import BedrockReader
from sim.trace.readers.claude_code import ClaudeCodeReader
from sim.trace.readers.claude_trace import ClaudeTraceReader
from sim.trace.readers.codex import CodexReader
from sim.trace.readers.gemini_cli import GeminiCliReader
from sim.trace.readers.har import HarReader
from sim.trace.readers.helicone import HeliconeReader
from sim.trace.readers.litellm import LiteLLMReader
from sim.trace.readers.lmcache import LMCacheReader
from sim.trace.readers.mooncake import MooncakeReader
from sim.trace.readers.native import NativeReader
from sim.trace.readers.opencode import OpenCodeReader
from sim.trace.readers.openhands import OpenHandsReader
from sim.trace.readers.pi import PiReader
from sim.trace.readers.request_log import RequestLogReader
from sim.trace.readers.tables import TABLE_READERS
from sim.trace.readers.telemetry import TELEMETRY_READERS

# The first to recognise a file reads it.
READERS: tuple[type[Reader], ...] = (
    NativeReader,
    BailianReader,
    MooncakeReader,
    AgentTraceReader,
    *TELEMETRY_READERS,
    GeminiCliReader,
    PiReader,
    OpenCodeReader,
    ClaudeCodeReader,
    CodexReader,
    OpenHandsReader,
    LiteLLMReader,
    BedrockReader,
    HeliconeReader,
    HarReader,
    ClaudeTraceReader,
    RequestLogReader,
    LMCacheReader,
    *TABLE_READERS,
)
