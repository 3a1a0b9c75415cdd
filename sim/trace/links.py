"""How the requests of a trace relate: which continue another, and which differ from their predecessor."""

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.trace.trace import Changes, Requests


def link_requests(
    tree: _core.PrefixTree, requests: Requests, markers: NDArray[np.void], finds_changes: bool = True
) -> tuple[Requests, Changes]:
    """The requests with their `turn_of`, and their changes."""
    requests = requests.with_columns(turn_of=_core.find_turns(tree, requests, markers))
    changes = _core.find_changes(tree, requests, markers) if finds_changes else np.empty(0, _core.CHANGE)
    return requests, Changes.of_records(changes)
