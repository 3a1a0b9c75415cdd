"""Why did it miss, and where exactly did the prompt change?"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from sim.figures import Ints, Loss, ratio
from sim.hosted.policies import route_name
from sim.hosted.what_if import Outcome, WhatIf
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.explain.findings import Finding, find
from sim.studies.run.hosted import Run, summarise
from sim.studies.run.sharing import Sharing
from sim.trace.load import Traces, on_api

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


def _versions(outcome: Outcome, sharing: Sharing) -> tuple[list[Version], list[Window]]:
    trace, ledger, (nodes, which) = outcome.trace, outcome.ledger, sharing.prefixes
    time_s = trace.times_s()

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
