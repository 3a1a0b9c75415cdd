"""Finds the cheapest policy for each route, by replay.

Routes share little, so one replay tries a different policy on every route at once. Values are chosen on the first
half of the traffic alone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np
from msgspec import structs

from sim.executor import Map
from sim.policy import Policy
from sim.studies.advise.choice import Choice
from sim.studies.advise.study import TUNING, Study, Tried, evaluate

_MOST_ROUNDS = 6
_NO_GAIN = 2e-4  # of the cost: too little to ask for another setting

Neighbours = Callable[[Policy], Iterable[Policy]]


class Search:
    def __init__(self, study: Study, run: Map) -> None:
        self.study, self._run = study, run
        self._tried: dict[Choice, Tried] = {}

    def tried(self, choices: Sequence[Choice], stage: str = "Replaying") -> list[Tried]:
        new = [choice for choice in dict.fromkeys(choices) if choice not in self._tried]
        self._tried.update(zip(new, self._run(stage, evaluate, new), strict=True))
        return [self._tried[choice] for choice in choices]

    def remember(self, choice: Choice, tried: Tried) -> None:
        self._tried[choice] = tried

    def choices(self) -> list[Choice]:
        """All that were replayed."""
        return [choice for choice, tried in self._tried.items() if tried.is_possible]

    def best_of(self, options: Sequence[Policy], stage: str) -> Choice:
        """The best of these changes, on the routes where it pays. If it pays nowhere, that which loses least."""
        choice = self.descend(Choice(), lambda policy: options if policy == Policy() else (), stage)
        return choice if choice != Choice() else self.cheapest([Choice(option) for option in options], stage)

    def descend(self, start: Choice, neighbours: Neighbours, stage: str) -> Choice:
        """Move each route to its cheapest neighbour, while that saves."""
        current = start
        for _ in range(_MOST_ROUNDS):
            everywhere = [] if current.routes else [Choice(policy) for policy in neighbours(current.everywhere)]
            options = [current, *everywhere]
            if len(self.study.routes) > 1 or (self.study.routes and current.routes):
                options.append(self._best_for_each_route(current, everywhere, neighbours, stage))
            cheapest = self.cheapest(options, stage)
            if cheapest == current:
                break
            current = cheapest
        return current

    def cheapest(self, choices: Sequence[Choice], stage: str, on_all: bool = False) -> Choice:
        """Or an earlier one that is as good, since those are simpler. `on_all` counts the held-out half too."""
        costs = [tried.present_cost if on_all else tried.tuning_cost for tried in self.tried(choices, stage)]
        return next(choice for choice, cost in zip(choices, costs, strict=True) if cost <= min(costs) * (1 + _NO_GAIN))

    def simplified(self, choice: Choice, stage: str) -> Choice:
        """Without the settings and markers that make no difference, such as one at a place that its route lacks."""
        for route in [None, *dict(choice.routes)]:
            while route is None or route in dict(choice.routes):
                policy = choice.everywhere if route is None else dict(choice.routes)[route]
                simpler = (_with(choice, route, other) for other in _simpler(policy))
                as_good = (other for other in simpler if self.cheapest([other, choice], stage, on_all=True) == other)
                if (found := next(as_good, None)) is None:
                    break
                choice = found
        return choice

    def _best_for_each_route(
        self, current: Choice, everywhere: list[Choice], neighbours: Neighbours, stage: str
    ) -> Choice:
        """The n-th replay moves every route to its n-th neighbour, as `everywhere` does if they have one policy."""
        policies = list(map(current.on, self.study.routes))
        steps = zip_longest(*map(neighbours, policies))
        moves = [[new or old for new, old in zip(step, policies, strict=True)] for step in steps]
        choices = everywhere or [self._by_route(current, move) for move in moves]
        costs = np.array([tried.costs[:-1, TUNING] for tried in self.tried([current, *choices], stage)])
        first_cheapest = (costs <= costs.min(axis=0) * (1 + _NO_GAIN)).argmax(axis=0)
        options = [policies, *moves]
        return self._by_route(current, [options[move][route] for route, move in enumerate(first_cheapest)])

    def _by_route(self, current: Choice, policies: Sequence[Policy]) -> Choice:
        routes = dict(current.routes) | dict(zip(self.study.routes, policies, strict=True))
        return current._replace(routes=tuple(route for route in routes.items() if route[1] != current.everywhere))


def _simpler(policy: Policy) -> Iterator[Policy]:
    yield from (structs.replace(policy, **{key: None}) for key in policy.settings())
    for key in ("markers", "arrange"):
        items = getattr(policy, key)
        if items and len(items) > 1:
            for index in range(len(items)):
                yield structs.replace(policy, **{key: type(items)([*items[:index], *items[index + 1 :]])})


def _with(choice: Choice, route: str | None, policy: Policy) -> Choice:
    if route is None:
        return choice._replace(everywhere=policy)
    routes = dict(choice.routes) | {route: policy}
    return choice._replace(routes=tuple(route for route in routes.items() if route[1] != Policy()))
