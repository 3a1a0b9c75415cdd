"""Puts together the steps that pay on a route, and the markers that go with them."""

from collections import Counter
from typing import NamedTuple

from sim.prompt.drafts.draft import TOOLS
from sim.prompt.edits.arrange.defer import DeferTools, can_defer
from sim.prompt.edits.arrange.freeze import REMINDERS, RESULTS, Freeze
from sim.prompt.edits.arrange.share import Share
from sim.prompt.edits.arrange.sort import Follow, Sort
from sim.prompt.edits.arrange.spots import Span
from sim.prompt.edits.markers import Places
from sim.studies.structure.marking import Marking
from sim.studies.structure.moving import move_steps
from sim.studies.structure.padding import pad_steps
from sim.studies.structure.reuse import ideal_cost, ideal_costs
from sim.studies.structure.sample import Sample, edited
from sim.studies.structure.sorting import unordered_span
from sim.studies.structure.splitting import split_steps
from sim.studies.structure.steps import LEAST_GAIN, Step, Trials, edits_of, holders_of

_LEAST_REQUESTS = 3
_LEAST_GAIN = 0.02  # of a plan, over the best markers alone
_WORTH_REMEMBERING = 0.05  # the gain for which an edit that remembers is preferred to one that need not
_MOST_SIDE_CALLS = 0.7  # of the requests
_BATCH_PERCENTS = (25, 50, 100)
_FREEZES = {RESULTS: "results_cut", REMINDERS: "reminder"}


class Plan(NamedTuple):
    routes: tuple[int, ...]  # several, if one has the side calls of another
    steps: list[Step]
    markers: dict[int, Places]  # by route
    fault: Step  # the step that gains most


class Plans(NamedTuple):
    """Each list has at most one plan for a route."""

    best: list[Plan]
    same_prompt: list[Plan]  # where the best changes what the model sees, these do not
    deferring: list[Plan]  # the best, with tools deferred as well


def make_plans(sample: Sample) -> Plans:
    plans = Plans([], [], [])
    for own, sharing in _groups(sample):
        if len(own) >= _LEAST_REQUESTS:
            _add_plans(plans, Trials(own), sharing)
    return plans


def _add_plans(plans: Plans, trials: Trials, sharing: list[Step]) -> None:
    splits = split_steps(trials.sample)
    steps = _best_steps(trials, splits, sharing)
    pads, deferral = list(pad_steps(trials.after(steps))), _deferral(trials.after(steps))
    if not (steps or pads or deferral):
        return
    _, cost = Marking(trials.after(_free(trials, steps))).best()
    best = _cheapest(trials, [steps, *([*steps, pad] for pad in pads)], cost)
    plans.best.extend(best)
    if not _free(trials, splits) and any(edit.changes_prompt for plan in best for edit in edits_of(plan.steps)):
        plans.same_prompt.extend(_cheapest(trials, [_needed(trials, splits)], cost))
    if deferral:
        plans.deferring.extend(_cheapest(trials, [[*steps, deferral]], cost))


def _groups(sample: Sample) -> list[tuple[Sample, list[Step]]]:
    """Each route by itself, but those that gain by sharing a head together, with the step that does so."""
    shared = edited(sample, [Share()])
    sides = [after for before, after in zip(sample, shared, strict=True) if before.outline.head != after.outline.head]
    heads = {
        id(side.outline.head[holder]) for side in sides for holder in side.outline.head if side.outline.head[holder]
    }
    together = {s.route for s in shared if any(id(blocks) in heads for blocks in s.outline.head.values())}
    groups = []
    own = [sampled for sampled in sample if sampled.route in together]
    are_few = len(sides) <= _MOST_SIDE_CALLS * len(own)  # else it is the conversation's own prompt that changes
    if own and are_few and ideal_cost(edited(own, [Share()])) < (1 - LEAST_GAIN) * ideal_cost(own):
        groups.append((own, [Step("side_call", "system", (Share(),))]))
    else:
        together = set()
    others = [route for route in dict.fromkeys(sampled.route for sampled in sample) if route not in together]
    return groups + [([sampled for sampled in sample if sampled.route == route], []) for route in others]


def _best_steps(trials: Trials, splits: list[Step], sharing: list[Step]) -> list[Step]:
    splits = [step for step in splits if trials.cost([step]) <= trials.cost([]) * (1 + LEAST_GAIN)]
    steps = _arranged(trials, splits)
    # A split renumbers the blocks after it, so the moves are looked for again to see whether they can do without it.
    kept = [step for step in splits if step in steps]
    for count in reversed(range(1, len(kept))):
        fewer = _arranged(trials, kept[:count])
        if _gain(trials, fewer) < _gain(trials, steps) - LEAST_GAIN * trials.cost(steps):
            break
        steps = fewer
    if sharing:  # before a fault is mended, a conversation's own requests can look like side calls
        options = [steps, [*steps, *sharing], _arranged(trials, sharing)]
        steps = min(options, key=lambda option: trials.cost(option) * (1 + LEAST_GAIN * len(option)))
    costs = zip(ideal_costs(trials.sample), ideal_costs(trials.after(steps)), strict=True)
    gaining = sum(new < (1 - LEAST_GAIN) * old for old, new in costs)
    return steps if gaining > 1 else []  # a change that is made once is a deploy


def _arranged(trials: Trials, opening: list[Step]) -> list[Step]:
    """The sorts, moves and freezes that pay after those steps."""
    steps, spans = list(opening), list[Span]()
    for holder in holders_of(trials.sample):
        if span := unordered_span(trials.after(steps), holder):
            steps.append(Step("block_order", str(span), (Sort(span),)))
            spans.append(span)
    steps += move_steps(trials.after(steps), spans)
    for at, step in enumerate(steps):
        if isinstance(sort := step.edits[0], Sort):
            other = [*steps[:at], step._replace(edits=(Follow(sort.span),)), *steps[at + 1 :]]
            steps = other if trials.cost(other) < (1 - _WORTH_REMEMBERING) * trials.cost(steps) else steps
    if any(len(sampled.outline) > 2 for sampled in trials.sample):
        for what, kind in _FREEZES.items():
            freezes = [Step(kind, "messages", (Freeze(what, percent),)) for percent in _BATCH_PERCENTS]
            if trials.cost(freezes[-1:]) != trials.cost([]):
                steps = min([steps, *([freeze, *steps] for freeze in freezes)], key=trials.cost)
    return _needed(trials, steps)


def _needed(trials: Trials, steps: list[Step]) -> list[Step]:
    """Without those that gain nothing."""
    cost = trials.cost(steps)
    for step in reversed(steps):
        if trials.cost(fewer := _without(step, steps)) <= cost * (1 + LEAST_GAIN):
            steps = fewer
    return steps


def _without(step: Step, steps: list[Step]) -> list[Step]:
    return [other for other in steps if other is not step]


def _free(trials: Trials, steps: list[Step]) -> list[Step]:
    """Those that gain nothing by themselves: the splits, where any prefix can hit."""
    has_markers = trials.sample[-1].outline.dialect.has_markers
    return [] if has_markers else [step for step in steps if not any(edit.changes_prompt for edit in step.edits)]


def _gain(trials: Trials, steps: list[Step]) -> float:
    return trials.cost(_free(trials, steps)) - trials.cost(steps)


def _deferral(sample: Sample) -> Step | None:
    """If some tools open every list, and those after them come and go."""
    lists = [[tool.key for tool in sampled.outline.blocks(TOOLS)] for sampled in sample]
    outline = sample[-1].outline
    if len({frozenset(keys) for keys in lists}) < 2 or not can_defer(outline.dialect):
        return None
    starts = Counter(tuple(keys[:count]) for keys in lists for count in range(1, len(keys) + 1))
    kept = max((len(start) for start, uses in starts.items() if uses == sum(map(bool, lists))), default=0)
    has_text = all(tool.json for tool in outline.blocks(TOOLS))
    return Step("tool_set", "tools", (DeferTools(kept),)) if kept and has_text else None


def _cheapest(trials: Trials, options: list[list[Step]], cost: float) -> list[Plan]:
    """The plan that costs least, or none if it gains too little on `cost`."""
    priced = [(*Marking(trials.after(steps)).best(), steps) for steps in options if steps]
    if not priced:
        return []
    markers, least, steps = min(priced, key=lambda option: option[1])
    if least > (1 - _LEAST_GAIN) * cost:
        return []
    # A split that only makes way for a move is not the fault.
    faults = [step for step in steps if step.kind != "shared_part"] or steps
    fault = max(faults, key=lambda step: trials.cost(_without(step, steps)))
    return [Plan(tuple(dict.fromkeys(sampled.route for sampled in trials.sample)), steps, markers, fault)]
