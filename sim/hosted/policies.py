"""Which requests follow which of the application's policies."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError, shown
from sim.scenario import Policy, Scenario
from sim.trace.trace import UNKNOWN, Trace

NO_ROUTE = "none"

Following = list[tuple[Policy, NDArray[np.bool_]]]


def policies(trace: Trace, scenario: Scenario) -> Following:
    """Each policy that changes anything, with its requests. Raises InputError for a route that the trace lacks."""
    routes, everyone = trace.requests["route"], Policy() | scenario.client
    indices = {route_name(trace, index): index for index in np.unique(routes).tolist()} if scenario.routes else {}
    following: dict[Policy, NDArray[np.bool_]] = {everyone: np.ones(len(trace), bool)}
    for name, own in scenario.routes.items():
        if name not in indices:
            raise InputError(f"routes.{name}: the trace has no such route; it has {shown(sorted(indices))}")
        on_route = routes == indices[name]
        following[everyone] &= ~on_route
        following[everyone | own] = following.get(everyone | own, on_route) | on_route
    return [(policy, which) for policy, which in following.items() if policy != Policy() and which.any()]


def chosen(following: Following, requests: int, setting: Callable[[Policy], Any]) -> NDArray[Any]:
    """A function of each request's policy."""
    values = np.full(requests, setting(Policy()))
    for policy, which in following:
        values[which] = setting(policy)
    return values


def route_name(trace: Trace, index: int) -> str:
    return NO_ROUTE if index == UNKNOWN else trace.names[index]
