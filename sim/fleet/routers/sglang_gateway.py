"""The default policy of SGLang's model gateway, which it calls cache_aware."""

from msgspec import Struct

from sim import _core
from sim.fleet.routers.router import RandomTies, Replicas, defaults, prompt_blocks
from sim.fleet.traffic import Traffic
from sim.units import NANOS

_CHARACTERS_PER_TOKEN = 4  # its tree holds text, and a trace has none


class Defaults(Struct, forbid_unknown_fields=True):
    version: str
    as_of: str
    cache_threshold: float
    balance_abs_threshold: int
    balance_rel_threshold: float
    eviction_interval_s: float
    max_tree_characters: int


class CacheAware:
    """Follows the longest match in a tree of all that it has sent, unless that is short or the loads are far apart."""

    def __init__(self, replicas: Replicas, traffic: Traffic) -> None:
        self._replicas = replicas
        self._config = defaults("sglang_gateway", Defaults)
        self._prompt_tokens: list[int] = traffic.prompt_tokens.tolist()
        prompts, self._block_tokens = prompt_blocks(traffic, 1)
        self._sent = _core.SentBlocks(prompts, replicas.count, forgets_heads_first=False)
        self._owners = _core.BlockOwners(prompts)
        self._eviction_interval_ns = round(self._config.eviction_interval_s * NANOS)
        self._eviction_period = 0
        self._ties = RandomTies()

    def __call__(self, request: int, now_ns: int) -> int:
        self._evict(now_ns)
        loads, matches = self._replicas.fleet.loads(), self._sent.matches(request)
        depth = max(matches)
        match_rate = depth * self._block_tokens / self._prompt_tokens[request]
        if self._is_balanced(loads) and match_rate > self._config.cache_threshold:
            # A node answers with the replica that it was made for, however many have been sent it since.
            owner = self._owners.owner(request, depth)
            replica = owner if matches[owner] == depth else matches.index(depth)
        else:
            replica = self._ties.cheapest(loads)
        self._owners.claim(request, depth, replica)
        self._sent.add(request, replica)
        return replica

    def _is_balanced(self, loads: list[int]) -> bool:
        least, most = min(loads), max(loads)
        return most - least <= self._config.balance_abs_threshold or most <= least * self._config.balance_rel_threshold

    def _evict(self, now_ns: int) -> None:
        if (period := now_ns // self._eviction_interval_ns) > self._eviction_period:
            self._eviction_period = period
            capacity = self._config.max_tree_characters // _CHARACTERS_PER_TOKEN // self._block_tokens
            for replica in range(self._replicas.count):
                self._sent.trim(replica, capacity)
