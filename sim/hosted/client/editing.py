"""Passes a trace's requests through the application's edits, one at a time and in order, into a new Trace."""

from array import array
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from sim import _core
from sim.columns import UNKNOWN, group_rows
from sim.hosted.client.policies import Policies
from sim.prompt.blocks import Refusal
from sim.prompt.edits.edit import Edit, Editor, Stage, chained
from sim.prompt.request import Prompt, Request
from sim.rules import Model
from sim.trace.links import link_requests
from sim.trace.trace import Trace

EditsByRoute = tuple[tuple[int, tuple[Edit, ...]], ...]


def edits_at(stage: Stage, policies: Policies, has_text: bool = True) -> EditsByRoute:
    """For the routes that have any. Edits that found no text as the log was read are made on its blocks."""
    stages = (stage,) if has_text else (Stage.TEXT, stage)
    edits = {policy: tuple(edit for edit in policy.edits() if edit.stage in stages) for policy in policies.in_use()}
    return tuple((route, edits[policy]) for route, policy in policies.by_route.items() if edits[policy])


def caveats(trace: Trace, policies: Policies) -> list[str]:
    """What the user should know of the edits. Raises InputError for one that cannot be made."""
    edits = [policy.edits() for policy in policies.in_use()]
    if not any(edits):
        return []
    policy = policies.of_requests(trace)
    firsts, group = group_rows(policy, trace.requests.model)
    covered: defaultdict[Edit, Counter[Model]] = defaultdict(Counter)
    for request, count in zip(firsts.tolist(), np.bincount(group).tolist(), strict=True):
        for edit in edits[policy[request]]:
            covered[edit][trace.model_of(request)] += count
    models = trace.models_in_use().values()
    return [sentence for edit, counts in covered.items() for sentence in edit.caveats(models, counts)]


def with_blocks_edited(trace: Trace, edits: EditsByRoute) -> Trace:
    """The new prompts go into a copy of the tree. Those that are refused, inferred or bare hashes stay as they are."""
    if not edits:
        return trace
    rows = trace.requests
    can_edit = ~rows.inferred & (rows.refusal == Refusal.NONE) & (trace.tree.block_tokens(rows.tip) == 0)
    if not can_edit.any():
        return trace
    editors, copy = _editors(edits), replace(trace, tree=trace.tree.copy())
    changes = {request: index for index, request in enumerate(trace.changes.request.tolist())}
    sent = _Sent(copy)
    for number, request in enumerate(copy.each_request()):
        if can_edit[number] and request.route in editors:
            request = _with_predecessor(request, int(rows.turn_of[number]), changes.get(number), sent)
            sent.add(editors[request.route](request), request)
        else:
            sent.add(request, request)
    if not sent.differs:
        return trace
    edited = sent.trace()
    requests, new_changes = link_requests(edited.tree, edited.requests, edited.markers)
    return replace(edited, requests=requests, changes=new_changes)


def _editors(edits: EditsByRoute) -> dict[int, Editor]:
    """Routes with the same edits share what those remember."""
    started = {listed: chained(listed) for listed in {listed for _, listed in edits}}
    return {route: started[listed] for route, listed in edits}


def _with_predecessor(request: Request, turn_of: int, change: int | None, sent: "_Sent") -> Request:
    if change is None:
        return request if turn_of == UNKNOWN else structs.replace(request, predecessor=sent[turn_of])
    changes = sent.logged.changes
    return structs.replace(
        request,
        predecessor=sent[changes.predecessor[change]],
        change=_core.Cause(changes.cause[change]),
        asks_new_question=bool(changes.new_question[change]),
    )


class _Sent:
    """The requests so far as they were sent, in columns."""

    def __init__(self, logged: Trace) -> None:
        self.logged = logged
        self.differs = False
        self._numbers = {model: number for number, model in enumerate(logged.models)}
        self._models, self._tokens, self._tips, self._refusals = array("i"), array("i"), array("q"), array("B")
        self._marker_ends, self._depths, self._is_long = array("i", [0]), array("i"), array("B")

    def add(self, request: Request, as_logged: Request) -> None:
        prompt = request.prompt
        assert prompt
        if request is not as_logged:
            self.differs = True
        self._models.append(self._numbers[request.model])
        self._tips.append(prompt.tip)
        self._tokens.append(prompt.tokens)
        self._refusals.append(prompt.refusal)
        for depth, is_long in prompt.markers:
            self._depths.append(depth)
            self._is_long.append(is_long)
        self._marker_ends.append(len(self._depths))

    def __getitem__(self, number: int) -> Request:
        places = range(self._marker_ends[number], self._marker_ends[number + 1])
        markers = [(self._depths[place], bool(self._is_long[place])) for place in places]
        prompt = Prompt(self.logged.tree, self._tips[number], self._tokens[number], markers, self._refusals[number])
        model, session = self.logged.models[self._models[number]], int(self.logged.requests.session[number])
        return Request(model=model, session=session, prompt=prompt)

    def trace(self) -> Trace:
        markers = np.zeros(len(self._depths), _core.MARKER)
        markers["depth"], markers["is_long"] = self._depths, self._is_long
        markers.flags.writeable = False
        ends = np.asarray(self._marker_ends)
        columns: dict[str, ArrayLike] = {
            "model": self._models,
            "tip": self._tips,
            "prompt_tokens": self._tokens,
            "refusal": self._refusals,
            "first_marker": ends[:-1],
            "marker_count": np.diff(ends),
        }
        logged = self.logged.requests
        changed = {name: new for name, new in columns.items() if not np.array_equal(new, getattr(logged, name))}
        return replace(self.logged, requests=logged.with_columns(**changed), markers=markers)
