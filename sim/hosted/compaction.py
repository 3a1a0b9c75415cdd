"""What a coding agent's conversations would cost if they were compacted earlier, or before a break.

A summary takes the place of a stretch of history, and every request keeps its time. So each hits or misses as it did in
the replay, with that stretch taken out of its counters, and the first after a compaction reads only its head.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sim.columns import UNKNOWN, Bools, Int64s, Ints
from sim.hosted.client.policies import Policies
from sim.hosted.prices import FixedCosts, Prices, prices_for
from sim.hosted.replay import Outcomes
from sim.scenario import Scenario
from sim.trace.trace import Trace
from sim.units import counted

# In public Claude Code transcripts, three in four compactions leave less than this beyond the session's first prompt.
KEPT_TOKENS = 15_000
SUMMARY_TOKENS = 5_000  # the model's output, which transcripts do not log
_LEAST_DROPPED = 20_000  # nobody compacts for less


class Compacted(NamedTuple):
    trace: Trace  # with the sizes that its prompts would have
    outcomes: Outcomes
    prices: Prices  # with the calls that write the summaries, as fixed costs
    caveats: list[str]


@dataclass(frozen=True)
class _Plan:
    """For each request."""

    earlier: Ints  # the last one of its conversation
    opening: Ints  # and the first
    dropped: Int64s  # tokens of its prompt
    was_dropped: Int64s  # the same, but for a compaction just before it
    follows_break: Bools  # that compaction was made before a break


def compacted(trace: Trace, scenario: Scenario, outcomes: Outcomes, policies: Policies, prices: Prices) -> Compacted:
    """`prices` are those of the whole prompts."""
    if not any(policy.compact_at or policy.compact_before for policy in policies.in_use()):
        return Compacted(trace, outcomes, prices, [])
    rows, plan = trace.requests, _plan(trace, policies)
    fresh = np.flatnonzero(plan.dropped > plan.was_dropped)
    head = outcomes.read[plan.opening]  # what its first call found in the cache

    def without(dropped: Ints, tokens: Ints) -> Ints:
        """Of a prefix. The stretch is taken to begin where the conversation's first prompt ended."""
        shorter: Ints = tokens - (tokens - rows.prompt_tokens[plan.opening]).clip(0, dropped)
        return shorter

    prompt, cached = rows.prompt_tokens - plan.dropped, without(plan.dropped, outcomes.cached())
    cached = np.minimum(cached, prompt)
    read = np.minimum(without(plan.dropped, outcomes.read), cached)
    read[fresh] = np.minimum(read, head)[fresh]
    is_long = outcomes.written_long > outcomes.written_short
    long = np.minimum(np.where(is_long & (plan.dropped > 0), cached, outcomes.written_long), cached - read)
    lost = np.minimum(outcomes.lost, without(plan.dropped, outcomes.read + outcomes.lost) - read).clip(0)
    lost[fresh] = 0
    lost_long = np.minimum(outcomes.lost_long, lost)
    shorter = outcomes.with_columns(
        read=read,
        written_short=cached - read - long,
        written_long=long,
        lost=np.where(plan.dropped > 0, lost, outcomes.lost),
        lost_long=np.where(plan.dropped > 0, lost_long, outcomes.lost_long),
        lost_short=np.where(plan.dropped > 0, np.minimum(outcomes.lost_short, lost - lost_long), outcomes.lost_short),
    )

    # The call for a summary sends the conversation as it stood. Before a break, its entry is still there.
    stood = rows.prompt_tokens[plan.earlier] - plan.was_dropped
    was_read = np.where(plan.follows_break, cached[plan.earlier], without(plan.was_dropped, outcomes.read))
    was_read = np.minimum(was_read, stood)
    rates, summaries = prices.rates, np.zeros(len(rows))
    summaries[fresh] = (
        (stood + rows.output_tokens[plan.earlier].clip(0)) * rates.input + SUMMARY_TOKENS * rates.output
    )[fresh]
    with_cache = summaries.copy()
    with_cache[fresh] -= (was_read * (rates.input - rates.read))[fresh]

    rates, fixed = prices_for(trace, scenario, prompt)
    fixed = FixedCosts(fixed.cost + with_cache, fixed.uncached + summaries)
    trace = replace(trace, requests=rows.with_columns(prompt_tokens=prompt))
    return Compacted(trace, shorter, Prices(rates, fixed), [describe_compactions(len(fresh))])


def describe_compactions(count: int) -> str:
    return (
        f"The bill has {counted(count, 'added compaction')}. Each is a call that reads the conversation and writes "
        f"{SUMMARY_TOKENS:,} tokens, and leaves the first prompt and {KEPT_TOKENS:,} tokens more. The work then goes "
        "on as logged, with no file read again, and the times to first token are those of the whole prompts."
    )


def _plan(trace: Trace, policies: Policies) -> _Plan:
    rows, count = trace.requests, len(trace)
    earlier, sizes, times_us = _earlier(trace).tolist(), rows.prompt_tokens.tolist(), rows.time_us.tolist()
    opening, dropped, was_dropped, follows_break = list(range(count)), [0] * count, [0] * count, [False] * count
    for request, route in enumerate(rows.route.tolist()):
        if (before := earlier[request]) == UNKNOWN:
            continue
        policy, size = policies.by_route[route], sizes[request]
        first = opening[request] = opening[before] if sizes[opening[before]] <= size else request
        kept = sizes[first] + KEPT_TOKENS
        # Where the log's own prompt has shrunk, less of it is left to drop.
        dropped[request] = was_dropped[request] = min(dropped[before], max(size - kept, 0))
        history = min(sizes[before], size) - kept
        if history - dropped[request] < _LEAST_DROPPED:
            continue
        pause_us = times_us[request] - times_us[before]
        follows_break[request] = bool(policy.compact_before and pause_us >= policy.compact_before.micros)
        if follows_break[request] or (policy.compact_at and size - dropped[request] >= policy.compact_at):
            dropped[request] = history
    return _Plan(*map(np.array, (earlier, opening, dropped, was_dropped, follows_break)))


def _earlier(trace: Trace) -> Ints:
    """Known prompts show which request each continues. Of counters, it is the last one of the session."""
    rows, changes = trace.requests, trace.changes
    earlier = rows.turn_of.copy()
    is_edit = ~changes.new_question & (earlier[changes.request] == UNKNOWN)
    earlier[changes.request[is_edit]] = changes.predecessor[is_edit]
    inferred = np.flatnonzero(rows.inferred & (rows.session != UNKNOWN) & (rows.refusal == 0))
    inferred = inferred[np.argsort(rows.session[inferred], kind="stable")]
    earlier[inferred[1:]] = inferred[:-1]
    is_own = (rows.session[earlier] == rows.session) & (rows.refusal == 0)
    return np.where(is_own, earlier, UNKNOWN)
