"""Which requests follow which of the application's policies."""

from dataclasses import dataclass

import numpy as np

from sim.columns import Int32s, distinct, look_up
from sim.errors import InputError, shown
from sim.policy import Policy
from sim.scenario import Scenario
from sim.trace.trace import Trace


@dataclass(frozen=True)
class Policies:
    """The policy of each route of a trace, by the route's index."""

    by_route: dict[int, Policy]

    @classmethod
    def of(cls, trace: Trace, scenario: Scenario) -> "Policies":
        """Raises InputError for a route that the trace lacks."""
        routes = {trace.route_name(index): index for index in distinct(trace.requests.route)}
        for name in scenario.routes:
            if name not in routes:
                raise InputError(f"routes.{name}: the trace has no such route; it has {shown(sorted(routes))}")
        everywhere = Policy() | scenario.client
        by_route = dict.fromkeys(distinct(trace.requests.route), everywhere)
        return cls(by_route | {routes[name]: everywhere | own for name, own in scenario.routes.items()})

    def in_use(self) -> list[Policy]:
        return list(dict.fromkeys(self.by_route.values()))

    def of_requests(self, trace: Trace) -> Int32s:
        """Each request's policy, as an index into `in_use`."""
        numbers = {policy: number for number, policy in enumerate(self.in_use())}
        by_route = np.zeros(max(self.by_route) + 2, np.int32)  # UNKNOWN indexes the last
        by_route[list(self.by_route)] = [numbers[policy] for policy in self.by_route.values()]
        return look_up(by_route, trace.requests.route)
