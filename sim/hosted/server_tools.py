"""What the later passes of a call read and write, when the server runs a tool and the model goes on.

The counters of such a call are sums over its passes. The first pass is the prompt as it was sent, which the provider
answers as any other. Each later one reads what the last had cached, and writes up to the server's own marker on the
new result.
"""

from typing import NamedTuple

import numpy as np

from sim._core import Flag, Kind
from sim.columns import UNKNOWN, Int32s, Ints
from sim.trace.extras import Extras
from sim.trace.trace import Trace

# What a pass adds, where nothing shows how many there were. Recorded: 200 for code, 2,400 for a page.
_USUAL_GROWTH = 2000


class LaterPasses(NamedTuple):
    read: Int32s
    written: Int32s  # at the short TTL


def later_passes(trace: Trace, first_cached: Ints) -> LaterPasses | None:
    """For each request, given what its first pass read and wrote. None if no call has any."""
    rows = trace.requests
    if not rows.server_tools.any():
        return None
    has_passes = rows.server_tools & ~rows.by_prefix & (rows.marker_count > 0) & (rows.refusal == 0)
    turns = np.flatnonzero((rows.turn_of != UNKNOWN) & has_passes[rows.turn_of] & ~rows.inferred)
    next_turns = dict(zip(rows.turn_of[turns].tolist(), turns.tolist(), strict=True))
    found = LaterPasses(np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32))
    for request in np.flatnonzero(has_passes).tolist():
        rules = trace.model_of(request).rules
        first = int(trace.tree.end(rows.tip[request])) + rules.tail_tokens
        rest = int(rows.prompt_tokens[request]) - first
        if rest <= 0 or rules.lookup != "blocks":
            continue
        sizes = _quoted_sizes(trace, request, next_turns[request]) if request in next_turns else []
        sizes = sizes or _even_sizes(first, rest, _searches(trace, request))
        counters = _counters(sizes, int(first_cached[request]), rest, rules.minimum_tokens, rules.tail_tokens)
        found.read[request], found.written[request] = counters
    return found


def _quoted_sizes(trace: Trace, request: int, turn: int) -> list[int]:
    """The size of each later pass, from where the results end in the reply that the next turn quotes."""
    tree, tip = trace.tree, trace.requests.tip[request]
    blocks = tree.blocks(trace.requests.tip[turn], tree.depth(tip))
    in_reply = np.logical_and.accumulate(blocks["flags"] & Flag.REPLY > 0)
    is_result = in_reply & (blocks["kind"] == Kind.TOOL_RESULT)
    ends_pass = is_result & ~np.append(is_result[1:], False)
    return [int(tree.end(tip) + end) for end in blocks["tokens"].cumsum()[ends_pass]]


def _even_sizes(first: int, rest: int, searches: int) -> list[int]:
    """Later passes that each add as much, and sum to `rest`."""

    def growth(passes: int) -> float:
        return (rest - passes * first) / (passes * (passes + 1) / 2)

    most = min(max(rest // max(first, 1), 1), 100)
    passes = min(searches, most) or min(range(1, most + 1), key=lambda n: abs(growth(n) - _USUAL_GROWTH))
    return [round(first + number * max(growth(passes), 0)) for number in range(1, passes + 1)]


def _searches(trace: Trace, request: int) -> int:
    label = trace.name(trace.requests.extras[request])
    return Extras.of_label(label).web_searches if label else 0


def _counters(sizes: list[int], cached: int, rest: int, minimum: int, tail_tokens: int) -> tuple[int, int]:
    read = written = plain = 0
    for size in sizes:
        read += cached
        if size >= minimum:
            written += max(size - cached, 0)
            cached = max(size, cached)
        else:
            plain += size
    # The sizes are estimates and the total is not. The difference goes where it changes the bill least.
    cacheable = max(rest - plain - tail_tokens * len(sizes), 0)
    if not read:
        return 0, cacheable if written else 0
    written = min(written, cacheable)
    return cacheable - written, written
