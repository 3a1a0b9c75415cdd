"""The simulation beside what the provider itself counted, where the log says."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sim.errors import InputError
from sim.hosted.billing import rates_for
from sim.hosted.ledger import Ledger
from sim.scenario import Scenario
from sim.trace.trace import UNKNOWN, Trace

_MOST_DISAGREEMENTS = 5


class Counters(Struct):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    cost: float | None  # None if a logged model, since replaced, has no price


class Comparison(Struct):
    requests: int
    in_right_class: int  # the classes are read, write, both and neither
    simulated: Counters
    recorded: Counters


class Disagreement(Struct):
    request: int
    file: str | None
    line: int
    simulated: Counters
    recorded: Counters


class Recorded(Counters):
    """Totals over the requests that have cache counters."""

    requests: int
    score: dict[str, Comparison]  # ordinary calls, and apart from them warm_start and server_tools
    disagreements: list[Disagreement]


def score(trace: Trace, scenario: Scenario, simulated: Ledger, warm: NDArray[np.bool_]) -> Recorded | None:
    rows = trace.requests
    known = rows["recorded_read"] != UNKNOWN
    if not known.any():
        return None
    prompt, read, written, written_long, output = (
        np.maximum(rows[name], 0).astype(np.int64) * known
        for name in ("recorded_prompt", "recorded_read", "recorded_written", "recorded_written_long", "output_tokens")
    )
    models = np.where(known & (rows["logged_model"] != UNKNOWN), rows["logged_model"], rows["model"])
    try:
        rates, priced = rates_for(trace, scenario, models, prompt), True
    except InputError:
        rates, priced = simulated.rates, False
    recorded = Ledger(rates, prompt, read, written, written_long, output)
    costs = simulated.cost(), recorded.cost()

    def both(which: NDArray[np.bool_] | list[int]) -> tuple[Counters, Counters]:
        ours = _counters(simulated, which, float(costs[0][which].sum()))
        return ours, _counters(recorded, which, float(costs[1][which].sum()) if priced else None)

    right = ((simulated.read > 0) == (read > 0)) & ((simulated.written > 0) == (written > 0))
    server_tools = known & rows["server_tools"]
    ordinary = known & ~warm & ~server_tools
    groups = {"ordinary": ordinary, "warm_start": warm & ~server_tools, "server_tools": server_tools}
    comparisons = {
        name: Comparison(int(which.sum()), int(right[which].sum()), *both(which))
        for name, which in groups.items()
        if which.any()
    }
    # A few tokens either way is the estimate of a block's size, not a disagreement.
    gap = np.maximum(abs(simulated.read - read), abs(simulated.written - written))
    gap *= ordinary & (~right | (gap > 0.02 * prompt))
    worst = [index for index in np.argsort(-gap, kind="stable")[:_MOST_DISAGREEMENTS].tolist() if gap[index]]
    disagreements = [
        Disagreement(index, trace.name(rows["file"][index]), int(rows["line"][index]), *both([index]))
        for index in worst
    ]
    total = both(known)[1]
    return Recorded(
        total.input_tokens,
        total.cache_read_input_tokens,
        total.cache_creation_input_tokens,
        total.output_tokens,
        total.cost,
        int(known.sum()),
        comparisons,
        disagreements,
    )


def _counters(ledger: Ledger, which: NDArray[np.bool_] | list[int], cost: float | None) -> Counters:
    plain, read, written, output = (
        int(column[which].sum()) for column in (ledger.plain, ledger.read, ledger.written, ledger.output)
    )
    return Counters(plain, read, written, output, cost)
