"""Replays a log as it was sent, by the rules alone, and finds where its own counters say otherwise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sim._core import Cause
from sim.columns import UNKNOWN, Bools, Columns, Int32s, Ints, Uint8s, compact, group_rows, take
from sim.hosted.evidence import Evidence
from sim.hosted.replay import blame_changes, replay
from sim.hosted.server_tools import later_passes
from sim.hosted.transit import Dropped, find_dropped
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.trace.as_logged import as_logged
from sim.trace.trace import Trace

# A provider's count of a prefix can differ from ours by this much when both mean the same prefix.
_ROUNDING_SHARE, _ROUNDING_TOKENS = 0.02, 16
_ESTIMATE_SHARE = 0.4  # where no counter shows the prefix's size


@dataclass(frozen=True, kw_only=True)
class Predicted(Columns):
    read: Int32s
    cached: Int32s  # read or written
    written_long: Int32s
    cause: Uint8s


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Sizes are in the tokens of `trace`."""

    trace: Trace  # as it was logged
    scenario: Scenario  # of its replays
    is_counted: Bools  # it was served, and has cache counters that are of its prompt
    read: Ints  # these two are as recorded
    cached: Ints
    is_warm: Bools  # it read what was cached before the log began
    warm_tokens: Ints  # and how much, unless the replay is to start cold
    by_rules: Predicted
    dropped: Dropped
    expected: Predicted  # the same for a call's first pass, and with no long TTL where that does not arrive

    @cached_property
    def fell_short(self) -> Bools:
        """It read less than was expected, by more than an error in the sizes."""
        size, margin = self._size_of_hits()
        return compact(self._is_comparable & (self.read < np.minimum(size - margin, self.expected.read)))

    @cached_property
    def exceeded(self) -> Bools:
        size, margin = self._size_of_hits()
        return compact(
            self._is_comparable & ~self.is_warm & (self.read > np.maximum(size + margin, self.expected.read))
        )

    @property
    def lapsed_early(self) -> Bools:
        """It missed because its long TTL did not arrive."""
        return self.dropped.long_ttl & self._is_comparable & (self.expected.read < self.by_rules.read)

    def long_gaps(self) -> Bools:
        """The requests whose expected read is owed to a long TTL."""
        trace = self.trace
        if not trace.markers["is_long"].any():
            return np.zeros(len(trace), bool)
        markers = trace.markers.copy()
        markers["is_long"] = False
        warmed = Evidence.of_times_alone(trace.requests).with_columns(warm_tokens=self.warm_tokens)
        anyway = _predict(replace(trace, markers=markers), self.scenario, warmed)
        return self._is_comparable & ~trace.requests.opens & (self.expected.read > anyway.read)

    @property
    def _is_comparable(self) -> Bools:
        """With server tools, the counters are sums over passes that no body shows."""
        rows = self.trace.requests
        return self.is_counted & (rows.inferred | ~rows.server_tools)

    def _size_of_hits(self) -> tuple[Ints, Ints]:
        """Of the prefix that each request was expected to read, as the provider counts it, and how far off that can be.

        Only a prompt's total is recorded, but the request that cached a prefix shows its size too.
        """
        rows, size = self.trace.requests, self.expected.read
        step = self.trace.by_rules(lambda rules: rules.step_tokens).astype(np.int32)
        # An inferred prefix has the size that the counters gave it, unless they were converted to another tokenizer.
        rounding = np.where(rows.inferred, 2, size * np.float32(_ROUNDING_SHARE) + _ROUNDING_TOKENS).astype(np.int32)
        margin = rounding + np.where(step > 1, 2 * step, np.int32(0))
        guessed = np.flatnonzero(rows.estimated & ~rows.inferred & (size > 0))
        if not len(guessed):
            return size, margin
        hidden = self.trace.by_rules(lambda rules: rules.hidden_tokens)
        writers = np.flatnonzero(self._is_comparable & ~rows.inferred & (self.expected.cached > 0))
        ends = (self.expected.cached - (self.expected.cached + hidden) % step)[writers]
        is_whole = rows.prompt_tokens[writers] - self.expected.cached[writers] <= _ROUNDING_TOKENS
        is_told = counts_writes(self.trace)[writers] & (self.cached[writers] > 0)
        real = np.where(is_told, self.cached[writers], np.where(is_whole, ends, 0))

        both = np.append(writers, guessed)
        _, prefix = group_rows(take(rows.model, both), np.append(ends, size[guessed]))
        real_size = np.zeros(prefix.max() + 1, np.int32)
        np.maximum.at(real_size, prefix[: len(writers)], real)
        shown = real_size[prefix[len(writers) :]]
        size = size.copy()
        margin[guessed] += np.where(shown > 0, 0, size[guessed] * _ESTIMATE_SHARE).astype(np.int32)
        size[guessed] = np.where(shown > 0, shown, size[guessed])
        return size, margin


def audit(trace: Trace, scenario: Scenario, progress: Progress = silent, scheduler: str | None = None) -> Audit | None:
    """None if the log has no counters, no costs, and no prompts that were inferred from sizes. Raises InputError."""
    rows = trace.requests
    if not (rows.inferred | (rows.recorded_read != UNKNOWN) | (rows.stated_nanodollars != UNKNOWN)).any():
        return None
    trace, plain = as_logged(trace, progress, scheduler), Scenario(latency=scenario.latency)
    rows = trace.requests
    is_counted = (rows.recorded_read != UNKNOWN) & (rows.refusal == 0)
    if trace.read_under.client.normalize:  # the counters are of prompts that could not be read again
        is_counted &= rows.inferred
    read, written = (
        resized(tokens, rows.recorded_prompt, rows.prompt_tokens)
        for tokens in (rows.recorded_read, rows.recorded_written)
    )
    cached = read + written

    evidence = Evidence.of_times_alone(rows)
    by_rules = _predict(trace, plain, evidence)
    # A known prompt is warm only where the log never sent it. Its sizes are estimates, hence the margin.
    unsent = (by_rules.cause == Cause.NONE) & (by_rules.read < np.float32(0.8) * read)
    is_warm = rows.opens & is_counted & np.where(rows.inferred, by_rules.read < read, unsent)
    if scenario.logs.warm_start and is_warm.any():
        evidence = evidence.with_columns(warm_tokens=read * is_warm)
        by_rules = _predict(trace, plain, evidence)
    is_told = is_counted & counts_writes(trace) & ~rows.inferred
    dropped = find_dropped(trace, np.flatnonzero(is_told), by_rules.cached)
    short_lived = evidence.with_columns(drops_long_ttl=dropped.long_ttl)
    return Audit(
        trace=trace,
        scenario=plain,
        is_counted=compact(is_counted),
        read=read,
        cached=cached,
        is_warm=compact(is_warm),
        warm_tokens=evidence.columns.warm_tokens,
        by_rules=_with_later_passes(trace, by_rules),
        dropped=dropped,
        expected=_predict(trace, plain, short_lived) if dropped.long_ttl.any() else by_rules,
    )


def counts_writes(trace: Trace) -> Bools:
    """Whether a request's counters tell how much of it was cached."""
    return compact(trace.requests.counts_writes & trace.by_rules(lambda rules: rules.reports_writes))


def resized(tokens: Ints, old_total: Ints, new_total: Ints) -> Ints:
    """Parts of prompts whose sizes have changed, as with another tokenizer."""
    if old_total is new_total or not ((old_total != new_total) & (old_total > 0)).any():
        return tokens
    scaled = np.rint(tokens * (new_total / old_total.clip(1)))
    return np.where((old_total > 0) & (tokens > 0), scaled, tokens).astype(np.int32)


def _with_later_passes(trace: Trace, first: Predicted) -> Predicted:
    later = later_passes(trace, first.cached)
    if later is None:
        return first
    return first.with_columns(read=first.read + later.read, cached=first.cached + later.read + later.written)


def _predict(trace: Trace, scenario: Scenario, evidence: Evidence) -> Predicted:
    outcomes = blame_changes(trace, scenario, replay(trace, scenario, evidence))
    # Copies, so that the other columns can go.
    return Predicted(
        read=outcomes.read.copy(),
        cached=outcomes.cached(),
        written_long=compact(outcomes.written_long.copy()),
        cause=compact(outcomes.cause.copy()),
    )
