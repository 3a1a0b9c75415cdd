"""Routers choose a replica for each request. A new one is a function that makes it, and a line in ROUTERS."""

from collections.abc import Callable

from sim.fleet.routers import dynamo, llm_d, sglang_gateway, simple
from sim.fleet.routers.router import Replicas, Router
from sim.fleet.traffic import Traffic

ROUTERS: dict[str, Callable[[Replicas, Traffic], Router]] = {
    "round_robin": simple.round_robin,
    "random": simple.at_random,
    "least_loaded": simple.least_loaded,
    "session": simple.session_affinity,
    "cache_aware": simple.cache_aware,
    "llm_d": llm_d.baseline,
    "llm_d_precise": llm_d.precise,
    "llm_d_weighted": llm_d.weighted,
    "llm_d_tiered": llm_d.tiered,
    "sglang_gateway": sglang_gateway.CacheAware,
    "dynamo": dynamo.KvRouter,
}
