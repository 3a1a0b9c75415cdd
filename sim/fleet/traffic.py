"""What a fleet is sent: a trace cut down to arrays, and scaled or spread as the settings ask."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sim import _core
from sim.errors import InputError
from sim.figures import Ints
from sim.scenario import Fleet, Scenario
from sim.trace.pages import deepest_reuses, page_size, sequence_paths
from sim.trace.trace import UNKNOWN, Trace

MAX_REQUESTS = 20_000_000
NANOS = 10**9

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples, less their whole parts, fill the unit interval evenly
_MOST_SHIFT_NS = 60 * NANOS
_WIDELY_SHARED = 20  # requests that leave one prefix, past which it is no longer one conversation's


@dataclass(frozen=True)
class Traffic:
    """Columns in order of arrival."""

    paths: _core.Paths
    page_tokens: int
    row: Ints  # of the trace
    time_ns: Ints
    prompt_tokens: Ints  # 0 for a call that the log shows to have failed
    output_tokens: Ints
    session: Ints
    turn_of: Ints

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def of(cls, trace: Trace, scenario: Scenario) -> "Traffic":
        rows, page_tokens = trace.requests, page_size(trace, scenario)
        if trace.duration_s > 3e9:
            raise InputError(f"the trace spans {trace.duration_s / 3.156e7:.0f} years, and a fleet's clock holds 95")
        return cls(
            sequence_paths(trace, page_tokens),
            page_tokens,
            np.arange(len(rows)),
            (rows["time_us"] - rows["time_us"][0]) * 1000,
            trace.sent_tokens(),
            *(rows[name].astype(np.int64) for name in ("output_tokens", "session", "turn_of")),
        )

    def as_set(self, settings: Fleet) -> "Traffic":
        traffic = _spread(self) if settings.spread_arrivals else self
        return traffic if settings.traffic_scale == 1 else _scaled(traffic, settings.traffic_scale)


def _spread(traffic: Traffic) -> Traffic:
    """Requests that share a timestamp, evenly over the usual gap between timestamps."""
    times, first, group, counts = np.unique(traffic.time_ns, return_index=True, return_inverse=True, return_counts=True)
    if len(times) < 2:
        return traffic
    usual = np.median(np.diff(times))
    widths = np.minimum(np.append(np.diff(times), usual), usual)
    offsets = (np.arange(len(traffic)) - first[group]) * (widths / counts)[group]
    return replace(traffic, time_ns=traffic.time_ns + offsets.astype(np.int64))


def _scaled(traffic: Traffic, factor: float) -> Traffic:
    """Copies that share nothing with each other, the last with only some of the conversations.

    Speeding up the clock would invent hits, since the same cache would then serve more traffic. So would copies
    with the same prompts. Each copy is a little late, which keeps the peaks but does not stack the bursts.
    """
    count, copies = len(traffic), math.ceil(factor)
    if count * copies > MAX_REQUESTS:
        raise InputError(f"fleet.traffic_scale={factor:g}: a fleet is sent at most {MAX_REQUESTS:,} requests")
    conversation = np.unique(_conversations(traffic), return_inverse=True)[1]
    last = np.flatnonzero(conversation * _GOLDEN % 1 < factor - (copies - 1))
    source = np.concatenate([np.tile(np.arange(count), copies - 1), last])
    copy = np.arange(len(source)) // count
    wanted_ns = np.arange(copies) * _GOLDEN % 1 * min(_MOST_SHIFT_NS, traffic.time_ns[-1] // 20)
    # By one of the trace's own times. If those are rounded, a copy would else fall neatly into the gaps.
    shifts_ns = traffic.time_ns[np.searchsorted(traffic.time_ns, wanted_ns, "right") - 1]
    time_ns = traffic.time_ns[source] + shifts_ns[copy]
    order = np.argsort(time_ns, kind="stable")
    source, copy = source[order], copy[order]

    position = np.full((copies, count), UNKNOWN)
    position[copy, source] = np.arange(len(source))
    paths, turn_of, session = traffic.paths, traffic.turn_of[source], traffic.session[source]
    lengths = np.diff(paths.first)[source]
    first = np.append(0, lengths.cumsum())
    runs = paths.runs[np.arange(first[-1]) + (paths.first[source] - first[:-1]).repeat(lengths)]
    runs["strand"] += (copy * paths.strands).repeat(lengths)
    return Traffic(
        _core.Paths(runs, first, copies * paths.strands),
        traffic.page_tokens,
        traffic.row[source],
        time_ns[order],
        traffic.prompt_tokens[source],
        traffic.output_tokens[source],
        np.where(session == UNKNOWN, UNKNOWN, session + copy * (session.max() + 1)),
        np.where(turn_of == UNKNOWN, UNKNOWN, position[copy, turn_of]),
    )


def _conversations(traffic: Traffic) -> Ints:
    """For each request, the first of those that it is linked to by a session, a turn or a prefix of their own."""
    count, runs = len(traffic), traffic.paths.runs
    deepest = deepest_reuses(traffic.paths, count)
    depth = np.zeros(count, np.int64)
    depth[deepest["request"]] = deepest["depth"]
    depth = depth.repeat(np.diff(traffic.paths.first))
    forks = (runs["strand"].astype(np.int64) << 32 | depth)[(runs["from"] < depth) & (depth <= runs["to"])]
    _, fork, sharers = np.unique(forks, return_inverse=True, return_counts=True)

    parent = np.arange(count)
    narrow = deepest[sharers[fork] <= _WIDELY_SHARED]
    parent[narrow["request"]] = narrow["earlier"]
    _, first, session = np.unique(traffic.session, return_index=True, return_inverse=True)
    parent = np.where(traffic.session == UNKNOWN, parent, first[session])
    parent = np.where(traffic.turn_of == UNKNOWN, parent, traffic.turn_of)
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent
