"""Which changes pay, and by how much?"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from sim.columns import distinct
from sim.errors import InputError, shown
from sim.executor import executor
from sim.figures import Seconds
from sim.hosted.what_if import Simulation, simulate
from sim.policy import Policy
from sim.progress import Progress, silent
from sim.prompt.edits import Keeps, Normalizations
from sim.prompt.edits.edit import Edit, Stage
from sim.scenario import Scenario
from sim.studies.advise import economics
from sim.studies.advise.moves import Moves, instructions
from sim.studies.advise.search import Choice, Search, Study
from sim.studies.explain.findings import Finding, Findings, find
from sim.studies.explain.remedies import REMEDIES
from sim.studies.run.hosted import Basis, HostedRun, summarise
from sim.studies.run.sharing import Sharing
from sim.trace.load import Traces, on_api, read_trace
from sim.trace.trace import Trace
from sim.units import counted, some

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
    basis: Basis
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
    run: HostedRun  # the baseline


class _Option(NamedTuple):
    title: str
    choice: Choice


def advise(
    traffic: Traces,
    scenario: Scenario | None = None,
    input_limits: Iterable[str] = (),
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Advised:
    """`input_limits` are tokens a minute, as `400k` or `MODEL=400k`. Raises InputError."""
    trace, scenario = on_api(traffic, scenario, progress, scheduler)
    _check_rules_are_known(trace)
    limits = economics.parse_limits(list(input_limits), {model.canonical for model in trace.models_in_use().values()})
    baseline = simulate(trace, scenario, progress)
    run, sharing = summarise(baseline), Sharing(baseline.trace)
    found = find(baseline, sharing, progress)
    drifts = [structs.replace(finding, old=None, new=None) for finding in found.ranked if _needs_a_fix(finding)]
    fixes = _fixes(found, scenario)
    normalizations = [fix.choice.normalize for fix in fixes.values() if fix.choice.normalize]
    study = _study(baseline, _normalized(trace, scenario, normalizations, progress, scheduler))
    moves = Moves(trace, baseline.ledger.rates, Keeps.union(*(fix.choice.everywhere.keep for fix in fixes.values())))
    discounts = bool(trace.requests.inferred.any()) and scenario.logs.carry_misses

    with executor(study, scheduler, len(trace) < _SMALL_REQUESTS, progress) as run_all:
        search = Search(study, run_all)
        options = _single_changes(search, moves, fixes)
        combined = _combination(search, moves, [option.choice for option in options.values()], study)
        options["combination"] = _Option("Combining changes", combined)
        lines = [_priced(name, option, search, study, discounts) for name, option in options.items()]

    advice = sorted(filter(_pays, lines), key=lambda line: -line.saving)
    singles = [line for line in advice if line.name != "combination"]
    if singles and advice[0].saving - singles[0].saving < _LEAST_SAVING * run.summary.cost:
        advice = singles
    best = study.simulate(options[advice[0].name].choice) if advice and limits else baseline
    variants = {_prompts_of(choice): choice for choice in reversed(search.choices())}
    floors = [economics.floor(study.simulate(choice)) for choice in variants.values()]
    had_effect = {line.name for line in lines if abs(line.share) > 1e-4}
    summary = AdviceSummary(
        requests=len(trace),
        basis=run.summary.basis,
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


def _check_rules_are_known(trace: Trace) -> None:
    models = trace.models_in_use().values()
    if all(model.rules.is_assumed for model in models):
        raise InputError(
            f"no cache rules are known for {some(sorted({shown(model.canonical) for model in models}))}, so no saving "
            "can be promised. sim run gives the recorded bill. If you know the rules, give them with --rules"
        )


def _needs_a_fix(finding: Finding) -> bool:
    """Whether it is drift, or a miss that the rules do not predict, so that no TTL or marker cures it."""
    return bool(finding.place or finding.evidence or finding.cause == "unexplained") and finding.kind != "ttl_fell"


def _fixes(found: Findings, scenario: Scenario) -> dict[str, _Option]:
    """One for each kind of drift that an edit takes out, on top of what the scenario takes out already."""
    edits_by_kind: dict[str, list[Edit]] = {}
    for finding, edit in zip(found.ranked, found.edits, strict=True):
        if edit:
            edits_by_kind.setdefault(finding.kind, []).append(edit)
    fixes, normalizations = {}, 0
    for kind, edits in edits_by_kind.items():
        if edits[0].stage == Stage.TEXT:
            choice = Choice(normalize=Normalizations.union(scenario.client.normalize, edits))
            normalizations += 1
            if normalizations > _MOST_NORMALIZATIONS:  # each takes another reading of the log
                continue
        else:
            choice = Choice(Policy(keep=Keeps.union(scenario.client.keep, edits)))
        fixes[f"fix_{kind}"] = _Option(REMEDIES[kind].advice or f"Removing the {kind.replace('_', ' ')} drift", choice)
    return fixes


def _normalized(
    trace: Trace, scenario: Scenario, normalizations: list[Normalizations], progress: Progress, scheduler: str | None
) -> dict[Normalizations | None, Trace]:
    """The trace as it is, then read again with each of these, and last with all of them."""
    traces: dict[Normalizations | None, Trace] = {None: trace}
    for normalize in dict.fromkeys([*normalizations, Normalizations.union(*normalizations)] if normalizations else []):
        edited = structs.replace(scenario, client=structs.replace(scenario.client, normalize=normalize))
        traces[normalize] = read_trace(trace.files, edited, progress, scheduler, trace.file_sizes)
        if len(traces[normalize]) != len(trace):
            raise InputError("the log changed while it was being read; advise on a copy of it")
    return traces


def _study(baseline: Simulation, traces: dict[Normalizations | None, Trace]) -> Study:
    trace = baseline.trace
    indices = distinct(trace.requests.route)
    names, route = list(map(trace.route_name, indices)), np.searchsorted(indices, trace.requests.route)
    dearest = np.argsort(-np.bincount(route, baseline.ledger.cost()), kind="stable").tolist()
    uses = Counter(names)
    own = [index for index in dearest if uses[names[index]] == 1 and _can_be_set(names[index])][:_MOST_ROUTES]
    group = np.full(len(names), len(own))
    group[own] = np.arange(len(own))
    held_out = np.zeros(len(trace), np.int64)
    if len(trace) >= _LONG_REQUESTS and trace.duration_s >= _LONG_S:
        held_out[len(trace) // 2 :] = 1
    return Study(traces, baseline.scenario, baseline.audit, [names[index] for index in own], group[route], held_out)


def _can_be_set(route: str) -> bool:
    """Whether the name survives being written in --set."""
    return route.isprintable() and route == route.strip(" \"'") and "=" not in route


def _single_changes(search: Search, moves: Moves, fixes: dict[str, _Option]) -> dict[str, _Option]:
    families = {f"ttl_{policy.ttl}": (f"A TTL of {policy.ttl}", [policy]) for policy in moves.lifetimes} | {
        "mixed_ttl": ("A long TTL on the first markers only", moves.mixed_lifetimes()),
        "keep_alive": ("Keep-alive pings", moves.pings()),
        "hold_bursts": ("Holding bursts", moves.holds),
        "prewarm": ("Pre-warming", moves.prewarms),
        "no_caching": ("No caching", moves.no_caching),
    }
    options = {
        name: _Option(title, search.best_of(policies, title))
        for name, (title, policies) in families.items()
        if policies
    }
    options["markers"] = _Option("Move the markers", search.descend(Choice(), moves.placements, "Moving markers"))
    for name, (title, choice) in fixes.items():
        options[name] = _Option(title, choice if choice.normalize else search.best_of([choice.everywhere], title))
    return options


def _combination(search: Search, moves: Moves, singles: list[Choice], study: Study) -> Choice:
    """From several starts, since the best single change can be a dead end."""
    stage = "Combining changes"
    ranked = sorted(singles, key=lambda choice: search.tried([choice])[0].tuning_cost)
    normalize = list(study.traces)[-1]  # every kind at once
    fresh = [[Choice(policy, normalize=normalize) for policy in group] for group in moves.fresh_starts()]
    starts = [ranked[0]._replace(normalize=normalize), *(search.cheapest(group, stage) for group in fresh)]
    ends = [search.descend(start, moves.all, stage) for start in dict.fromkeys(starts)]
    return search.simplified(search.cheapest([ranked[0], *ends], stage), stage)


def _priced(name: str, option: _Option, search: Search, study: Study, discounts: bool) -> Advice:
    choice = option.choice
    base, tried = search.tried([Choice(), choice])
    undiscounted = search.tried([c._replace(undiscounted=True) for c in (Choice(), choice)]) if discounts else None
    saving, span_s = base.cost - tried.cost, study.traces[None].duration_s
    later = float(base.costs[:, 1].sum())
    held_out = later - float(tried.costs[:, 1].sum()) if later else None
    return Advice(
        name=name,
        title=option.title,
        set=_settings(choice),
        cost=tried.cost,
        saving=saving,
        share=saving / base.cost if base.cost else 0.0,
        monthly_saving=saving * MONTH_S / span_s if span_s >= _DAY_S else None,
        held_out_saving=held_out,
        held_out_share=None if held_out is None else held_out / later,
        undiscounted_saving=undiscounted[0].cost - undiscounted[1].cost if undiscounted else None,
        ttft_s=tried.ttft_s,
        ttft_change_s=(tried.ttft_s.mean or 0.0) - (base.ttft_s.mean or 0.0),
        edits=_instructions(choice),
    )


def _settings(choice: Choice) -> list[str]:
    """For --set."""
    sections = {"client": choice.everywhere} | {f"routes.{route}": policy for route, policy in choice.routes}
    settings = [
        f"{section}.{key}={str(value).lower()}"
        for section, policy in sections.items()
        for key, value in policy.settings().items()
    ]
    return [*settings, f"client.normalize={choice.normalize}"] if choice.normalize else settings


def _instructions(choice: Choice) -> list[str]:
    by_opening = {"": choice.everywhere} | {f"On {route}: ": policy for route, policy in choice.routes}
    sentences = [
        opening + " ".join(instructions(policy)) for opening, policy in by_opening.items() if instructions(policy)
    ]
    return sentences + [edit.instruction for edit in choice.normalize or ()]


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
