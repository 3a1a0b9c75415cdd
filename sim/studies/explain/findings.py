"""Groups the misses that have one root."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from sim import _core
from sim.figures import Floats, Ints
from sim.hosted.markers import by_model
from sim.hosted.policies import route_name
from sim.hosted.what_if import Outcome
from sim.latency.first_token import Timing
from sim.progress import Progress
from sim.prompt.blocks import Refusal
from sim.scenario import Scenario
from sim.studies.explain.diagnosis import Diagnosis, diagnose
from sim.studies.explain.remedies import REMEDIES, normalization
from sim.studies.run.sharing import Sharing

LEAST_SHARE = 0.002  # of the bill, for a finding
_FIRST_CHANGE = _core.CAUSES.index("model_changed")


class Finding(Struct, kw_only=True, omit_defaults=True):
    cause: str
    kind: str
    title: str
    place: str | None = None
    character: int | None = None
    requests: int
    tokens: int
    cost: float
    share: float  # of the whole bill
    latency_s: float  # lost, in all
    routes: list[str]  # dearest first
    examples: list[int]  # requests
    fix: str
    set: list[str] | None = None  # that tries the fix
    old: str | None = None  # prompt text, and only when asked for
    new: str | None = None


@dataclass(frozen=True)
class Findings:
    ranked: list[Finding]
    unavoidable_cost: float  # of misses after a gap that no TTL spans
    small_cost: float  # of roots below LEAST_SHARE
    causes: set[str]  # of every root, however small


def find(outcome: Outcome, scenario: Scenario, sharing: Sharing, progress: Progress) -> Findings:
    trace, outcomes = outcome.trace, outcome.replay.outcomes
    cause, cost, bill = outcomes["cause"], outcome.ledger.lost_cost(outcomes), float(outcome.ledger.cost().sum())
    longest_s = by_model(trace, lambda rules: float(rules.longest_ttl))
    unavoidable = (cause == _core.CAUSES.index("expired")) & (sharing.gap_s >= longest_s)
    missed = (cause > 0) & (outcomes["lost"] > 0) & ~unavoidable & (trace.requests["refusal"] != Refusal.LOGGED_ERROR)

    changes = trace.changes[missed[trace.changes["request"]] & (cause[trace.changes["request"]] >= _FIRST_CHANGE)]
    changes = changes[~changes["new_question"]]
    diagnoses = dict(zip(changes["request"].tolist(), diagnose(trace, changes, progress), strict=True))
    roots: defaultdict[tuple[int, str, str], list[int]] = defaultdict(list)
    for request, found in diagnoses.items():
        # The same fault in a growing conversation is at another message each time.
        place = re.sub(r"\d+", "", found.place) if _core.CAUSES[cause[request]] == "messages_changed" else found.place
        roots[int(cause[request]), found.kind, "" if found.kind in ("tool_order", "tool_set") else place].append(
            request
        )
    for code in np.unique(cause[missed & (cause < _FIRST_CHANGE)]).tolist():
        roots[code, _core.CAUSES[code], ""] = np.flatnonzero(missed & (cause == code)).tolist()

    latency_s = _latency_lost(outcome, scenario, np.flatnonzero(missed))
    findings = []
    for (code, kind, _), listed in roots.items():
        requests = np.array(listed)
        dearest = requests[np.argsort(-cost[requests], kind="stable")]
        routes = np.bincount(trace.requests["route"][requests] + 1, cost[requests] + 1e-12)
        finding = Finding(
            cause=_core.CAUSES[code],
            kind=kind,
            title=REMEDIES[kind].title,
            requests=len(requests),
            tokens=int(outcomes["lost"][requests].sum()),
            cost=float(cost[requests].sum()),
            share=float(cost[requests].sum()) / bill if bill else 0.0,
            latency_s=float(latency_s[requests].sum()),
            routes=[
                route_name(trace, index - 1) for index in np.argsort(-routes, kind="stable").tolist() if routes[index]
            ],
            examples=dearest[:3].tolist(),
            fix=REMEDIES[kind].fix,
        )
        findings.append(
            _placed(finding, [diagnoses[r] for r in dearest.tolist()], outcome) if code >= _FIRST_CHANGE else finding
        )
    findings.sort(key=lambda finding: (-finding.cost, -finding.tokens))
    ranked = [finding for finding in findings if finding.share >= LEAST_SHARE or finding.cause == "rejected"]
    small_cost = sum(finding.cost for finding in findings if finding not in ranked)
    causes = {finding.cause for finding in findings} | ({"expired"} if unavoidable.any() else set())
    return Findings(ranked, float(cost[unavoidable].sum()), small_cost, causes)


def _placed(finding: Finding, diagnoses: list[Diagnosis], outcome: Outcome) -> Finding:
    """At its commonest place."""
    (place, character), _ = Counter((found.place, found.character) for found in diagnoses).most_common(1)[0]
    shown = next((d for d in diagnoses if (d.place, d.character) == (place, character) and d.new), diagnoses[0])
    settings, keep = None, REMEDIES[finding.kind].keep
    if fix := normalization(diagnoses):
        settings = [f"client.normalize={fix}"]
    elif keep and not outcome.trace.requests["inferred"][finding.examples[0]]:
        settings = [f"client.keep={keep}"]
    return structs.replace(finding, place=place, character=character, set=settings, old=shown.old, new=shown.new)


def _latency_lost(outcome: Outcome, scenario: Scenario, requests: Ints) -> Floats:
    replayed, trace = outcome.replay, outcome.trace
    timings = {index: Timing(model, scenario).ttft_s for index, model in trace.models_in_use().items()}
    columns = (trace.requests["model"], replayed.prompt_tokens, replayed.outcomes["read"], replayed.outcomes["lost"])
    seconds = np.zeros(len(trace))
    seconds[requests] = [
        timings[model](prompt, read) - timings[model](prompt, min(read + lost, prompt))
        for model, prompt, read, lost in zip(*(column[requests].tolist() for column in columns), strict=True)
    ]
    return seconds
