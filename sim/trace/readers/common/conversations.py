"""Finds conversations among calls that have counters and no session.

A call that reads just what another cached continues it, and inference sees that by itself. After the entry has expired,
the only sign is a prompt that is a little longer than the last. One such step can be chance, so it takes several.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct

from sim.trace.calls import Call
from sim.trace.notes import Notes
from sim.trace.readers.common.labels import stand_in
from sim.units import MICROS

_SHORTEST_TTL_US = 300 * MICROS
_MOST_GROWTH = 1.25
_LEAST_CALLS = 4
_MOST_OPEN = 16  # conversations of one route at a time


class _Run(Struct, eq=False):
    calls: list[Call]
    has_pause: bool = False


def name_conversations(calls: Iterable[Call], notes: Notes) -> None:
    """Gives a session to the calls of each run that has a pause in it."""
    runs: list[_Run] = []
    open_runs: defaultdict[object, deque[_Run]] = defaultdict(lambda: deque(maxlen=_MOST_OPEN))
    counted = (call for call in calls if not call.session and call.usage.read is not None)
    for call in sorted(counted, key=lambda call: call.time):
        recent = open_runs[call.model, call.scope, call.route]
        reading = [run for run in recent if _reads(call, run.calls[-1])]
        fitting = reading or [run for run in recent if _resumes(call, run.calls[-1])]
        if len(fitting) == 1:
            recent.remove(run := fitting[0])
            run.calls.append(call)
            run.has_pause |= not reading
        else:
            runs.append(run := _Run([call]))
        recent.append(run)
    for run in runs:
        if run.has_pause and len(run.calls) >= _LEAST_CALLS:
            session = stand_in("conversation", repr((run.calls[0].time, run.calls[0].usage.prompt_tokens)))
            for call in run.calls:
                call.session = session
                notes.count("Took {} with no session for turns of conversations, since each prompt outgrows the last.")


def _reads(call: Call, last: Call) -> bool:
    """Providers that do not count writes round a read down."""
    read, before = call.usage.read or 0, last.usage
    if before.written is None:
        return read > 0 and 0 <= (before.prompt_tokens or 0) - read < 256
    return read > 0 and read == (before.read or 0) + before.written


def _resumes(call: Call, last: Call) -> bool:
    size, before = call.usage.prompt_tokens or 0, last.usage.prompt_tokens or 0
    has_grown = before < size <= before * _MOST_GROWTH + (last.usage.output_tokens or 0)
    return has_grown and (call.usage.read or 0) < before and call.time.micros - last.time.micros > _SHORTEST_TTL_US
