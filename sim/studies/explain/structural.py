"""Names the faults in a prompt's structure, which no comparison of two requests shows.

A question ahead of a shared document looks like a new request, and loses nothing that had been cached. So such a
fault is learnt from many requests, and its cost is what a replay of the fix would read.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from sim._core import Cause
from sim.hosted.what_if import Simulation, WhatIf
from sim.progress import Progress
from sim.studies.explain.findings import LEAST_SHARE, Finding, Root, finding_of
from sim.studies.explain.remedies import REMEDIES, fix_of
from sim.studies.structure import learn, proposal_of
from sim.studies.structure.plans import Plan
from sim.trace.as_logged import read_again


def with_structure(
    findings: list[Finding], vague: list[Finding], simulation: Simulation, progress: Progress
) -> list[Finding]:
    """Dearest first. Those that are `vague` say only that some text changed, and get a better name if there is one."""
    unseen = []
    for plan in learn(simulation, progress).best:
        if settings := proposal_of("", [plan], simulation).settings():
            named = [_named(finding, finding in vague, plan, settings, simulation) for finding in findings]
            unseen += [plan] if named == findings else []
            findings = named
    if unseen:
        findings = findings + _replayed(unseen, simulation, progress)
    return sorted(findings, key=lambda finding: (-finding.cost, -finding.tokens))


def _named(finding: Finding, is_vague: bool, plan: Plan, settings: list[str], simulation: Simulation) -> Finding:
    trace, kind = simulation.trace, plan.fault.kind
    if finding.evidence or finding.routes[0] not in map(trace.route_name, plan.routes):
        return finding
    # A plan cannot make the tools' own text steady, and only a side call's changes what is sent in their place.
    is_same_part = finding.cause == _cause(plan).name.lower() or kind == "side_call"
    if is_vague and is_same_part and kind != "below_minimum":
        fix = fix_of(kind, trace.dialect_of(finding.examples[0]))
        finding = structs.replace(finding, kind=kind, title=REMEDIES[kind].title, fix=fix)
    return structs.replace(finding, set=settings) if finding.kind == kind else finding


def _cause(plan: Plan) -> Cause:
    if plan.fault.kind == "below_minimum":
        return Cause.BELOW_MINIMUM
    return Cause.SYSTEM_CHANGED if plan.fault.place.startswith("system") else Cause.MESSAGES_CHANGED


def _replayed(plans: list[Plan], simulation: Simulation, progress: Progress) -> list[Finding]:
    """Each has the tokens that its fix would read, beyond those that other findings have."""
    scenario = proposal_of("", plans, simulation).over(simulation.scenario)
    trace = read_again(simulation.trace, scenario, progress)
    mended, was = WhatIf(trace, scenario, simulation.audit).simulate(progress=progress), simulation.outcomes
    could_read = np.minimum(mended.outcomes.read, simulation.ledger.prompt)
    lost = (could_read - was.read - was.lost).clip(0)
    long = np.minimum(lost, was.written_long - was.lost_long).clip(0)
    short = np.minimum(lost - long, was.written_short - was.lost_short).clip(0)
    losing = replace(simulation, outcomes=replace(was, lost=lost, lost_short=short, lost_long=long))
    costs, bill = simulation.ledger.lost_cost(losing.outcomes), float(simulation.ledger.cost().sum())

    findings = []
    for plan in plans:
        is_own = np.isin(simulation.trace.requests.route, plan.routes)
        requests = np.flatnonzero(is_own & (lost > 0))
        pays = mended.ledger.cost()[is_own].sum() < simulation.ledger.cost()[is_own].sum()
        if pays and len(requests):
            finding = finding_of(losing, Root(_cause(plan), plan.fault.kind, requests, []), costs[requests], bill)
            settings = proposal_of("", [plan], simulation).settings()
            findings.append(structs.replace(finding, place=plan.fault.place, set=settings))
    return [finding for finding in findings if finding.share >= LEAST_SHARE]
