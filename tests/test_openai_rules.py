"""OpenAI's layout, steps, lifetimes and lookup."""

import naive_cache
import pytest
from hypothesis import given
from strategies import breakpoint_calls
from support import causes, counters, logged, reads, run, run_bytes

from sim.studies.convert import to_native

SOL = "gpt-6.1-sol"


def words(letter, tokens):
    return f"{letter}xy " * tokens


def message(role, *parts):
    """A part is `(letter, tokens)` or `(letter, tokens, ttl)`."""
    content = []
    for letter, tokens, ttl in ((*part, None)[:3] for part in parts):
        marker = {"prompt_cache_breakpoint": {"mode": "explicit", "ttl": ttl}} if ttl else {}
        content.append({"type": "input_text", "text": words(letter, tokens)} | marker)
    return {"role": role, "content": content}


def call(time, *messages, **options):
    return logged(time, model=SOL, input=list(messages), prompt_cache_options=options)


def writes(result):
    outcomes = result.simulation.outcomes
    return list(zip(reads(result), outcomes.written_short.tolist(), outcomes.written_long.tolist(), strict=True))


@pytest.mark.parametrize(("field", "read"), [("messages", 1920), ("input", 4992)])
def test_only_in_chat_completions_does_the_system_message_precede_the_tools(field, read):
    tools = [{"type": "function", "name": "f", "description": words("t", 3000)}]
    systems = [message("system", ("s", 2000), (end, 50)) for end in "xy"]
    lines = [logged(30 * n, model="gpt-5", tools=tools, **{field: [system]}) for n, system in enumerate(systems)]
    assert reads(run(lines)) == [0, read]


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("body", [{"input": words("a", 12_400)}, None])
def test_steps_on_gpt_5_5_count_from_a_hidden_message(body, session):
    usages = [{"input_tokens": 12_400, "input_tokens_details": {"cached_tokens": read}} for read in (0, 12_160)]
    lines = [logged(30 * n, usage) | {"model": "gpt-5.5", "request": body} for n, usage in enumerate(usages)]
    lines = [line | {"session": session} for line in lines]
    assert reads(run(lines, "logs.carry_misses=false", "logs.warm_start=false")) == [0, 12_160]


@pytest.mark.parametrize(
    ("model", "retention", "lasts"),
    [
        ("gpt-5.1", None, True),
        ("gpt-5.1", "24h", True),
        ("gpt-5.1", "in_memory", False),
        ("gpt-5.1:in_memory", None, False),
        ("gpt-5-mini", None, False),
        ("gpt-5-mini", "24h", True),
        ("gpt-5.5", "in_memory", True),
    ],
)
def test_only_extended_retention_spans_twenty_minutes(model, retention, lasts):
    body = {"model": model, "prompt_cache_retention": retention, "input": words("a", 4000)}
    result = run([logged(time, **body) for time in (0, 500, 1700)])
    assert [read > 0 for read in reads(result)] == [False, True, lasts]
    assert result.trace.model_of(0).name == model.partition(":")[0]


def test_a_request_keeps_its_retention_on_another_model():
    lines = [logged(t, model="gpt-5", prompt_cache_retention="in_memory", input=words("a", 4000)) for t in (0, 1200)]
    assert reads(run(lines, model="gpt-5.2")) == [0, 0]


def test_a_rules_file_that_sets_a_key_sets_all_that_it_stood_for(tmp_path):
    rules = tmp_path / "mine.toml"
    rules.write_text('extends = "openai"\n[defaults]\nttl = "1h"\nstep_tokens = 1000\n')
    for model in ("gpt-5.1", "gpt-5.5"):
        body = {"model": model, "prompt_cache_retention": "in_memory", "input": words("a", 4500)}
        assert reads(run([logged(time, **body) for time in (0, 3000)], rules=str(rules))) == [0, 4000]


def test_the_implicit_breakpoint_passes_over_a_late_developer_message():
    lines = [call(30 * n, message("user", ("a", 2000)), message("developer", (end, 10))) for n, end in enumerate("xy")]
    assert counters(run(lines)) == [(0, 2000, 10), (2000, 0, 10)]


@pytest.mark.parametrize(("later_ends", "read"), [(20, 2000), (21, 0)])
def test_implicit_mode_looks_at_twenty_earlier_message_ends(later_ends, read):
    turns = [message("assistant", ("r", 1)), message("user", ("q", 1), ("p", 1))] * later_ends
    first = message("user", ("a", 2000))
    assert reads(run([call(0, first), call(30, first, *turns)]))[1] == read


def test_an_entry_inside_a_message_needs_a_breakpoint_of_its_own():
    first, longer = message("user", ("a", 2000)), message("user", ("a", 2000), ("b", 500))
    result = run([call(0, first), call(30, longer), call(60, message("user", ("a", 2000, "30m"), ("c", 500)))])
    assert (reads(result), causes(result)[1]) == ([0, 0, 2000], "lookback")


@pytest.mark.parametrize(("marked", "read"), [(1, 2000), (2, 0), (9, 0), (10, 2000)])
def test_explicit_mode_looks_at_the_first_two_breakpoints_and_the_last_fifty(marked, read):
    parts = [("a", 2000 - marked, "30m"), *[("b", 1, "30m")] * 59]
    first = [(letter, tokens) for letter, tokens, _ in parts[:marked]] + [parts[marked]]
    lines = [call(30 * n, message("user", *each), mode="explicit") for n, each in enumerate([first, parts])]
    assert reads(run(lines))[1] == read


@pytest.mark.parametrize(
    ("held", "asked", "billed"),
    [
        (None, ("12h", "30m"), (0, 3000, 2000)),
        (None, ("30m", "12h"), (0, 0, 5000)),
        ("30m", (None, "12h"), (0, 0, 5000)),
        ("12h", (None, "30m"), (2000, 3000, 0)),
    ],
)
def test_mixed_lifetimes_are_billed_as_in_openais_table(held, asked, billed):
    first = call(0, message("user", ("a", 2000, held)), mode="explicit")
    second = call(30, message("user", ("a", 2000, asked[0])), message("user", ("b", 3000, asked[1])))
    assert writes(run([first, second]))[1] == billed


def test_a_short_read_does_not_restart_twelve_hours():
    asked = [(0, "30m"), (60, "12h"), (40_000, "30m"), (43_000, "30m"), (44_700, "30m"), (46_500, "30m")]
    result = run([call(time, message("user", ("a", 2000)), ttl=ttl) for time, ttl in asked])
    assert writes(result) == [(0, 2000, 0), (0, 0, 2000), *[(2000, 0, 0)] * 3, (0, 2000, 0)]


def test_a_converted_trace_keeps_its_options_and_where_its_messages_end():
    first, longer = message("user", ("a", 2000)), message("user", ("a", 2000), ("b", 500))
    explicit = call(60, first, message("user", ("c", 500, "30m")), mode="explicit")
    brief = [logged(t, model="gpt-5", prompt_cache_retention="in_memory", input=words("a", 4000)) for t in (90, 900)]
    result = run([call(0, first), call(30, longer), explicit, *brief])
    assert reads(run_bytes(b"".join(to_native(result.trace)))) == reads(result) == [0] * 5


@pytest.fixture(scope="module")
def short_lookback(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rules.toml"
    path.write_text('extends = "openai"\n[defaults]\nlookup = "messages"\nlookback = 2\n')
    return str(path)


def as_item(role, parts):
    if role != "tool":
        return message(role, *parts)
    [(letter, tokens, _)] = parts
    return {"type": "function_call_output", "call_id": "c", "output": words(letter, tokens)}


@given(breakpoint_calls())
def test_breakpoints_equal_the_naive_cache(short_lookback, calls):
    lines = [call(time, *(as_item(*each) for each in sent), mode=mode, ttl=ttl) for time, mode, ttl, sent in calls]
    result = run(lines, rules=short_lookback)
    # A tool's result is a little larger than its text, so the sizes are taken from the trace.
    sized = []
    for tip, (*options, sent) in zip(result.trace.requests.tip, calls, strict=True):
        sizes = iter(result.trace.tree.blocks(tip)["tokens"].tolist())
        sized.append((*options, [(role, [(id, next(sizes), ttl) for id, _, ttl in parts]) for role, parts in sent]))
    assert writes(result) == naive_cache.replay_breakpoints(sized, 1024, earlier_ends=1)
