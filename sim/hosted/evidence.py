"""What a log's own counters and times may add to the rules. Nothing else in a replay looks at them.

Every log begins on a warm cache. And where prompts are inferred, a recorded miss is the only sign that
one changed: the rules cannot see it, so it must stay a miss whatever else is tried.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sim._core import Cause
from sim.columns import UNKNOWN, Columns, Int32s, Int64s, Uint8s, batches, compact
from sim.scenario import Logs
from sim.trace.trace import Requests, Trace
from sim.units import counted

# Public Claude Code transcripts: 152 of 177 one-hour entries were read after a gap of 7 to 60 minutes.
PUBLIC_SURVIVAL = 0.86

_ALL_TOKENS = np.iinfo(np.int32).max
_NO_BOUND_US = np.iinfo(np.int64).max


@dataclass(frozen=True, kw_only=True)
class EvidenceColumns(Columns):
    answered_within_us: Int64s  # by when the response had begun
    warm_tokens: Int32s  # were cached before the log began
    confirmed_tokens: Int32s  # a simulated read counts in full up to here,
    gained_from: Int32s  # not at all from there up to here, and beyond by the survival rate


@dataclass(frozen=True)
class Evidence:
    columns: EvidenceColumns
    survival: float = 1.0
    assumptions: list[str] = field(default_factory=list)

    @classmethod
    def of_times_alone(cls, requests: Requests) -> "Evidence":
        """With this, what a request reads follows from the rules."""
        columns = EvidenceColumns.filled(
            len(requests),
            answered_within_us=_answered_within_us(requests),
            warm_tokens=0,
            confirmed_tokens=_ALL_TOKENS,
            gained_from=_ALL_TOKENS,
        )
        return cls(columns)

    def with_times_of(self, requests: Requests) -> "Evidence":
        """For the same requests after an edit, which can have made turns of some."""
        return replace(self, columns=self.columns.with_columns(answered_within_us=_answered_within_us(requests)))


# Replays a trace with no setting changed. It gives what each request read, and the cause of its miss.
Replayer = Callable[[Trace, Evidence], tuple[Int32s, Uint8s]]


def weigh_evidence(trace: Trace, settings: Logs, as_logged: Replayer) -> Evidence:
    rows, times_alone = trace.requests, Evidence.of_times_alone(trace.requests)
    inferred, recorded = rows.inferred, rows.recorded_read
    may_be_warm = rows.opens & (recorded > 0) & settings.warm_start
    if not (inferred.any() or may_be_warm.any()):
        return times_alone
    expected, cause = as_logged(trace, times_alone)

    # A known prompt is warm only where the log never sent it. Its sizes are estimates, hence the margin.
    unsent = (cause == Cause.NONE) & (expected < 0.8 * recorded)
    warm = may_be_warm & np.where(inferred, expected < recorded, unsent)
    assumptions: list[str] = []
    warmed = Evidence(times_alone.columns.with_columns(warm_tokens=recorded * warm), assumptions=assumptions)
    if warm.any():
        calls = counted(int(warm.sum()), "first call")
        assumptions.append(f"What {calls} read ({recorded[warm].sum():,} tokens) is taken as cached before the log.")
    if not inferred.any():
        return warmed
    assumptions.append(
        f"The log has no prompts for {counted(int(inferred.sum()), 'request')}: their prefixes are inferred from "
        "how the counters grow."
    )
    if not settings.carry_misses:
        assumptions.append("Every hit that the rules allow is counted, even where the log shows a miss.")
        return warmed

    if warm.any():
        expected, _ = as_logged(trace, warmed)
    survival, basis = settings.survival, "as set"
    if survival is None:
        survival, basis = _survival(trace, expected, warmed, as_logged)
    unexplained = inferred & (recorded != UNKNOWN) & (recorded < expected)
    assumptions.append(
        f"Recorded misses that the rules cannot explain ({int(unexplained.sum()):,}) stay misses, and a hit gained "
        f"only by keeping an entry longer counts {survival:.0%} ({basis})."
    )
    # Where the rules miss and the log hit, a change would seem to save what was never paid. It gets no credit.
    really_read = np.where(recorded == UNKNOWN, expected, recorded)
    confirmed = np.where(warm, really_read, np.minimum(expected, really_read))
    columns = warmed.columns.with_columns(
        confirmed_tokens=np.where(inferred, confirmed, _ALL_TOKENS),
        gained_from=np.where(inferred & ~unexplained, really_read, _ALL_TOKENS),
    )
    return Evidence(columns, survival, assumptions)


def _survival(trace: Trace, expected: Int32s, warmed: Evidence, as_logged: Replayer) -> tuple[float, str]:
    """How often the log's own long-lived entries were read, where a short-lived one would have lapsed."""
    rows = trace.requests
    if trace.markers["is_long"].any():
        markers = trace.markers.copy()
        markers["is_long"] = False
        read_anyway, _ = as_logged(replace(trace, markers=markers), warmed)
        at_stake = rows.inferred & ~rows.opens & (rows.recorded_read != UNKNOWN) & (expected > read_anyway)
        if gaps := int(at_stake.sum()):
            hits = int((rows.recorded_read[at_stake] >= 0.9 * expected[at_stake]).sum())
            return hits / gaps, f"the log's own rate, over {counted(gaps, 'such gap')}"
    return PUBLIC_SURVIVAL, "the rate in public transcripts"


def _answered_within_us(requests: Requests) -> Int64s:
    """From a recorded time, or from the turn that quotes the response."""
    within_us = np.full(len(requests), _NO_BOUND_US)
    for recorded_us in (requests.answered_us, requests.recorded_ttft_us):
        np.copyto(within_us, recorded_us, where=recorded_us != UNKNOWN)
    for rows in batches(len(requests)):
        is_turn = requests.turn_of[rows] != UNKNOWN
        earlier = requests.turn_of[rows][is_turn]
        np.minimum.at(within_us, earlier, requests.time_us[rows][is_turn] - requests.time_us[earlier])
    return compact(within_us)
