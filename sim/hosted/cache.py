"""Sets up a provider's cache for a trace and a scenario. The rules themselves run in csrc/hosted/hosted_cache.h."""

import numpy as np

from sim import _core
from sim.errors import InputError
from sim.hosted.evidence import Evidence
from sim.prompt.blocks import Refusal
from sim.scenario import Cache, Scenario
from sim.trace.trace import Trace

# No hosted model's figure is published. This is Llama-3.1-70B's in bfloat16.
KV_BYTES_PER_TOKEN = 327_680


def hosted_cache(trace: Trace, scenario: Scenario, evidence: Evidence) -> tuple[_core.HostedCache, list[str]]:
    """An empty cache, ready for the trace's first request, and what it assumes. Raises InputError."""
    assumptions = _describe_rules(trace)
    rows = trace.requests
    markers, refusals = trace.markers, rows["refusal"]
    if refusals.any():
        counts = np.bincount(refusals)
        reasons = [f"{Refusal(code).reason} ({count:,})" for code, count in enumerate(counts) if code and count]
        assumptions.append(f"Refused, and left out of every token count and bill: {'; '.join(reasons)}.")

    requests = np.zeros(len(rows), _core.REQUEST)
    requests["tip"] = rows["tip"].view(_core.NODE)
    for column in ("prompt_tokens", "first_marker", "marker_count", "by_prefix"):
        requests[column] = rows[column]
    for column in ("warm_tokens", "sure_tokens", "gain_from", "survival"):
        requests[column] = getattr(evidence, column)
    requests["rules"] = rows["model"]
    requests["refused"] = refusals != Refusal.NONE

    per_block = scenario.cache.minimum_scope == "block"
    rules = [
        (r.minimum_tokens, r.step_tokens, r.ttl.micros, r.longest_ttl.micros, r.lookback, per_block)
        for r in (model.rules for model in trace.models)
    ]
    capacity = _capacity_tokens(scenario.cache, assumptions)
    return _core.HostedCache(
        trace.tree, np.array(rules, _core.RULES), requests, markers, trace.changes, capacity
    ), assumptions


def _describe_rules(trace: Trace) -> list[str]:
    models = trace.models_in_use().values()
    providers = dict.fromkeys(m.provider + (f" as of {m.as_of}" if m.as_of else "") for m in models)
    assumptions = [f"Cache counters are simulated under these rules: {', '.join(providers)}."]
    for name, minimum in {m.canonical: m.rules.minimum_tokens for m in models if m.rules.minimum_is_assumed}.items():
        assumptions.append(f"No minimum is known for {name}: {minimum:,} tokens is assumed (change it with --rules).")
    for provider, ttl in dict.fromkeys((m.provider, m.rules.ttl) for m in models if m.rules.best_effort):
        assumptions.append(f"Caching on {provider} is best effort: the hit rate is an upper bound, given a {ttl} life.")
    return assumptions


def _capacity_tokens(cache: Cache, assumptions: list[str]) -> int:
    if cache.capacity is None:
        return int(np.iinfo(np.int64).max)
    tokens, basis = int(cache.capacity), ""
    if cache.capacity.in_bytes:
        each = KV_BYTES_PER_TOKEN if cache.kv_bytes_per_token is None else cache.kv_bytes_per_token
        if not each:
            raise InputError("cache.kv_bytes_per_token: must be more than 0")
        tokens //= each
        basis = f" at {each:,} bytes each"
        if cache.kv_bytes_per_token is None:
            basis += " (Llama-3.1-70B's figure; set cache.kv_bytes_per_token)"
    assumptions.append(f"The cache holds {tokens:,} tokens{basis} and evicts the least recently used.")
    return tokens
