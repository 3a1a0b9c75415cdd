"""Generates a native trace from a workload file."""

import functools
import heapq
import math
import os
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice, product
from random import Random

import msgspec

from sim.privacy.redaction import Redactor
from sim.synth.workload import RateStage, Route, Workload, read_workload
from sim.trace.native.format import Block, Line
from sim.units import Duration

_shareable = functools.lru_cache(1024)(Redactor().name)


def synthesize(workload: str | os.PathLike[str], seed: int | None = None) -> Iterator[bytes]:
    """The trace's lines in order of time. One file and seed always give the same bytes. Raises InputError."""
    parsed = read_workload(workload)
    if seed is None:
        seed = parsed.seed
    # A generator each, so that editing one route leaves the others as they were.
    routes = [_requests(parsed, name, route, Random(f"{seed} {name}")) for name, route in parsed.routes.items()]
    return (msgspec.json.encode(line) + b"\n" for line in heapq.merge(*routes, key=lambda line: float(line.time)))


def _starts(route: Route, random: Random) -> Iterator[float]:
    """When each burst of conversations begins."""
    if not route.stages:
        yield from (route.start + index * (route.every or 0) for index in range(route.count or 1))
    begin = float(route.start)
    for stage in route.stages:
        if stage.rate:
            offsets = _even_offsets(stage) if route.arrivals == "even" else _poisson_offsets(stage, random)
            yield from (begin + offset for offset in offsets)
        begin += stage.duration


def _even_offsets(stage: RateStage) -> Iterator[float]:
    starts = math.ceil(stage.rate * stage.duration - 1e-9)  # rounding must not add one at the stage's very end
    return (index / stage.rate for index in range(starts))


def _poisson_offsets(stage: RateStage, random: Random) -> Iterator[float]:
    offset = 0.0
    while True:
        offset += -math.log(1 - random.random()) / stage.rate
        if offset >= stage.duration:
            return
        yield offset


def _requests(workload: Workload, name: str, route: Route, random: Random) -> Iterator[Line]:
    """Interleaves a route's conversations, holding only those that are under way."""
    # A heap of each conversation's next line: its time, the conversation's number, the line, and the later lines.
    waiting: list[tuple[float, int, Line, Iterator[Line]]] = []
    numbers, variants = count(), _variants(workload, route, random)

    def queue_next_turn(number: int, turns: Iterator[Line]) -> None:
        if line := next(turns, None):
            heapq.heappush(waiting, (float(line.time), number, line, turns))

    def due(until: float) -> Iterator[Line]:
        while waiting and waiting[0][0] < until:
            _, number, line, turns = heapq.heappop(waiting)
            yield line
            queue_next_turn(number, turns)

    for start in _starts(route, random):
        yield from due(round(start, 3))
        for number in islice(numbers, route.burst):
            time = start + random.random() * route.burst_spread
            queue_next_turn(number, _conversation(workload, name, number, time, variants, random))
    yield from due(math.inf)


def _variants(workload: Workload, route: Route, random: Random) -> Iterator[Sequence[int]]:
    """For each conversation, a variant of each prefix. Load generators shuffle their prompts once, then loop."""
    counts = [workload.prefixes[prefix].variants for prefix in route.prefixes]
    if route.variant_order == "cycle":
        combinations = product(*map(range, counts))
        return cycle(sorted(combinations, key=lambda _: random.random()))  # `shuffle` may differ between versions
    return ([int(random.random() * variants) for variants in counts] for _ in count())


def _conversation(
    workload: Workload, name: str, number: int, time: float, draws: Iterator[Sequence[int]], random: Random
) -> Iterator[Line]:
    """The turns of one conversation, each of which sends all that came before it again."""
    route, session = workload.routes[name], f"{_shareable(name)}-{number}"
    model = route.model or workload.model
    variants = next(draws)
    history: list[Block] = []
    for turn in range(route.turns.draw(random)):
        head = [
            _prefix_block(workload, prefix, variant, time, f"{session}.{turn}")
            for prefix, variant in zip(route.prefixes, variants, strict=True)
        ]
        question = Block(f"{session}.u{turn}", route.input_tokens.draw(random))
        output_tokens = route.output_tokens.draw(random)
        yield Line(
            time=round(time, 3),
            model=model and _shareable(model),
            session=session if route.turns.high > 1 else None,
            route=_shareable(name),
            output_tokens=output_tokens,
            blocks=[*head, *history, Block(question.id, question.tokens, cache=_spelled(route.cache))],
        )
        history += [question, Block(f"{session}.a{turn}", output_tokens)]
        time += route.think.draw(random)


def _prefix_block(workload: Workload, name: str, variant: int, time: float, request: str) -> Block:
    prefix = workload.prefixes[name]
    id = f"{_shareable(name)}#{variant}" if prefix.variants > 1 else _shareable(name)
    if prefix.changes_every is not None:
        on_every_request = prefix.changes_every < 1e-6
        version = request if on_every_request else int(time // prefix.changes_every)
        id += f"@{version}"
    return Block(id, int(prefix.tokens), tier=prefix.tier, cache=_spelled(prefix.cache))


def _spelled(ttl: Duration | None) -> str | None:
    return None if ttl is None else str(ttl)
