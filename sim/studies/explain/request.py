"""One request: its markers, its hit, and how it differs from its predecessor."""

import numpy as np
from msgspec import Struct

from sim import _core
from sim.errors import InputError
from sim.hosted.what_if import Outcome, WhatIf
from sim.progress import Progress, silent
from sim.prompt.blocks import Refusal
from sim.scenario import Scenario
from sim.studies.explain.block_text import read_sources
from sim.studies.explain.diagnosis import diagnose
from sim.studies.run.sharing import Sharing
from sim.trace.load import Traces, on_api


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
        time_s=float(trace.times_s()[request]),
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
