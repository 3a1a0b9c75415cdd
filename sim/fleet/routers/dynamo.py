"""The KV router of NVIDIA's Dynamo."""

from msgspec import Struct

from sim import _core
from sim.fleet.routers.router import PrefillLoad, RandomTies, Replicas, defaults, prompt_blocks
from sim.fleet.traffic import Traffic


class Defaults(Struct, forbid_unknown_fields=True):
    version: str
    as_of: str
    overlap_score_credit: float
    host_cache_hit_weight: float
    disk_cache_hit_weight: float
    prefill_load_scale: float


class KvRouter:
    """Takes the replica that, with this request, would have the least to prefill and to hold while it decodes."""

    def __init__(self, replicas: Replicas, traffic: Traffic) -> None:
        self._fleet = replicas.fleet
        self._config = defaults("dynamo", Defaults)
        self._prompt_tokens: list[int] = traffic.prompt_tokens.tolist()
        prompts, self._block_tokens = prompt_blocks(traffic, replicas.engine_page_tokens)
        self._in_flight = _core.ActiveBlocks(prompts, replicas.count)
        self._load = PrefillLoad(replicas.count)
        self._ties = RandomTies()

    def __call__(self, request: int, now_ns: int) -> int:
        started, ended = self._fleet.take_responses()
        self._load.release(started)
        for earlier in ended:
            self._in_flight.remove(earlier)

        to_compute = self._tokens_to_compute(request, now_ns)
        scale, block_tokens = self._config.prefill_load_scale, self._block_tokens
        # The prompt's own blocks are the same everywhere, so each cost leaves them out and takes off those it shares.
        costs = [
            scale * (ahead + own) + block_tokens * (held - shared)
            for ahead, own, held, shared in zip(
                self._load.tokens, to_compute, self._in_flight.sizes(), self._in_flight.matches(request), strict=True
            )
        ]
        replica = self._ties.cheapest(costs)
        self._load.charge(request, replica, int(to_compute[replica]))
        self._in_flight.add(request, replica)
        return replica

    def _tokens_to_compute(self, request: int, now_ns: int) -> list[float]:
        """On each replica, whose events tell the router what it holds. A hit in a slower tier saves only a share."""
        states, prompt, config = self._fleet.replica_states(request, now_ns), self._prompt_tokens[request], self._config
        on_gpu, on_host, on_ssd = (
            config.overlap_score_credit,
            config.host_cache_hit_weight,
            config.disk_cache_hit_weight,
        )
        return [
            prompt - on_gpu * gpu_hit - on_host * host_hit - on_ssd * ssd_hit
            for gpu_hit, host_hit, ssd_hit in zip(
                states.gpu_hit_tokens, states.host_hit_tokens, states.ssd_hit_tokens, strict=True
            )
        ]
