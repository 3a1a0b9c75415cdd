"""Figures that frame advice: the least possible bill, each prefix's break-even, and the busiest minute."""

import math

import numpy as np
from msgspec import Struct

from sim.errors import InputError, shown
from sim.hosted.markers import by_model
from sim.hosted.policies import route_name
from sim.hosted.what_if import Outcome
from sim.rules.names import canonical
from sim.studies.run.sharing import Sharing
from sim.units import MICROS, Count, parse_option

_MOST_PREFIXES = 10


class AtTtl(Struct):
    ttl: str
    reads_needed: int | None  # to pay for one write; None if a read saves nothing
    reads_per_write: float
    pays: bool


class BreakEven(Struct):
    prefix: str
    model: str
    routes: list[str]
    tokens: int
    reuses: int
    median_gap_s: float
    p90_gap_s: float
    ttls: list[AtTtl]


class PeakMinute(Struct):
    """Input tokens that count towards a model's limit."""

    model: str
    limit: int
    uncached: int
    cached: int
    with_advice: int


def floor(outcome: Outcome, sharing: Sharing) -> float:
    """Each token at the lowest price on first sight, and read ever after, with no premium for any write."""
    rates, ledger, rows = outcome.ledger.rates, outcome.ledger, outcome.trace.requests
    warm = np.broadcast_to(outcome.evidence.warm_tokens, len(rows))
    # How much of a known prompt was warm depends on its markers, so all of it may have been.
    seen = np.maximum(
        sharing.seen_tokens, np.where(rows["inferred"], np.maximum(warm, ledger.read), (warm > 0) * ledger.prompt)
    )
    seen = np.minimum(seen, ledger.prompt)
    fresh = np.minimum(rates.input, np.minimum(rates.write, rates.write_long))
    return float(
        np.sum(seen * np.minimum(rates.read, fresh) + (ledger.prompt - seen) * fresh + ledger.output * rates.output)
    )


def break_evens(outcome: Outcome, sharing: Sharing) -> list[BreakEven]:
    trace, rates, found = outcome.trace, outcome.ledger.rates, []
    for number, requests in sharing.commonest(_MOST_PREFIXES):
        rows, first = trace.requests[requests], requests[0]
        model, gaps_s = trace.models[rows["model"][0]], np.diff(rows["time_us"]) / MICROS
        tokens, gain, ttls = (
            int(trace.tree.end(sharing.prefixes[0][number])),
            rates.input[first] - rates.read[first],
            [],
        )
        for ttl, write in ((model.rules.ttl, rates.write), (model.rules.long_ttl, rates.write_long)):
            if ttl:
                reads = int((gaps_s < ttl).sum()) * (tokens >= model.rules.minimum_tokens)
                per_write, premium = reads / (len(requests) - reads), write[first] - rates.input[first]
                needed = max(math.floor(premium / gain + 1e-9) + 1, 1) if gain > 0 else None
                ttls.append(AtTtl(str(ttl), needed, per_write, bool(per_write * gain > max(premium, 0))))
        routes = [route_name(trace, index) for index in np.unique(rows["route"]).tolist()]
        median_s, p90_s = np.percentile(gaps_s, [50, 90]).tolist()
        found.append(BreakEven(f"prefix {number + 1}", model.name, routes, tokens, len(gaps_s), median_s, p90_s, ttls))
    return found


def parse_limits(limits: list[str], models: set[str]) -> dict[str, int]:
    """By canonical model, from `400k` for every model or `MODEL=400k`. Raises InputError."""
    parsed: dict[str, int] = {}
    for limit in sorted(limits, key=lambda limit: "=" in limit):
        model, _, count = limit.rpartition("=")
        if model and canonical(model) not in models:
            raise InputError(f"--itpm {shown(limit)}: the trace's models are {', '.join(sorted(models))}")
        parsed |= dict.fromkeys(
            [canonical(model)] if model else sorted(models), int(parse_option(Count, count, "--itpm"))
        )
    return parsed


def peak_minutes(limits: dict[str, int], baseline: Outcome, advised: Outcome) -> list[PeakMinute]:
    return [
        PeakMinute(model, limit, _peak(baseline, model, cached=False), _peak(baseline, model), _peak(advised, model))
        for model, limit in limits.items()
    ]


def _peak(outcome: Outcome, model: str, cached: bool = True) -> int:
    """Over any 60 seconds."""
    trace, ledger = outcome.trace, outcome.ledger
    own = np.stack([trace.requests["time_us"], np.arange(len(trace)), ledger.read, ledger.prompt], axis=1)
    calls = np.concatenate([own, outcome.pings]) if cached else own
    time_us, request, read, prompt = calls[np.argsort(calls[:, 0], kind="stable")].T
    exempt = ~by_model(trace, lambda rules: rules.reads_count_to_limits)[request] & cached
    of_model = np.array([m.canonical == model for m in trace.models])[trace.requests["model"][request]]
    totals = np.append(0, ((prompt - read * exempt) * of_model).cumsum())
    return int((totals[1:] - totals[np.searchsorted(time_us, time_us - 60 * MICROS, "right")]).max())
