"""Figures that frame advice: each prefix's break-even, and the busiest minute."""

import math

import numpy as np
from msgspec import Struct

from sim.columns import Ints, distinct
from sim.errors import InputError, shown
from sim.hosted.what_if import Simulation
from sim.rules.names import canonical
from sim.studies.run.sharing import Sharing
from sim.units import MICROS, Count, parse_option

_MOST_PREFIXES = 10


class AtLifetime(Struct):
    ttl: str
    reads_needed: int | None  # to pay for one write; None if a read saves nothing
    reads_per_write: float
    pays: bool


class BreakEven(Struct, kw_only=True):
    prefix: str
    model: str
    routes: list[str]
    tokens: int
    reuses: int
    median_gap_s: float
    p90_gap_s: float
    ttls: list[AtLifetime]


class PeakMinute(Struct):
    """Input tokens that count towards a model's limit."""

    model: str
    limit: int
    uncached: int
    cached: int
    with_advice: int


def break_evens(simulation: Simulation, sharing: Sharing) -> list[BreakEven]:
    nodes, _ = sharing.prefixes
    return [
        _break_even(f"prefix {number + 1}", int(simulation.trace.tree.end(nodes[number])), requests, simulation)
        for number, requests in sharing.commonest(_MOST_PREFIXES)
    ]


def _break_even(name: str, tokens: int, requests: Ints, simulation: Simulation) -> BreakEven:
    trace, rates = simulation.trace, simulation.ledger.rates.take(requests[:1])
    model, gaps_s = trace.model_of(requests[0]), np.diff(trace.requests.time_us[requests]) / MICROS
    saved_by_read, lifetimes = (rates.input - rates.read).item(), []
    for ttl, write in ((model.rules.ttl, rates.write), (model.rules.long_ttl, rates.write_long)):
        if not ttl:
            continue
        reads = int((gaps_s < ttl).sum()) if tokens >= model.rules.minimum_tokens else 0
        per_write, premium = reads / (len(requests) - reads), (write - rates.input).item()
        needed = max(math.floor(premium / saved_by_read + 1e-9) + 1, 1) if saved_by_read > 0 else None
        lifetimes.append(AtLifetime(str(ttl), needed, per_write, per_write * saved_by_read > max(premium, 0)))
    median_s, p90_s = np.percentile(gaps_s, [50, 90]).tolist()
    return BreakEven(
        prefix=name,
        model=model.name,
        routes=list(map(trace.route_name, distinct(trace.requests.route[requests]))),
        tokens=tokens,
        reuses=len(gaps_s),
        median_gap_s=median_s,
        p90_gap_s=p90_s,
        ttls=lifetimes,
    )


def parse_limits(limits: list[str], models: set[str]) -> dict[str, int]:
    """By canonical model, from `400k` for every model or `MODEL=400k`. Raises InputError."""
    parsed: dict[str, int] = {}
    for limit in sorted(limits, key=lambda limit: "=" in limit):
        model, _, count = limit.rpartition("=")
        if model and canonical(model) not in models:
            raise InputError(f"--itpm {shown(limit)}: the trace's models are {', '.join(sorted(models))}")
        limited = [canonical(model)] if model else sorted(models)
        parsed |= dict.fromkeys(limited, int(parse_option(Count, count, "--itpm")))
    return parsed


def peak_minutes(limits: dict[str, int], baseline: Simulation, advised: Simulation) -> list[PeakMinute]:
    return [
        PeakMinute(model, limit, _peak(baseline, model, cached=False), _peak(baseline, model), _peak(advised, model))
        for model, limit in limits.items()
    ]


def _peak(simulation: Simulation, model: str, cached: bool = True) -> int:
    """Over any 60 seconds."""
    trace, ledger = simulation.trace, simulation.ledger
    added = simulation.added_calls if cached else simulation.added_calls.take(slice(0))
    time_us = np.append(trace.requests.time_us, added.time_us)
    request = np.concatenate([np.arange(len(trace)), added.request])
    tokens = np.append(ledger.prompt, added.prompt_tokens).astype(np.int64)
    if cached:
        is_exempt = ~trace.by_rules(lambda rules: rules.reads_count_to_limits)[request]
        tokens -= np.append(ledger.read, added.read) * is_exempt
    tokens *= np.array([other.canonical == model for other in trace.models])[trace.requests.model[request]]

    order = np.argsort(time_us, kind="stable")
    time_us, so_far = time_us[order], np.append(0, tokens[order].cumsum())
    return int((so_far[1:] - so_far[np.searchsorted(time_us, time_us - 60 * MICROS, "right")]).max())
