"""The public data's known totals, and the accuracy that docs/accuracy.md reports."""

import accuracy
import pytest
from support import DATA, needs_data

import sim
from sim.trace.load import read_trace

pytestmark = needs_data


def test_recorded_anthropic_calls_with_their_counters_hidden():
    found = accuracy.score_recordings()["anthropic, ordinary"]
    assert found["cost"] == pytest.approx(found["real cost"], rel=0.02)
    assert found["misplaced"] < 0.02 * found["prompt"]


def test_claude_code_usage():
    summary = sim.run(DATA / "logs/claude-code-usage").summary
    real = summary.recorded
    totals = (real.requests, real.cache_read_input_tokens, real.cache_creation_input_tokens, real.input_tokens)
    assert totals == (9403, 831_751_353, 38_588_297, 319_449)
    assert summary.cost == pytest.approx(real.cost)
    assert real.simulated.cost == pytest.approx(real.cost, rel=0.05)


def test_whole_claude_code_transcripts():
    real = sim.run(DATA / "logs/claude-code").summary.recorded
    assert (real.requests, real.cache_read_input_tokens, real.cache_creation_input_tokens) == (
        360,
        16_477_433,
        1_738_600,
    )


def test_a_proxy_capture():
    summary = sim.run(DATA / "logs/claude-trace").summary
    assert sum(group.in_right_class for group in summary.recorded.score.values()) == summary.requests == 64


def test_agent_traces():
    summary = sim.run(DATA / "agent-traces").summary
    assert (summary.requests, summary.prompt_tokens) == (5653, 850_581_090)


@pytest.mark.parametrize(
    ("path", "calls", "prompt", "read"),
    [
        ("pi", 439, 47_526_750, 43_229_469),
        ("gemini-cli", 2, 23_924, 11_502),
        ("openhands", 6, 35_428, 0),
        ("har", 1, 2431, 0),
        ("langfuse", 4, 34, 0),
        ("otel", 3, 4551, 3026),
    ],
)
def test_the_totals_of_other_tools_logs(path, calls, prompt, read):
    requests = read_trace(DATA / "logs" / path).requests
    assert (len(requests), requests.prompt_tokens.sum(), requests.recorded_read.clip(0).sum()) == (calls, prompt, read)
