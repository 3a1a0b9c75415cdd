"""How the requests of a trace relate: which continue another, and which differ from their predecessor."""

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.prompt.blocks import Refusal
from sim.trace.trace import UNKNOWN


def link_requests(
    rows: NDArray[np.void], markers: NDArray[np.void], tree: _core.PrefixTree, finds_changes: bool = True
) -> NDArray[np.void]:
    """Sets `turn_of`, and returns the changes."""
    rows["turn_of"] = UNKNOWN
    has_sessions = (rows["session"] != UNKNOWN).any()
    if not has_sessions and tree.block_tokens(rows["tip"]).all():  # bare hashes show neither
        return np.empty(0, _core.CHANGE)
    served = np.flatnonzero(rows["refusal"] == Refusal.NONE)
    earlier = tree.find_turns(rows["tip"][served], rows["prompt_tokens"][served], rows["session"][served])
    rows["turn_of"][served] = np.where(earlier == UNKNOWN, UNKNOWN, served[earlier])
    if not finds_changes:
        return np.empty(0, _core.CHANGE)

    sent = np.zeros(len(rows), _core.SENT)
    sent["tip"], sent["time"] = rows["tip"].view(_core.NODE), rows["time_us"]
    sent["marked"] = last_marked(rows, markers) * (rows["refusal"] == Refusal.NONE)
    for column in ("session", "route", "scope", "turn_of", "inferred"):
        sent[column] = rows[column]
    return tree.find_changes(sent)


def last_marked(rows: NDArray[np.void], markers: NDArray[np.void]) -> NDArray[np.int32]:
    """The depth of each request's last marker, or 0."""
    last = np.where(rows["marker_count"] > 0, rows["first_marker"] + rows["marker_count"], 0)
    return np.append(np.int32(0), markers["depth"])[last]
