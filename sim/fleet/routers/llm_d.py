"""llm-d's endpoint picker, as its chart and its guides set it up."""

import math
from collections import deque

from msgspec import Struct

from sim import _core
from sim.fleet.routers.router import PrefillLoad, RandomTies, Replicas, Router, defaults, prompt_blocks
from sim.fleet.traffic import Traffic
from sim.units import NANOS


class Weights(Struct, forbid_unknown_fields=True):
    """Of the scorers, each of which gives a replica 0 to 1."""

    queue: float
    free_memory: float
    gpu_prefix: float
    host_prefix: float
    cold_turn: float


class Defaults(Struct, forbid_unknown_fields=True):
    version: str
    as_of: str
    least_block_tokens: int
    most_matched_tokens: int
    host_hit_weight: float
    speculative_s: float
    affinity_threshold: float
    most_ttft_penalty_s: float
    prefill_tokens_per_s: float
    most_load_tokens: int
    metrics_interval_s: float
    chart_weights: Weights
    tiered_weights: Weights


def baseline(replicas: Replicas, traffic: Traffic) -> Router:
    config = defaults("llm_d", Defaults)
    return _Affinity(replicas, traffic, config, _GuessedCaches(replicas, traffic, config, replicas.gpu_tokens))


def precise(replicas: Replicas, traffic: Traffic) -> Router:
    config = defaults("llm_d", Defaults)
    return _Affinity(replicas, traffic, config, _ReportedCaches(replicas, traffic, config))


def weighted(replicas: Replicas, traffic: Traffic) -> Router:
    config = defaults("llm_d", Defaults)
    return _WeightedScores(replicas, traffic, config, config.chart_weights)


def tiered(replicas: Replicas, traffic: Traffic) -> Router:
    config = defaults("llm_d", Defaults)
    return _WeightedScores(replicas, traffic, config, config.tiered_weights)


class _GuessedCaches:
    """Takes each replica to hold what was last sent to it."""

    def __init__(self, replicas: Replicas, traffic: Traffic, config: Defaults, cache_tokens: int) -> None:
        real_block_tokens = max(config.least_block_tokens, replicas.engine_page_tokens)
        prompts, self._block_tokens = prompt_blocks(traffic, real_block_tokens, config.most_matched_tokens)
        # A prompt's blocks enter an LRU list in order, which leaves its head the oldest.
        self._sent = _core.SentBlocks(prompts, replicas.count, forgets_heads_first=True)
        # That list has an entry for each of the engine's pages, even where a block is several of those.
        entries = cache_tokens // replicas.engine_page_tokens
        self._capacity = entries * real_block_tokens // self._block_tokens
        with_short_block = -(-traffic.prompt_tokens // real_block_tokens) * real_block_tokens
        self.indexed_tokens: list[int] = with_short_block.clip(max=config.most_matched_tokens).tolist()

    def hit_tokens(self, request: int, now_ns: int) -> list[int]:
        block_tokens = self._block_tokens
        return [blocks * block_tokens for blocks in self._sent.matches(request)]

    def record(self, request: int, replica: int, now_ns: int) -> None:
        self._sent.add(request, replica)
        self._sent.trim(replica, self._capacity)


class _ReportedCaches:
    """Knows the caches from the engines' events, and counts a prompt that it has just sent as cached already."""

    def __init__(self, replicas: Replicas, traffic: Traffic, config: Defaults) -> None:
        self._fleet = replicas.fleet
        self._host_hit_weight = config.host_hit_weight
        self._speculative_ns = round(config.speculative_s * NANOS)
        block_tokens = max(config.least_block_tokens, replicas.engine_page_tokens)
        prompts, self._block_tokens = prompt_blocks(traffic, block_tokens)
        self._just_sent = _core.ActiveBlocks(prompts, replicas.count)
        self._expiries: deque[tuple[int, int]] = deque()  # a time and a request
        self.indexed_tokens: list[int] = (traffic.prompt_tokens // block_tokens * block_tokens).clip(1).tolist()

    def hit_tokens(self, request: int, now_ns: int) -> list[int]:
        while self._expiries and self._expiries[0][0] <= now_ns:
            self._just_sent.remove(self._expiries.popleft()[1])
        states = self._fleet.replica_states(request, now_ns)
        hits = []
        for gpu_hit, host_hit, blocks in zip(
            states.gpu_hit_tokens, states.host_hit_tokens, self._just_sent.matches(request), strict=True
        ):
            in_full = max(gpu_hit, blocks * self._block_tokens)
            only_on_host = max(gpu_hit + host_hit - in_full, 0)
            hits.append(in_full + int(self._host_hit_weight * only_on_host))
        return hits

    def record(self, request: int, replica: int, now_ns: int) -> None:
        self._just_sent.add(request, replica)
        self._expiries.append((now_ns + self._speculative_ns, request))


class _Affinity:
    """Keeps to the replicas that have most of the prompt, unless they are far behind. Then takes the least prefill."""

    def __init__(
        self, replicas: Replicas, traffic: Traffic, config: Defaults, caches: _GuessedCaches | _ReportedCaches
    ) -> None:
        self._fleet = replicas.fleet
        self._config = config
        self._caches = caches
        self._prompt_tokens: list[int] = traffic.prompt_tokens.tolist()
        self._load = PrefillLoad(replicas.count)
        self._ties = RandomTies()

    def __call__(self, request: int, now_ns: int) -> int:
        started, _ = self._fleet.take_responses()
        self._load.release(started)
        hits, prompt = self._caches.hit_tokens(request, now_ns), self._prompt_tokens[request]
        least_hit, most_load = self._least_hit(request, hits), self._config.most_load_tokens
        costs = [
            min(load + prompt - hit, most_load) if hit >= least_hit else math.inf
            for load, hit in zip(self._load.tokens, hits, strict=True)
        ]
        replica = self._ties.cheapest(costs)
        self._load.charge(request, replica, prompt - hits[replica])
        self._caches.record(request, replica, now_ns)
        return replica

    def _least_hit(self, request: int, hits: list[int]) -> float:
        """What a replica must have of the prompt to pass the filter."""
        config, loads = self._config, self._load.tokens
        sticky_hit = config.affinity_threshold * self._caches.indexed_tokens[request]
        if max(hits) < sticky_hit:
            return 0
        sticky_load = min(load for load, hit in zip(loads, hits, strict=True) if hit >= sticky_hit)
        penalty_s = (sticky_load - min(loads)) / config.prefill_tokens_per_s
        return 0 if penalty_s > config.most_ttft_penalty_s else sticky_hit


class _WeightedScores:
    """Takes the replica whose scores have the largest weighted sum."""

    def __init__(self, replicas: Replicas, traffic: Traffic, config: Defaults, weights: Weights) -> None:
        self._replicas = replicas
        self._weights = weights
        tiers = [(weights.gpu_prefix, replicas.gpu_tokens), (weights.host_prefix, replicas.host_tokens)]
        self._tiers = [
            (weight, _GuessedCaches(replicas, traffic, config, tokens)) for weight, tokens in tiers if weight and tokens
        ]
        self._metrics_interval_ns = round(config.metrics_interval_s * NANOS)
        self._metrics_period = -1
        self._load_scores: list[float] = []
        self._cold_order = list(range(replicas.count))  # the one that took a new prompt longest ago comes first
        self._ties = RandomTies()

    def __call__(self, request: int, now_ns: int) -> int:
        if (period := now_ns // self._metrics_interval_ns) != self._metrics_period:
            self._metrics_period, self._load_scores = period, self._score_loads(request, now_ns)
        scores, is_cold = self._load_scores, True
        for weight, caches in self._tiers:
            hits, indexed = caches.hit_tokens(request, now_ns), caches.indexed_tokens[request]
            scores = [score + weight * hit / indexed for score, hit in zip(scores, hits, strict=True)]
            is_cold = is_cold and not any(hits)
        costs = [-score for score in scores]
        takes_turn = is_cold and self._weights.cold_turn and len(costs) > 1
        if takes_turn:
            for rank, replica in enumerate(self._cold_order):
                costs[replica] -= self._weights.cold_turn * (1 - rank / (len(costs) - 1))

        replica = self._ties.cheapest(costs)
        for _, caches in self._tiers:
            caches.record(request, replica, now_ns)
        if takes_turn:
            self._cold_order.remove(replica)
            self._cold_order.append(replica)
        return replica

    def _score_loads(self, request: int, now_ns: int) -> list[float]:
        """The shortest queue scores 1 and the longest 0. Memory scores the share that no running request holds."""
        states, weights = self._replicas.fleet.replica_states(request, now_ns), self._weights
        queues = states.waiting
        shortest, spread = min(queues), max(max(queues) - min(queues), 1)
        return [
            weights.queue * (1 - (queue - shortest) / spread)
            + weights.free_memory * (1 - in_use / max(self._replicas.gpu_tokens, 1))
            for queue, in_use in zip(queues, states.in_use_tokens, strict=True)
        ]
