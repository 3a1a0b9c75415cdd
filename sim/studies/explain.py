"""Why did it miss, and where exactly did the prompt change?"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from sim import _core
from sim.drift.diagnosis import diagnose
from sim.drift.sources import read_sources
from sim.errors import InputError
from sim.figures import Ints, Loss, ratio
from sim.hosted.policies import route_name
from sim.hosted.what_if import Outcome, WhatIf
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.findings import Finding, find
from sim.studies.hosted_run import Run, summarise
from sim.studies.sharing import Sharing
from sim.trace.blocks import Refusal
from sim.trace.load import Traces, on_api
from sim.units import MICROS

_MOST_VERSIONS = 20
_WINDOWS = 24


class Version(Struct):
    """A head: the tools and system prompt of some requests. Those with no name are all the rarer ones together."""

    name: str | None
    versions: int
    routes: list[str]
    tokens: int
    first_s: float
    last_s: float
    requests: int
    hit_rate: float | None


class Window(Struct):
    start_s: float
    requests: int
    hit_rate: float | None
    versions: int
    by_version: dict[str, float | None]  # hit rates


class Explanation(Struct, kw_only=True):
    """The figures of `sim explain --json`. docs/results.md defines each."""

    requests: int
    cost: float
    hit_rate: float
    findings: list[Finding]
    unavoidable_cost: float
    small_cost: float
    causes: dict[str, Loss]
    versions: list[Version]
    timeline: list[Window]
    assumptions: list[str]


class Marker(Struct):
    place: str
    tokens: int
    ttl: str
    fate: str


class RequestView(Struct, kw_only=True):
    request: int
    file: str | None
    line: int
    time_s: float
    model: str
    session: str | None
    route: str | None
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    recorded_read_tokens: int | None
    cause: str
    refusal: str | None
    lost_tokens: int
    lost_cost: float
    gap_s: float | None  # since the longest prefix that it shares was last sent
    markers: list[Marker]
    predecessor: int | None = None
    kind: str | None = None
    place: str | None = None
    character: int | None = None
    old: str | None = None  # prompt text, and only when asked for
    new: str | None = None
    assumptions: list[str]


@dataclass(frozen=True)
class Explained:
    summary: Explanation
    run: Run
    causes: set[str]  # for a gate: all but a new question, and a first sight below the minimum


def explain(
    traffic: Traces, scenario: Scenario | None = None, with_text: bool = False, progress: Progress = silent
) -> Explained:
    """`with_text` adds an excerpt of the prompt to each finding of drift. Raises InputError."""
    trace, scenario = on_api(traffic, scenario, progress)
    outcome = WhatIf(trace).run(scenario, progress)
    run, sharing = summarise(outcome, scenario), Sharing(outcome.trace)
    found = find(outcome, scenario, sharing, progress)
    versions, timeline = _versions(outcome, sharing)
    notes = []
    if trace.requests["inferred"].any():
        notes.append("Counters show expiry, races and changes of model, but not where a prompt changed or why.")
    if any(f.place and f.cause != "model_changed" for f in found.ranked) and not trace.can_reread:
        notes.append("There is no prompt text to read again, so changes are placed by block, and not all are named.")
    summary = Explanation(
        requests=len(trace),
        cost=run.summary.cost,
        hit_rate=run.summary.hit_rate,
        findings=[finding if with_text else structs.replace(finding, old=None, new=None) for finding in found.ranked],
        unavoidable_cost=found.unavoidable_cost,
        small_cost=found.small_cost,
        causes=run.summary.causes,
        versions=versions,
        timeline=timeline,
        assumptions=[*notes, *run.summary.assumptions],
    )
    return Explained(summary, run, found.causes)


def explain_request(
    traffic: Traces,
    request: int,
    scenario: Scenario | None = None,
    with_text: bool = False,
    progress: Progress = silent,
) -> RequestView:
    """One request, numbered as `sim run --requests` does. Raises InputError."""
    trace, scenario = on_api(traffic, scenario, progress)
    if not 0 <= request < len(trace):
        raise InputError(f"--request {request}: the trace has requests 0 to {len(trace) - 1}")
    outcome = WhatIf(trace).run(scenario, progress)
    trace, ledger, served = outcome.trace, outcome.ledger, outcome.replay.outcomes[request]
    row, gap_s = trace.requests[request], Sharing(trace).gap_s[request]
    view = RequestView(
        request=request,
        file=trace.name(row["file"]),
        line=int(row["line"]),
        time_s=int(row["time_us"] - trace.requests["time_us"][0]) / MICROS,
        model=trace.models[row["model"]].name,
        session=trace.name(row["session"]),
        route=trace.name(row["route"]),
        input_tokens=int(ledger.plain[request]),
        cache_read_input_tokens=int(ledger.read[request]),
        cache_creation_input_tokens=int(ledger.written[request]),
        recorded_read_tokens=int(row["recorded_read"]) if row["recorded_read"] >= 0 else None,
        cause=_core.CAUSES[served["cause"]],
        refusal=Refusal(row["refusal"]).reason if row["refusal"] else None,
        lost_tokens=int(served["lost"]),
        lost_cost=float(ledger.lost_cost(outcome.replay.outcomes)[request]),
        gap_s=None if np.isnan(gap_s) else float(gap_s),
        markers=_markers(outcome, request, progress),
        assumptions=[*trace.assumptions, *outcome.evidence.assumptions],
    )
    changes = trace.changes[trace.changes["request"] == request]
    for change, found in zip(changes, diagnose(trace, changes, progress), strict=True):
        view.predecessor, view.kind, view.place = int(change["predecessor"]), found.kind, found.place
        view.character = found.character
        view.old, view.new = (found.old, found.new) if with_text else (None, None)
    return view


def _markers(outcome: Outcome, request: int, progress: Progress) -> list[Marker]:
    trace, row, served = outcome.trace, outcome.trace.requests[request], outcome.replay.outcomes[request]
    rules, markers = (
        trace.models[row["model"]].rules,
        trace.markers[row["first_marker"] :][: row["marker_count"]].tolist(),
    )
    sources = read_sources(trace, {request: {depth for depth, _ in markers if depth}}, progress)
    shown = []
    for depth, is_long in markers:
        tokens = int(min(trace.tree.end(trace.tree.ancestor(row["tip"], depth)), row["prompt_tokens"]))
        cached = tokens <= served["read"] + served["written_short"] + served["written_long"]
        fate = "read" if tokens <= served["read"] else "written" if cached else "not cached"
        fate = f"below the minimum of {rules.minimum_tokens:,}" if tokens < rules.minimum_tokens else fate
        place = sources[request, depth].path if (request, depth) in sources else f"block {depth - 1}"
        ttl = str(rules.long_ttl if is_long and rules.long_ttl else rules.ttl)
        shown.append(Marker("(implied)" if row["by_prefix"] else place, tokens, ttl, fate))
    return shown


def _versions(outcome: Outcome, sharing: Sharing) -> tuple[list[Version], list[Window]]:
    trace, ledger, (nodes, which) = outcome.trace, outcome.ledger, sharing.prefixes
    time_s = (trace.requests["time_us"] - trace.requests["time_us"][0]) / MICROS

    def hit_rate(requests: Ints) -> float | None:
        return ratio(ledger.read[requests].sum(), ledger.prompt[requests].sum())

    def version(name: str | None, requests: Ints) -> Version:
        routes = [route_name(trace, index) for index in np.unique(trace.requests["route"][requests]).tolist()]
        tokens = int(np.median(trace.tree.end(nodes[which[requests]])))
        first_s, last_s = time_s[requests[[0, -1]]].tolist()
        return Version(
            name, len(np.unique(which[requests])), routes, tokens, first_s, last_s, len(requests), hit_rate(requests)
        )

    named = {f"prefix {number + 1}": requests for number, requests in sorted(sharing.commonest(_MOST_VERSIONS))}
    rest = np.setdiff1d(np.arange(len(trace)), np.concatenate([np.empty(0, int), *named.values()]))
    versions = [version(name, requests) for name, requests in named.items()]
    if len(rest):
        versions.append(version(None, rest))
        named["others"] = rest

    width_s = max(time_s[-1], 1e-6) / _WINDOWS
    window = np.minimum(time_s // width_s, _WINDOWS - 1)
    timeline = [
        Window(
            float(index * width_s),
            len(requests := np.flatnonzero(window == index)),
            hit_rate(requests),
            len(np.unique(which[requests])),
            {name: hit_rate(own[window[own] == index]) for name, own in named.items() if index in window[own]},
        )
        for index in range(_WINDOWS)
    ]
    return sorted(versions, key=lambda found: found.first_s), timeline
