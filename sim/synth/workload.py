"""The workload file. docs/workloads.md describes each key."""

import math
import os
from random import Random
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sim.errors import FieldError, InputError, shown
from sim.files import read_toml, typed
from sim.units import MAX_TOKENS, Count, Duration

MAX_REQUESTS = 10_000_000
MAX_TURNS = 10_000
MAX_CYCLE = 1_000_000

Positive = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]


class Range(tuple[float, float]):
    """A fixed value, or `[low, high]` to draw from uniformly."""

    unit: type[Count] | type[Duration]

    @property
    def low(self) -> float:
        return self[0]

    @property
    def high(self) -> float:
        return self[1]

    @classmethod
    def parse(cls, value: object) -> "Range":
        ends = value if isinstance(value, list) else [value, value]
        if len(ends) != 2:
            raise ValueError("expected one value or [low, high]")
        low, high = (cls.unit.parse(end) for end in ends)
        if low > high:
            raise ValueError("low is more than high")
        return cls((low, high))


class Counts(Range):
    unit = Count

    def draw(self, random: Random) -> int:
        # `random()` is the only method whose sequence Python keeps from one version to the next.
        return int(self.low + random.random() * (self.high - self.low + 1))


class Durations(Range):
    unit = Duration

    def draw(self, random: Random) -> float:
        return self.low + random.random() * (self.high - self.low)


class _Table(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class SharedPrefix(_Table, kw_only=True):
    tokens: Count
    tier: Literal["tools", "system", "messages"] = "system"
    cache: Duration | None = None
    variants: Positive = 1
    changes_every: Duration | None = None


class RateStage(_Table):
    """Conversations start at `rate` a second for `duration`."""

    rate: Annotated[float, Meta(ge=0, le=1e6)]
    duration: Duration


class Route(_Table, kw_only=True):
    prefixes: list[str] = []
    model: str | None = None
    input_tokens: Counts
    output_tokens: Counts
    turns: Counts = Counts((1, 1))
    think: Durations = Durations((30, 30))
    cache: Duration | None = None
    start: Duration = Duration(0)
    stages: list[RateStage] = []
    every: Duration | None = None
    count: Positive | None = None
    arrivals: Literal["poisson", "even"] = "poisson"
    variant_order: Literal["random", "cycle"] = "random"
    burst: Positive = 1
    burst_spread: Duration = Duration(0)


class Workload(_Table):
    routes: dict[str, Route]
    prefixes: dict[str, SharedPrefix] = {}
    model: str | None = None
    seed: int = 0


def read_workload(path: str | os.PathLike[str]) -> Workload:
    """Reads and checks a workload file. Raises InputError, which names the key at fault."""
    values = read_toml(path)
    try:
        for section, kind in (("prefixes", SharedPrefix), ("routes", Route)):
            tables = values.get(section)
            if isinstance(tables, dict):
                for name, table in tables.items():
                    typed(table, kind, f"{section}.{name}")  # so that the error names the table
        workload = typed(values, Workload)
        if not workload.routes:
            raise FieldError("routes", "is empty")
        for name, route in workload.routes.items():
            _check(name, route, workload)
        if sum(_expected_requests(route) for route in workload.routes.values()) > MAX_REQUESTS:
            raise FieldError("routes", f"a workload makes at most {MAX_REQUESTS:,} requests")
    except FieldError as error:
        raise InputError(f"{path}: {error}") from None
    return workload


def _check(name: str, route: Route, workload: Workload) -> None:
    where = f"routes.{name}"
    for prefix in route.prefixes:
        if prefix not in workload.prefixes:
            raise FieldError(f"{where}.prefixes", f"there is no prefix {shown(prefix)}")
    if route.stages and (route.count or route.every is not None):
        raise FieldError(where, "give either stages, or count and every")
    if route.every is not None and not route.count:
        raise FieldError(f"{where}.count", "is missing")
    if not 1 <= route.turns.low <= route.turns.high <= MAX_TURNS:
        raise FieldError(f"{where}.turns", f"expected 1 to {MAX_TURNS:,}")
    combinations = math.prod(workload.prefixes[prefix].variants for prefix in route.prefixes)
    if route.variant_order == "cycle" and combinations > MAX_CYCLE:
        raise FieldError(f"{where}.variant_order", f"a cycle has at most {MAX_CYCLE:,} combinations of variants")
    shared = sum(workload.prefixes[prefix].tokens for prefix in route.prefixes)
    if shared + route.turns.high * (route.input_tokens.high + route.output_tokens.high) > MAX_TOKENS:
        raise FieldError(where, f"a prompt is at most {MAX_TOKENS:,} tokens")


def _expected_requests(route: Route) -> float:
    starts = sum(stage.rate * stage.duration for stage in route.stages) if route.stages else (route.count or 1)
    return starts * route.burst * (route.turns.low + route.turns.high) / 2
