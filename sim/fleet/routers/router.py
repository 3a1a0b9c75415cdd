"""What a router is, what it is told, and the parts that several share."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from sim import _core
from sim.files import read_toml, typed
from sim.fleet.traffic import Traffic

Router = Callable[[int, int], int]  # from a request and the time in nanoseconds to a replica
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Replicas:
    """Those that a router chooses among."""

    fleet: _core.Fleet
    count: int
    gpu_tokens: int  # that each can cache
    host_tokens: int
    engine_page_tokens: int  # as the engine reports it, where a trace of hashes is replayed in its own blocks


def defaults(table: str, kind: type[T]) -> T:
    """A product's table in defaults.toml."""
    return typed(read_toml(Path(__file__).with_name("defaults.toml"))[table], kind, table)


def prompt_blocks(
    traffic: Traffic, block_tokens: int, most_tokens: int | None = None
) -> tuple[_core.PromptBlocks, int]:
    """The prompts in blocks of whole pages, as near to `block_tokens` as those allow, and the size of such a block."""
    pages_per_block = max(block_tokens // traffic.page_tokens, 1)
    block_tokens = pages_per_block * traffic.page_tokens
    lengths = np.clip(traffic.prompt_tokens, 0, most_tokens) // block_tokens
    return _core.PromptBlocks(traffic.paths, lengths, pages_per_block), block_tokens


class RandomTies:
    """Chooses the replica of least cost. Ties are drawn from a fixed seed."""

    def __init__(self) -> None:
        self._draw = random.Random(0).random

    def cheapest(self, costs: Sequence[float]) -> int:
        least = min(costs)
        if costs.count(least) == 1:
            return costs.index(least)
        tied = [replica for replica, cost in enumerate(costs) if cost == least]
        return tied[int(self._draw() * len(tied))]


class PrefillLoad:
    """The tokens that a router expects each replica to compute, for requests whose responses have not started."""

    def __init__(self, replicas: int) -> None:
        self.tokens = [0] * replicas
        self._charges: dict[int, tuple[int, int]] = {}  # a replica and tokens, by request

    def charge(self, request: int, replica: int, tokens: int) -> None:
        self._charges[request] = replica, tokens
        self.tokens[replica] += tokens

    def release(self, started: list[int]) -> None:
        for request in started:
            replica, tokens = self._charges.pop(request)
            self.tokens[replica] -= tokens
