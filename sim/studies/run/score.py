"""The simulation beside what the provider itself counted, where the log says."""

import numpy as np
from msgspec import Struct, structs

from sim.columns import UNKNOWN, Bools, Floats, Ints
from sim.errors import InputError
from sim.hosted.billing import rates_for
from sim.hosted.ledger import Ledger
from sim.hosted.what_if import Simulation

_MOST_DISAGREEMENTS = 5


class Counters(Struct, kw_only=True):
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


class Recorded(Counters, kw_only=True):
    """Totals over the requests that have cache counters."""

    requests: int
    score: dict[str, Comparison]  # ordinary calls, and apart from them warm_start and server_tools
    disagreements: list[Disagreement]


def score(simulation: Simulation) -> Recorded | None:
    trace, rows, simulated = simulation.trace, simulation.trace.requests, simulation.ledger
    known = rows.recorded_read != UNKNOWN
    if not known.any():
        return None
    recorded, is_priced = _recorded_ledger(simulation, known)
    warm, server_tools = simulation.evidence.columns.warm_tokens > 0, known & rows.server_tools
    ordinary = known & ~warm & ~server_tools
    right_class = ((simulated.read > 0) == (recorded.read > 0)) & ((simulated.written > 0) == (recorded.written > 0))
    worst = _furthest_off(simulated, recorded, ordinary, right_class)
    simulated_cost, recorded_cost = simulated.cost(), recorded.cost() if is_priced else None

    def compared(which: Bools) -> Comparison:
        ours, theirs = _counters(simulated, simulated_cost, which), _counters(recorded, recorded_cost, which)
        return Comparison(int(which.sum()), int((right_class & which).sum()), ours, theirs)

    def disagreement(request: int) -> Disagreement:
        only = np.zeros(len(rows), bool)
        only[request] = True
        sides = compared(only)
        return Disagreement(request, trace.file_of(request), int(rows.line[request]), sides.simulated, sides.recorded)

    groups = {"ordinary": ordinary, "warm_start": warm & ~server_tools, "server_tools": server_tools}
    return Recorded(
        **structs.asdict(_counters(recorded, recorded_cost, known)),
        requests=int(known.sum()),
        score={name: compared(which) for name, which in groups.items() if which.any()},
        disagreements=list(map(disagreement, worst)),
    )


def _recorded_ledger(simulation: Simulation, known: Bools) -> tuple[Ledger, bool]:
    """At the prices of the models that were logged, and whether those have any."""
    rows = simulation.trace.requests

    def where_known(tokens: Ints) -> Ints:
        return tokens if known.all() and tokens.min() >= 0 else tokens.clip(0) * known

    prompt = where_known(rows.recorded_prompt)
    models = np.where(known & (rows.logged_model != UNKNOWN), rows.logged_model, rows.model)
    rates, is_priced = simulation.ledger.rates, True
    if not (np.array_equal(models, rows.model) and np.array_equal(prompt, rows.prompt_tokens)):
        try:
            rates = rates_for(simulation.trace, simulation.scenario, models, prompt)
        except InputError:
            is_priced = False
    ledger = Ledger(
        rates=rates,
        prompt=prompt,
        read=where_known(rows.recorded_read),
        written=where_known(rows.recorded_written),
        written_long=where_known(rows.recorded_written_long),
        output=where_known(rows.output_tokens),
    )
    return ledger, is_priced


def _furthest_off(simulated: Ledger, recorded: Ledger, among: Bools, right_class: Bools) -> list[int]:
    gap = np.maximum(abs(simulated.read - recorded.read), abs(simulated.written - recorded.written))
    # A few tokens either way is the estimate of a block's size, not a disagreement.
    off = np.flatnonzero(among & (gap > 0) & (~right_class | (gap > 0.02 * recorded.prompt)))
    worst: list[int] = off[np.argsort(-gap[off], kind="stable")[:_MOST_DISAGREEMENTS]].tolist()
    return worst


def _counters(ledger: Ledger, cost: Floats | None, which: Bools) -> Counters:
    prompt, read, written = (int(tokens[which].sum()) for tokens in (ledger.prompt, ledger.read, ledger.written))
    return Counters(
        input_tokens=prompt - read - written,
        cache_read_input_tokens=read,
        cache_creation_input_tokens=written,
        output_tokens=int(ledger.output[which].sum()),
        cost=None if cost is None else float(cost[which].sum()),
    )
