"""The products' routers once more, a block at a time and as their own source puts it.

Each has `best`, the replicas that it could choose, and `sent`, which tells it the one that was chosen. A block is
its whole prefix.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass


@dataclass
class Request:
    time_s: float
    tokens: int
    ids: list[int]
    id_tokens: int
    replica: int | None = None
    started: bool = False
    ended: bool = False

    def blocks(self, block_tokens, most_tokens=math.inf):
        whole = int(min(self.tokens, most_tokens)) // block_tokens
        return [tuple(self.ids[: (n + 1) * block_tokens // self.id_tokens]) for n in range(whole)]


def highest(scores):
    return {replica for replica, score in scores.items() if score >= max(scores.values()) - 1e-9}


class ApproximateIndex:
    def __init__(self, replicas, config, cache_tokens):
        self.block_tokens = max(config.least_block_tokens, replicas.engine_page_tokens)
        self.most_tokens = config.most_matched_tokens
        self.capacity = cache_tokens // replicas.engine_page_tokens
        self.lrus = [OrderedDict() for _ in range(replicas.count)]

    def match(self, request, states):
        """Each replica's matched tokens, and all the tokens of the blocks that were hashed."""
        counts = [0] * len(self.lrus)
        for block in request.blocks(self.block_tokens, self.most_tokens):
            if not any(block in lru for lru in self.lrus):
                break
            counts = [count + (block in lru) for count, lru in zip(counts, self.lrus, strict=True)]
        hashed = min(math.ceil(request.tokens / self.block_tokens) * self.block_tokens, self.most_tokens)
        return [count * self.block_tokens for count in counts], hashed

    def sent(self, request):
        lru = self.lrus[request.replica]
        for block in request.blocks(self.block_tokens, self.most_tokens):
            lru[block] = None
            lru.move_to_end(block)
            if len(lru) > self.capacity:
                lru.popitem(last=False)


class PreciseIndex:
    def __init__(self, replicas, config):
        self.block_tokens, self.config = max(config.least_block_tokens, replicas.engine_page_tokens), config
        self.earlier = []

    def match(self, request, states):
        matched = []
        for replica, (on_gpu, on_host) in enumerate(zip(states.gpu_hit_tokens, states.host_hit_tokens, strict=True)):
            speculative = {
                block
                for other in self.earlier
                if other.replica == replica and request.time_s - other.time_s < self.config.speculative_s
                for block in other.blocks(self.block_tokens)
            }
            guessed = len(speculative.intersection(request.blocks(self.block_tokens))) * self.block_tokens
            weights = [
                1 if token < max(on_gpu, guessed) else self.config.host_hit_weight
                for token in range(max(on_gpu + on_host, guessed))
            ]
            matched.append(int(math.fsum(weights) + 1e-9))
        return matched, max(request.tokens // self.block_tokens * self.block_tokens, 1)

    def sent(self, request):
        self.earlier.append(request)


class Affinity:
    def __init__(self, replicas, config, index):
        self.replicas, self.config, self.index = range(replicas.count), config, index
        self.charges = []

    def best(self, request, states):
        config = self.config
        self.matched, hashed = self.index.match(request, states)
        loads = [
            sum(tokens for other, tokens in self.charges if other.replica == replica and not other.started)
            for replica in self.replicas
        ]
        sticky = [replica for replica in self.replicas if self.matched[replica] / hashed >= config.affinity_threshold]
        others = [replica for replica in self.replicas if replica not in sticky]
        if sticky and others:
            penalty = min(loads[replica] for replica in sticky) - min(loads[replica] for replica in others)
            if penalty / config.prefill_tokens_per_s > config.most_ttft_penalty_s:
                sticky = []
        with_request = {replica: loads[replica] + request.tokens - self.matched[replica] for replica in self.replicas}
        return highest(
            {
                replica: 1 - min(with_request[replica] / config.most_load_tokens, 1)
                for replica in sticky or self.replicas
            }
        )

    def sent(self, request):
        self.charges.append((request, request.tokens - self.matched[request.replica]))
        self.index.sent(request)


class Weighted:
    def __init__(self, replicas, config, weights):
        self.replicas, self.config, self.weights = replicas, config, weights
        self.indexes = [(weights.gpu_prefix, ApproximateIndex(replicas, config, replicas.gpu_tokens))]
        if weights.host_prefix:
            self.indexes.append((weights.host_prefix, ApproximateIndex(replicas, config, replicas.host_tokens)))
        self.metrics = {}
        self.took_cold = []

    def best(self, request, states):
        count, weights = self.replicas.count, self.weights
        metrics = self.metrics.setdefault(request.time_s // self.config.metrics_interval_s, states)
        matches = [(weight, *index.match(request, states)) for weight, index in self.indexes]
        self.is_cold = not any(any(matched) for _, matched, _ in matches)
        by_last_use = sorted(
            range(count), key=lambda r: max((n for n, t in enumerate(self.took_cold) if t == r), default=-1)
        )
        shortest, longest = min(metrics.waiting), max(metrics.waiting)
        scores = {}
        for replica in range(count):
            queue = 1 if longest == shortest else (longest - metrics.waiting[replica]) / (longest - shortest)
            turn = 1 - by_last_use.index(replica) / max(count - 1, 1) if self.is_cold else 0.5
            scores[replica] = (
                weights.queue * queue
                + weights.free_memory * (1 - metrics.in_use_tokens[replica] / self.replicas.gpu_tokens)
                + sum(weight * matched[replica] / hashed for weight, matched, hashed in matches)
                + weights.cold_turn * turn
            )
        return highest(scores)

    def sent(self, request):
        for _, index in self.indexes:
            index.sent(request)
        if self.is_cold:
            self.took_cold.append(request.replica)


class Gateway:
    def __init__(self, replicas, config):
        self.config = config
        self.trees = [[] for _ in range(replicas.count)]  # the most recent block first
        self.made_for = {}
        self.evicted_s = 0

    def best(self, request, states):
        config, loads = self.config, states.loads
        if request.time_s >= self.evicted_s + config.eviction_interval_s:
            self.evicted_s = request.time_s - request.time_s % config.eviction_interval_s
            self.trees = [tree[: config.max_tree_characters // 4 // request.id_tokens] for tree in self.trees]
        matched = [block for block in request.blocks(request.id_tokens) if self.tenants(block)]
        least, most = min(loads), max(loads)
        is_imbalanced = most - least > config.balance_abs_threshold and most > least * config.balance_rel_threshold
        if is_imbalanced or len(matched) * request.id_tokens / request.tokens <= config.cache_threshold:
            return {replica for replica, load in enumerate(loads) if load == least}
        first, tenants = self.made_for[matched[-1]], self.tenants(matched[-1])
        return {first} if first in tenants else tenants

    def tenants(self, block):
        return {replica for replica, tree in enumerate(self.trees) if block in tree}

    def sent(self, request):
        blocks = request.blocks(request.id_tokens)
        self.made_for |= {block: request.replica for block in blocks if not self.tenants(block)}
        self.trees[request.replica] = blocks + [block for block in self.trees[request.replica] if block not in blocks]


class Dynamo:
    def __init__(self, replicas, config):
        self.replicas, self.config = replicas, config
        self.charges = []

    def best(self, request, states):
        config, size = self.config, max(self.replicas.engine_page_tokens, request.id_tokens)
        self.credits, scores = [], {}
        for replica in range(self.replicas.count):
            here = [(other, tokens) for other, tokens in self.charges if other.replica == replica and not other.ended]
            credit = (
                config.overlap_score_credit * states.gpu_hit_tokens[replica]
                + config.host_cache_hit_weight * states.host_hit_tokens[replica]
                + config.disk_cache_hit_weight * states.ssd_hit_tokens[replica]
            )
            raw_prefill = sum(tokens for other, tokens in here if not other.started) + request.tokens
            decode_blocks = set(request.blocks(size)).union(*(other.blocks(size) for other, _ in here))
            scores[replica] = -(config.prefill_load_scale * max(raw_prefill - credit, 0) / size + len(decode_blocks))
            self.credits.append(credit)
        return highest(scores)

    def sent(self, request):
        self.charges.append((request, int(request.tokens - self.credits[request.replica])))
