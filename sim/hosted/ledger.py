"""Token counters for each request, simulated or recorded, and what they cost."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sim.figures import REJECTED, Floats, Ints, ratio
from sim.hosted.billing import Rates
from sim.hosted.replay import Replay
from sim.trace.trace import Trace


class Bill(Struct):
    """Dollars."""

    read: float
    write: float
    input: float
    output: float
    pings: float


class Group(Struct):
    """The requests of one model on one route."""

    model: str
    route: str | None
    requests: int
    prompt_tokens: int
    eligible_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    hit_rate: float | None
    eligible_hit_rate: float | None
    read_to_write: float | None
    cost: float
    cost_uncached: float


@dataclass(frozen=True)
class Ledger:
    rates: Rates
    prompt: Ints
    read: Ints
    written: Ints
    written_long: Ints  # the part of `written` at the long TTL
    output: Ints
    pings: Floats | float = 0.0  # dollars

    @classmethod
    def simulated(cls, trace: Trace, replayed: Replay, rates: Rates) -> "Ledger":
        """As the provider would count: where it has no write counter, what it caches is plain input."""
        reported = np.array([model.rules.reports_writes for model in trace.models])[trace.requests["model"]]
        outcomes = replayed.outcomes
        short, long = outcomes["written_short"] * reported, outcomes["written_long"] * reported
        return cls(rates, replayed.prompt_tokens, outcomes["read"], short + long, long, replayed.output_tokens)

    @cached_property
    def plain(self) -> Ints:
        return self.prompt - self.read - self.written

    def uncached(self) -> "Ledger":
        nothing = np.zeros_like(self.prompt)
        return replace(self, read=nothing, written=nothing, written_long=nothing, pings=0.0)

    def cost(self) -> Floats:
        read, write, plain, output = self._costs()
        return read + write + plain + output + self.pings

    def lost_cost(self, outcomes: NDArray[np.void]) -> Floats:
        """What each request paid for the tokens that its cause lost, beyond the price of reading them."""
        lost, short, long, rates = outcomes["lost"], outcomes["lost_short"], outcomes["lost_long"], self.rates
        paid = short * rates.write + long * rates.write_long + (lost - short - long) * rates.input
        return np.where(outcomes["cause"] == REJECTED, 0, paid - lost * rates.read)

    def bill(self) -> Bill:
        return Bill(*(float(cost.sum()) for cost in (*self._costs(), np.asarray(self.pings))))

    def by_model_and_route(self, trace: Trace, eligible: Ints) -> list[Group]:
        """Dearest first."""
        rows = trace.requests
        keys = rows["model"].astype(np.int64) * (len(trace.names) + 1) + rows["route"] + 1
        _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
        columns = (None, self.prompt, eligible, self.read, self.written, self.cost(), self.uncached().cost())
        sums = zip(firsts, *(np.bincount(group, column).tolist() for column in columns), strict=True)
        groups = [
            Group(
                trace.models[rows["model"][first]].name,
                trace.name(rows["route"][first]),
                requests,
                int(prompt),
                int(cacheable),
                int(read),
                int(written),
                ratio(read, prompt),
                ratio(read, cacheable),
                ratio(read, written),
                cost,
                cost_uncached,
            )
            for first, requests, prompt, cacheable, read, written, cost, cost_uncached in sums
        ]
        return sorted(groups, key=lambda group: (-group.cost, group.model, group.route or ""))

    def _costs(self) -> tuple[Floats, Floats, Floats, Floats]:
        rates = self.rates
        write = (self.written - self.written_long) * rates.write + self.written_long * rates.write_long
        return self.read * rates.read, write, self.plain * rates.input, self.output * rates.output
