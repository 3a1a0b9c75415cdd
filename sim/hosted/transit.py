"""Finds markers and TTLs that a request has as it is logged, and that its counters show never took effect."""

from dataclasses import dataclass

import numpy as np

from sim.columns import Bools, Columns, Int32s, Ints, compact, group_rows, take
from sim.trace.trace import Trace

_ESTIMATE_ERROR = 1.6  # by which a prefix can seem larger than it is
_HIGHEST_MINIMUM = 4096
_TAIL_TOKENS = 16


@dataclass(frozen=True, kw_only=True)
class Dropped(Columns):
    markers: Bools
    long_ttl: Bools
    under_minimum: Bools  # nothing was cached, but the prefix may just be too short


def find_dropped(trace: Trace, told: Ints, expected_cached: Int32s) -> Dropped:
    """Among the requests that are `told`: those with a known prompt, and counters of both reads and writes."""
    told = told[~trace.by_rules(lambda rules: rules.best_effort)[told]]
    if not len(told):
        return Dropped.filled(len(trace))
    rows, expected = trace.requests.take(told), expected_cached[told]
    _, way = group_rows(rows.model, rows.scope, rows.upstream, rows.route)
    is_unused = rows.recorded_read + rows.recorded_written == 0

    minimum = trace.by_rules(lambda rules: _HIGHEST_MINIMUM if rules.minimum_is_assumed else rules.minimum_tokens)
    is_guessed = rows.estimated & (rows.prompt_tokens - expected > _TAIL_TOKENS)
    may_be_short = expected < take(minimum, told) * np.where(is_guessed, _ESTIMATE_ERROR, 1)
    marked = (expected > 0) & ~may_be_short
    markers = _in_force(is_unused, marked, way, least_in_a_row=2) & is_unused

    # The last marker's tokens are the ones that any write includes.
    asks_long = _ends_with_long_marker(trace)[told]
    is_shown = asks_long & rows.splits_writes & (rows.recorded_written > 0)
    long_ttl = _in_force(rows.recorded_written_long == 0, is_shown, way, least_in_a_row=1)

    def of_all(values: Bools) -> Bools:
        column = np.zeros(len(trace), bool)
        column[told] = values
        return compact(column)

    return Dropped(
        markers=of_all(markers),
        long_ttl=of_all(long_ttl & (rows.recorded_written_long == 0)),
        under_minimum=of_all(is_unused & (expected > 0) & may_be_short & ~markers),
    )


def long_depths(trace: Trace) -> Int32s:
    """Of each request's last long-lived marker, or 0."""
    rows, depths = trace.requests, np.zeros(len(trace), np.int32)
    for index in range(int(rows.marker_count.max()) if trace.markers["is_long"].any() else 0):
        marker = trace.markers[np.where(index < rows.marker_count, rows.first_marker + index, 0)]
        np.copyto(depths, marker["depth"], where=(index < rows.marker_count) & marker["is_long"])
    return compact(depths)


def _ends_with_long_marker(trace: Trace) -> Bools:
    rows = trace.requests
    is_long = np.append(trace.markers["is_long"], False)
    return is_long[np.where(rows.marker_count > 0, rows.first_marker + rows.marker_count - 1, -1)]


def _in_force(is_dropped: Bools, is_shown: Bools, way: Ints, least_in_a_row: int) -> Bools:
    """For every request, what the last one that went its way showed, or else the first.

    One request alone may show only a fault of the log, as when a stream's count of writes is lost.
    """
    order = np.argsort(way, kind="stable")
    shown = order[is_shown[order]]
    if not len(shown):
        return np.zeros(len(way), bool)
    verdicts, ways = is_dropped[shown], way[shown]
    run = np.append(0, (verdicts[1:] != verdicts[:-1]) | (ways[1:] != ways[:-1])).cumsum()
    verdicts &= np.bincount(run)[run] >= least_in_a_row

    last = is_shown[order].cumsum() - 1
    nearest = np.where((last >= 0) & (ways[last] == way[order]), last, (last + 1).clip(max=len(shown) - 1))
    in_force = np.zeros(len(way), bool)
    in_force[order] = verdicts[nearest] & (ways[nearest] == way[order])
    return in_force
