"""How the requests of a trace relate: which continue another, and which differ from their predecessor."""

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.columns import UNKNOWN, group_rows
from sim.trace.trace import Changes, Requests


def link_requests(
    tree: _core.PrefixTree, requests: Requests, markers: NDArray[np.void], finds_changes: bool = True
) -> tuple[Requests, Changes]:
    """The requests with their `turn_of`, and their changes."""
    requests = requests.with_columns(turn_of=_core.find_turns(tree, requests, markers))
    if not finds_changes:
        return requests, Changes.of_records(np.empty(0, _core.CHANGE))
    # A scope that comes with an upstream is the gateway's choice, so a conversation goes on across it.
    is_routed = requests.upstream != UNKNOWN
    senders = requests.with_columns(scope=np.where(is_routed, UNKNOWN, requests.scope)) if is_routed.any() else requests
    _, placement = group_rows(requests.scope, requests.upstream, requests.cache_key)
    return requests, Changes.of_records(_core.find_changes(tree, senders, markers, placement))
