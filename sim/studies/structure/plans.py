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
from sim.studies.structure.steps import LEAST_GAIN, Step, edits_of, holders_of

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
    for own, opening in _groups(sample):
        if len(own) < _LEAST_REQUESTS:
            continue
        steps, splits = _steps(own, opening)
        deferral = _deferral(edited(own, edits_of(steps)))
        # Where any prefix can hit, the start of a block is shared already.
        has_markers = own[-1].outline.dialect.has_markers
        pads = list(pad_steps(edited(own, edits_of(steps))))
        if not (steps or pads or deferral):
            continue
        _, cost = Marking(own if has_markers else edited(own, edits_of(_splits_among(steps)))).best()
        best = _cheapest(own, [steps, *([*steps, pad] for pad in pads)], cost)
        plans.best.extend(best)
        if has_markers and any(edit.changes_prompt for plan in best for edit in edits_of(plan.steps)):
            plans.same_prompt.extend(_cheapest(own, [_needed(own, splits)], cost))
        if deferral:
            plans.deferring.extend(_cheapest(own, [[*steps, deferral]], cost))
    return plans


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


def _steps(sample: Sample, opening: list[Step]) -> tuple[list[Step], list[Step]]:
    """The best, and all the splits that were found."""
    splits = split_steps(sample)
    steps = _arranged(sample, splits)
    # A split renumbers the blocks after it, so the moves are looked for again to see whether they can do without it.
    for count in reversed(range(1, len(splits))):
        fewer = _arranged(sample, splits[:count])
        if _gain(sample, fewer) < _gain(sample, steps) - LEAST_GAIN * _cost(sample, steps):
            break
        steps = fewer
    if opening:  # before a fault is mended, a conversation's own requests can look like side calls
        options = [
            steps,
            [*steps, *opening],
            _needed(sample, opening + _arranged(edited(sample, edits_of(opening)), [])),
        ]
        steps = min(options, key=lambda option: _cost(sample, option) * (1 + LEAST_GAIN * len(option)))
    before, after = ideal_costs(sample), ideal_costs(edited(sample, edits_of(steps)))
    gaining = sum(new < (1 - LEAST_GAIN) * old for old, new in zip(before, after, strict=True))
    return (steps, splits) if gaining > 1 else ([], [])  # a change that is made once is a deploy


def _arranged(sample: Sample, splits: list[Step]) -> list[Step]:
    steps = [step for step in splits if _cost(sample, [step]) <= ideal_cost(sample) * (1 + LEAST_GAIN)]
    spans: list[Span] = []
    for holder in holders_of(sample):
        if span := unordered_span(edited(sample, edits_of(steps)), holder):
            steps.append(Step("block_order", str(span), (Sort(span),)))
            spans.append(span)
    steps += move_steps(edited(sample, edits_of(steps)), spans)
    for at, step in enumerate(steps):
        if isinstance(sort := step.edits[0], Sort):
            other = [*steps[:at], step._replace(edits=(Follow(sort.span),)), *steps[at + 1 :]]
            steps = other if _cost(sample, other) < (1 - _WORTH_REMEMBERING) * _cost(sample, steps) else steps
    if any(len(sampled.outline) > 2 for sampled in sample):
        for what, kind in _FREEZES.items():
            freezes = [[Step(kind, "messages", (Freeze(what, percent),)), *steps] for percent in _BATCH_PERCENTS]
            if _cost(sample, freezes[-1]) != _cost(sample, steps):
                steps = min([steps, *freezes], key=lambda option: _cost(sample, option))
    return _needed(sample, steps)


def _needed(sample: Sample, steps: list[Step]) -> list[Step]:
    """Without those that gain nothing."""
    cost = _cost(sample, steps)
    for step in reversed(steps):
        fewer = [other for other in steps if other is not step]
        if _cost(sample, fewer) <= cost * (1 + LEAST_GAIN):
            steps = fewer
    return steps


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


def _cheapest(sample: Sample, options: list[list[Step]], cost: float) -> list[Plan]:
    """The plan that costs least, or none if it gains too little on `cost`."""
    priced = [(*Marking(edited(sample, edits_of(steps))).best(), steps) for steps in options if steps]
    if not priced:
        return []
    markers, least, steps = min(priced, key=lambda option: option[1])
    if least > (1 - _LEAST_GAIN) * cost:
        return []
    # A split that only makes way for a move is not the fault.
    faults = [step for step in steps if step.kind != "shared_part"] or steps
    fault = max(faults, key=lambda step: _cost(sample, [other for other in steps if other is not step]))
    return [Plan(tuple(dict.fromkeys(sampled.route for sampled in sample)), steps, markers, fault)]


def _splits_among(steps: list[Step]) -> list[Step]:
    return [step for step in steps if not any(edit.changes_prompt for edit in step.edits)]


def _gain(sample: Sample, steps: list[Step]) -> float:
    """Where any prefix can hit, a split gains nothing by itself."""
    free = [] if sample[-1].outline.dialect.has_markers else _splits_among(steps)
    return _cost(sample, free) - _cost(sample, steps)


def _cost(sample: Sample, steps: list[Step]) -> float:
    return ideal_cost(edited(sample, edits_of(steps)))
