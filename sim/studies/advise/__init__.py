"""Which changes pay, and by how much?"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from sim.errors import InputError
from sim.executor import executor
from sim.figures import Seconds
from sim.hosted.policies import route_name
from sim.hosted.what_if import Outcome, WhatIf
from sim.progress import Progress, silent
from sim.scenario import Policy, Scenario
from sim.studies.advise import economics
from sim.studies.advise.moves import Moves, edits
from sim.studies.advise.search import Choice, Search, Study
from sim.studies.explain.findings import Finding, find
from sim.studies.explain.remedies import REMEDIES
from sim.studies.run.hosted import Run, summarise
from sim.studies.run.sharing import Sharing
from sim.trace.load import Traces, on_api, reread
from sim.trace.trace import Trace
from sim.units import counted

MONTH_S = 30 * 86_400

_LEAST_SAVING = 0.001  # of the bill
_MOST_ROUTES = 12
_MOST_NORMALIZATIONS = 4
_SMALL_REQUESTS = 1500
# Below these, the whole trace is used to choose, and no month is projected.
_LONG_REQUESTS, _LONG_S = 100, 4 * 3600
_DAY_S = 23 * 3600


class Figures(Struct, omit_defaults=True):
    cost: float
    ttft_s: Seconds | None = None


class Advice(Struct, kw_only=True):
    name: str
    title: str
    set: list[str]
    cost: float
    saving: float
    share: float  # of the whole bill
    monthly_saving: float | None
    held_out_saving: float | None  # on the part of the trace that it was not chosen on
    held_out_share: float | None
    undiscounted_saving: float | None  # if every hit that a longer life allows were to happen
    ttft_s: Seconds
    ttft_change_s: float  # in the mean
    edits: list[str]


class AdviceSummary(Struct, kw_only=True):
    """The figures of `sim advise --json`. docs/results.md defines each."""

    requests: int
    baseline: Figures
    floor: Figures
    advice: list[Advice]
    not_advised: list[Advice]
    not_replayed: list[Finding]
    break_even: list[economics.BreakEven]
    peak_minutes: list[economics.PeakMinute]
    assumptions: list[str]


@dataclass(frozen=True)
class Advised:
    summary: AdviceSummary
    run: Run  # the baseline


def advise(
    traffic: Traces,
    scenario: Scenario | None = None,
    input_limits: Iterable[str] = (),
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Advised:
    """`input_limits` are tokens a minute, as `400k` or `MODEL=400k`. Raises InputError."""
    trace, scenario = on_api(traffic, scenario, progress)
    limits = economics.parse_limits(list(input_limits), {model.canonical for model in trace.models_in_use().values()})
    baseline = WhatIf(trace).run(scenario, progress)
    run, sharing = summarise(baseline, scenario), Sharing(baseline.trace)
    drifts = [finding for finding in find(baseline, scenario, sharing, progress).ranked if finding.place]
    drifts = [structs.replace(finding, old=None, new=None) for finding in drifts]
    fixes = _fixes(drifts, scenario)
    study = _study(
        baseline, trace, scenario, [choice.normalize for _, choice in fixes.values() if choice.normalize], progress
    )
    moves = Moves(
        trace,
        baseline.ledger.rates,
        sorted({choice.everywhere.keep for _, choice in fixes.values() if choice.everywhere.keep}),
    )

    with executor(study, scheduler, len(trace) < _SMALL_REQUESTS, progress) as run_all:
        search = Search(study, run_all)
        changes = _single_changes(search, moves, fixes)
        changes["combination"] = (
            "Combining changes",
            _combination(search, moves, [c for _, c in changes.values()], study),
        )
        discounts = bool(trace.requests["inferred"].any()) and scenario.logs.carry_misses
        lines = [_priced(name, title, choice, search, study, discounts) for name, (title, choice) in changes.items()]

    advice = sorted(filter(_pays, lines), key=lambda line: -line.saving)
    singles = [line for line in advice if line.name != "combination"]
    if singles and advice[0].saving - singles[0].saving < _LEAST_SAVING * run.summary.cost:
        advice = singles
    best = study.outcome(changes[advice[0].name][1]) if advice else baseline
    variants = {_prompts_of(choice): choice for choice in reversed(search.choices())}
    floors = [economics.floor(outcome, Sharing(outcome.trace)) for outcome in map(study.outcome, variants.values())]
    had_effect = {line.name for line in lines if abs(line.share) > 1e-4}
    summary = AdviceSummary(
        requests=len(trace),
        baseline=Figures(run.summary.cost, run.summary.ttft_s),
        floor=Figures(min(floors)),
        advice=advice,
        not_advised=[line for line in lines if not _pays(line) and line.name in had_effect - {"combination"}],
        not_replayed=[finding for finding in drifts if not finding.set or f"fix_{finding.kind}" not in had_effect],
        break_even=economics.break_evens(baseline, sharing),
        peak_minutes=economics.peak_minutes(limits, baseline, best),
        assumptions=[*_describe(study, discounts), *run.summary.assumptions],
    )
    return Advised(summary, run)


def _fixes(drifts: list[Finding], scenario: Scenario) -> dict[str, tuple[str, Choice]]:
    """One for each kind of drift that a setting takes out, on top of what the scenario takes out already."""
    values: dict[str, list[str]] = {}
    for finding in drifts:
        for setting in finding.set or ():
            values.setdefault(finding.kind, []).append(setting.partition("=")[2])
    fixes: dict[str, tuple[str, Choice]] = {}
    for kind, listed in values.items():
        title = REMEDIES[kind].advice or f"Removing the {kind.replace('_', ' ')} drift"
        if keep := REMEDIES[kind].keep:
            choice = Choice(Policy(keep=_union([scenario.client.keep, keep])))
        else:
            choice = Choice(normalize=_union([scenario.client.normalize, *listed]))
        if sum(bool(c.normalize) for _, c in fixes.values()) < _MOST_NORMALIZATIONS or not choice.normalize:
            fixes[f"fix_{kind}"] = title, choice
    return fixes


def _union(lists: Iterable[str | None]) -> str:
    return ",".join(sorted({item for listed in lists if listed for item in listed.split(",")}))


def _study(baseline: Outcome, trace: Trace, scenario: Scenario, normalizations: list[str], progress: Progress) -> Study:
    traces: dict[str | None, Trace] = {None: trace}
    for normalize in dict.fromkeys([*normalizations, _union(normalizations)] if normalizations else []):
        client = structs.replace(scenario.client, normalize=normalize)
        traces[normalize] = reread(trace, structs.replace(scenario, client=client), progress)
        if len(traces[normalize]) != len(trace):
            raise InputError("the log changed while it was being read; advise on a copy of it")

    rows = trace.requests
    indices, route = np.unique(rows["route"], return_inverse=True)
    names = [route_name(trace, index) for index in indices.tolist()]
    dearest = np.argsort(-np.bincount(route, baseline.ledger.cost()), kind="stable").tolist()
    # A name must survive being written in --set.
    own = [r for r in dearest if names[r].isprintable() and names[r] == names[r].strip(" \"'") and "=" not in names[r]]
    own = [r for r in own if names.count(names[r]) == 1][:_MOST_ROUTES]
    group = np.full(len(names), len(own))
    group[own] = np.arange(len(own))
    is_long = len(rows) >= _LONG_REQUESTS and trace.duration_s >= _LONG_S
    held_out = (np.arange(len(rows)) >= len(rows) // 2) * is_long
    return Study(traces, scenario, [names[r] for r in own], group[route], held_out.astype(np.int64))


def _single_changes(
    search: Search, moves: Moves, fixes: dict[str, tuple[str, Choice]]
) -> dict[str, tuple[str, Choice]]:
    options = {f"ttl_{policy.ttl}": (f"A TTL of {policy.ttl}", [policy]) for policy in moves.lifetimes} | {
        "mixed_ttl": ("A long TTL on the first markers only", moves.mixed_lifetimes()),
        "keep_alive": ("Keep-alive pings", moves.pings()),
        "hold_bursts": ("Holding bursts", moves.holds),
        "prewarm": ("Pre-warming", moves.prewarms),
        "no_caching": ("No caching", moves.no_caching),
    }
    changes = {name: (title, search.best_of(listed, title)) for name, (title, listed) in options.items() if listed}
    changes["markers"] = "Move the markers", search.descend(Choice(), moves.placements, "Moving markers")
    for name, (title, choice) in fixes.items():
        changes[name] = title, choice if choice.normalize else search.best_of([choice.everywhere], title)
    return changes


def _combination(search: Search, moves: Moves, singles: list[Choice], study: Study) -> Choice:
    """From several starts, since the best single change can be a dead end."""
    stage = "Combining changes"
    ranked = sorted(singles, key=lambda choice: search.tried([choice])[0].tuning_cost)
    normalize = list(study.traces)[-1]  # every kind at once
    fresh = [[Choice(policy, normalize=normalize) for policy in group] for group in moves.fresh_starts()]
    starts = [ranked[0]._replace(normalize=normalize), *(search.cheapest(group, stage) for group in fresh)]
    ends = [search.descend(start, moves.all, stage) for start in dict.fromkeys(starts)]
    return search.simplified(search.cheapest([ranked[0], *ends], stage), stage)


def _priced(name: str, title: str, choice: Choice, search: Search, study: Study, discounts: bool) -> Advice:
    base, tried = search.tried([Choice(), choice])
    undiscounted = search.tried([c._replace(undiscounted=True) for c in (Choice(), choice)]) if discounts else None
    saving, span_s = base.cost - tried.cost, study.traces[None].duration_s
    later = float(base.costs[:, 1].sum())
    held_out = later - float(tried.costs[:, 1].sum()) if later else None
    policies = [("client", choice.everywhere), *((f"routes.{route}", policy) for route, policy in choice.routes)]
    settings = [
        f"{section}.{key}={str(value).lower()}"
        for section, policy in policies
        for key, value in structs.asdict(policy).items()
        if value is not None
    ]
    sentences = [
        ("" if section == "client" else f"On {section.removeprefix('routes.')}: ") + " ".join(edits(policy))
        for section, policy in policies
        if edits(policy)
    ]
    for fix in choice.normalize.split(",") if choice.normalize else ():
        kind, _, place = fix.partition("@")
        sentences.append(f"{REMEDIES[kind].title} in {place}. {REMEDIES[kind].fix}")
    return Advice(
        name=name,
        title=title,
        set=settings + [f"client.normalize={choice.normalize}"] * bool(choice.normalize),
        cost=tried.cost,
        saving=saving,
        share=saving / base.cost if base.cost else 0.0,
        monthly_saving=saving * MONTH_S / span_s if span_s >= _DAY_S else None,
        held_out_saving=held_out,
        held_out_share=None if held_out is None else held_out / later,
        undiscounted_saving=undiscounted[0].cost - undiscounted[1].cost if undiscounted else None,
        ttft_s=tried.ttft_s,
        ttft_change_s=(tried.ttft_s.mean or 0.0) - (base.ttft_s.mean or 0.0),
        edits=sentences,
    )


def _pays(line: Advice) -> bool:
    also = (line.undiscounted_saving, line.held_out_saving)
    return line.share >= _LEAST_SAVING and all(saving is None or saving >= 0 for saving in also)


def _prompts_of(choice: Choice) -> object:
    """What tells the choices that send different prompts apart."""
    return choice.normalize, choice.everywhere.keep, frozenset((name, p.keep) for name, p in choice.routes if p.keep)


def _describe(study: Study, discounts: bool) -> list[str]:
    first = counted(int((study.held_out == 0).sum()), "request")
    sentences = [
        f"Values are chosen on the first {first}; the rest are the later traffic."
        if study.held_out.any()
        else "The trace is short, so values are chosen and scored on the same requests."
    ]
    if study.traces[None].duration_s >= _DAY_S:
        sentences.append("A month is 30 days at the trace's own mean rate.")
    if discounts:
        sentences.append("A change is advised only if it saves both with and without the discount on gained hits.")
    return sentences
