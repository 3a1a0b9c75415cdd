"""Gives sessions to calls that have only counters, if they form conversations. csrc/tree/conversations.h says how."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.columns import UNKNOWN, Columns, Int32s, Int64s, Ints, group_rows, look_up, take
from sim.rules import Model
from sim.trace.notes import Notes
from sim.trace.readers.common.labels import stand_in

_ROUNDING_TOKENS = 255  # of a read, by a provider that does not count writes
_LEAST_ALONE = 0.9  # of a log's sessions, for them to be ids of calls


@dataclass(frozen=True, kw_only=True)
class _Sized(Columns):
    time_us: Int64s
    read: Int32s
    size: Int32s  # of what it left in the cache
    output: Int32s


def name_conversations(columns: dict[str, NDArray[Any]], models: list[Model], names: list[str], notes: Notes) -> None:
    """Only one with a pause needs a session: inference follows the others by their reads. Rows are in order of time."""
    rows = _without_sessions(columns)
    if not len(rows):
        return
    model, time_us, prompt = (take(columns[name], rows) for name in ("model", "time_us", "recorded_prompt"))
    read, written = columns["recorded_read"][rows], columns["recorded_written"][rows]
    is_exact = (written != UNKNOWN) & look_up([model.rules.reports_writes for model in models], model)
    size = np.where(is_exact, read + written, prompt)
    calls = _Sized.filled(len(rows), time_us=time_us, read=read, size=size, output=columns["output_tokens"][rows])
    _, group = group_rows(model, is_exact, *(take(columns[name], rows) for name in ("logged_model", "scope", "route")))
    found = np.empty(len(rows), np.int32)
    for own in np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum())[:-1]:
        found[own] = _core.find_conversations(calls.take(own), 0 if is_exact[own[0]] else _ROUNDING_TOKENS)

    turns = np.flatnonzero(found != UNKNOWN)
    if not len(turns):
        return
    firsts, conversation = group_rows(group[turns], found[turns])
    columns["session"] = columns["session"].copy()
    columns["session"][rows[turns]] = len(names) + conversation
    names += [stand_in("conversation", f"{time_us[first]} {prompt[first]}") for first in turns[firsts]]
    said = "Took {} with no session for turns of conversations, since each prompt outgrows the last."
    notes.count(said, times=len(turns))


def _without_sessions(columns: dict[str, NDArray[Any]]) -> Ints:
    """The counted calls that have none, or whose log gives each call a new one. An agent's sessions are real."""
    is_counted = (columns["tip"] == UNKNOWN) & (columns["recorded_read"] != UNKNOWN) & (columns["refusal"] == 0)
    rows = np.flatnonzero(is_counted & (columns["agent"] == 0)).astype(np.int32)
    session = take(columns["session"], rows)
    has_none, calls = session == UNKNOWN, np.bincount(session[session != UNKNOWN], minlength=1)
    if np.count_nonzero(calls == 1) >= _LEAST_ALONE * np.count_nonzero(calls):
        has_none |= (calls == 1)[session]
    return np.compress(has_none, rows)
