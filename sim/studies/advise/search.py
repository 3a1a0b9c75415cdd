"""Finds the cheapest policy for each route, by replay.

Routes share little, so one replay tries a different policy on every route at once. A policy is chosen on the
first part of the trace alone.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from msgspec import structs

from sim.columns import Floats, Ints
from sim.executor import Map
from sim.figures import Seconds
from sim.hosted.audit import Audit
from sim.hosted.client.pings import TooManyPingsError
from sim.hosted.what_if import Simulation, WhatIf
from sim.policy import Client, Policy
from sim.prompt.edits import Normalizations
from sim.scenario import Scenario
from sim.trace.trace import Trace

_MOST_ROUNDS = 6

Neighbours = Callable[[Policy], Iterable[Policy]]


class Choice(NamedTuple):
    """Changes to the scenario that the user gave."""

    everywhere: Policy = Policy()
    routes: tuple[tuple[str, Policy], ...] = ()
    normalize: Normalizations | None = None
    undiscounted: bool = False


class Tried(NamedTuple):
    costs: Floats  # by group of routes, then for the first part of the trace and the rest
    ttft_s: Seconds

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    @property
    def tuning_cost(self) -> float:
        return float(self.costs[:, 0].sum())


@dataclass
class Study:
    """What the workers share."""

    traces: dict[Normalizations | None, Trace]  # by what was normalised as it was read
    scenario: Scenario
    audit: Audit | None
    routes: list[str]  # that get a policy of their own
    group: Ints  # each request's route among those, or one more for the rest
    held_out: Ints  # 1 for the requests that no choice looks at
    _what_ifs: dict[Normalizations | None, WhatIf] = field(default_factory=dict)

    def scenario_for(self, choice: Choice) -> Scenario:
        base = self.scenario
        client = (base.client | choice.everywhere).settings()
        routes = base.routes | {name: base.routes.get(name, Policy()) | policy for name, policy in choice.routes}
        logs = structs.replace(base.logs, survival=1.0) if choice.undiscounted else base.logs
        normalize = choice.normalize or base.client.normalize
        return structs.replace(base, client=Client(**client, normalize=normalize), routes=routes, logs=logs)

    def simulate(self, choice: Choice) -> Simulation:
        if choice.normalize not in self._what_ifs:
            self._what_ifs[choice.normalize] = WhatIf(self.traces[choice.normalize], self.scenario, self.audit)
        return self._what_ifs[choice.normalize].simulate(self.scenario_for(choice))


def evaluate(study: Study, choice: Choice) -> Tried:
    groups = len(study.routes) + 1
    try:
        simulation = study.simulate(choice)
    except TooManyPingsError:
        return Tried(np.full((groups, 2), 1e30), Seconds(0))
    costs = np.bincount(2 * study.group + study.held_out, simulation.ledger.cost(), 2 * groups).reshape(groups, 2)
    return Tried(costs.astype(float), Seconds.of(simulation.ttft_s))


class Search:
    def __init__(self, study: Study, run: Map) -> None:
        self._study, self._run = study, run
        self._tried: dict[Choice, Tried] = {}

    def tried(self, choices: Sequence[Choice], stage: str = "Replaying") -> list[Tried]:
        new = [choice for choice in dict.fromkeys(choices) if choice not in self._tried]
        self._tried.update(zip(new, self._run(stage, evaluate, new), strict=True))
        return [self._tried[choice] for choice in choices]

    def best_of(self, options: Sequence[Policy], stage: str) -> Choice:
        """The best of these changes, on the routes where it pays. If it pays nowhere, that which loses least."""
        choice = self.descend(Choice(), lambda policy: options if policy == Policy() else (), stage)
        return choice if choice != Choice() else self.cheapest([Choice(option) for option in options], stage)

    def descend(self, start: Choice, neighbours: Neighbours, stage: str) -> Choice:
        """Move each route to its cheapest neighbour, while that saves."""
        current = start
        for _ in range(_MOST_ROUNDS):
            everywhere = (
                [] if current.routes else [current._replace(everywhere=p) for p in neighbours(current.everywhere)]
            )
            options = [current, *everywhere]
            if len(self._study.routes) > 1:
                options.append(self._best_for_each_route(current, everywhere, neighbours, stage))
            cheapest = self.cheapest(options, stage)
            if cheapest == current:
                break
            current = cheapest
        return current

    def cheapest(self, choices: Sequence[Choice], stage: str) -> Choice:
        """Or an earlier one that is as good, since those are simpler."""
        costs = [tried.tuning_cost for tried in self.tried(choices, stage)]
        return next(choice for choice, cost in zip(choices, costs, strict=True) if cost <= min(costs) * (1 + 1e-4))

    def simplified(self, choice: Choice, stage: str) -> Choice:
        """Without the settings that make no difference."""
        for key in Policy.__struct_fields__:
            without = choice._replace(everywhere=structs.replace(choice.everywhere, **{key: None}))
            choice = self.cheapest([without, choice], stage)
            for name, _ in choice.routes:
                routes = dict(choice.routes)
                routes[name] = structs.replace(routes[name], **{key: None})
                without = choice._replace(routes=tuple(route for route in routes.items() if route[1] != Policy()))
                choice = self.cheapest([without, choice], stage)
        return choice

    def choices(self) -> list[Choice]:
        """All that were tried."""
        return list(self._tried)

    def _best_for_each_route(
        self, current: Choice, everywhere: list[Choice], neighbours: Neighbours, stage: str
    ) -> Choice:
        """The n-th replay moves every route to its n-th neighbour, as `everywhere` does if they have one policy."""
        own = dict(current.routes)
        policies = [current.everywhere | own.get(name, Policy()) for name in self._study.routes]
        steps = zip_longest(*map(neighbours, policies))
        moves = [[new or old for new, old in zip(step, policies, strict=True)] for step in steps]
        choices = everywhere or [self._by_route(current, move) for move in moves]
        costs = np.array([tried.costs[:-1, 0] for tried in self.tried([current, *choices], stage)])
        first_cheapest = (costs <= costs.min(axis=0) * (1 + 1e-9)).argmax(axis=0)
        options = [policies, *moves]
        return self._by_route(current, [options[move][route] for route, move in enumerate(first_cheapest)])

    def _by_route(self, current: Choice, policies: Sequence[Policy]) -> Choice:
        pairs = zip(self._study.routes, policies, strict=True)
        return current._replace(routes=tuple((name, policy) for name, policy in pairs if policy != current.everywhere))
