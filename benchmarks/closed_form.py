"""A closed loop's mean TTFT and TPOT in closed form.

A replay of all load tests takes a minute, which is too slow inside a fit. This says how each would move with the
overheads; fit_engines.py anchors it to a replay, and no published score comes from it.
"""

import functools
import math
from collections import defaultdict

import numpy as np
from load_tests import REQUESTS_EACH, LoadTest, Overheads, with_overheads

from sim.latency.profile import load_profile
from sim.latency.steps import step_model
from sim.model.config import shape_of
from sim.model.parallel import Parallel

_BUDGET_TOKENS = 8192
_shape, _profile = functools.cache(shape_of), functools.cache(load_profile)


class ClosedForm:
    def __init__(self, tests: list[LoadTest]) -> None:
        self._count = len(tests)
        by_fleet = defaultdict(list)
        for index, test in enumerate(tests):
            by_fleet[test.model, test.engine, test.settings].append(index)
        self._fleets = [(tests[at[0]], at, _sizes([tests[index] for index in at])) for at in by_fleet.values()]

    def predict(self, overheads: Overheads) -> np.ndarray:
        """A row of TTFT and TPOT for each test."""
        seconds = np.empty((self._count, 2))
        for test, at, sizes in self._fleets:
            seconds[at] = _fleet_s(test, overheads, *sizes)
        return seconds


def _sizes(tests: list[LoadTest]) -> np.ndarray:
    mean = (1 + tests[0].shortest) / 2
    return np.array([(test.concurrency, test.input_tokens * mean, test.output_tokens * mean) for test in tests]).T


def _pool(test: LoadTest, overheads: Overheads, prefix: str):
    """The step model of a replica, and the attention ranks of the whole pool."""
    parallel = Parallel(*(int(test.setting(f"{prefix}{name}_parallel", "1")) for name in Parallel._fields))
    shape = _shape(test.model)
    shape = shape.with_weights(dtype) if (dtype := test.setting("weights_dtype")) else shape
    profile = with_overheads(_profile(test.setting("gpu")), overheads)
    steps = step_model(shape, profile, parallel, engine=test.engine, fp8_kv=test.setting("kv_dtype") == "fp8")
    return steps, int(test.setting(f"{prefix}replicas", "1")) * parallel.data


def _fleet_s(test: LoadTest, overheads: Overheads, clients, prompt, output) -> np.ndarray:
    steps, ranks = _pool(test, overheads, "")
    prefills, prefill_ranks = _pool(test, overheads, "prefill.") if test.disaggregated else (steps, ranks)
    batch = np.ceil(clients / ranks)
    decode_s = steps.seconds(prompt + output / 2, 1, batch)
    alone_s = prefills.seconds(0, prompt, 1)
    together = np.minimum(np.ceil(_BUDGET_TOKENS / prompt), np.ceil(clients / prefill_ranks))
    batched_s = prefills.seconds(0, prompt, together) / together
    # The first request of each client comes in one burst. Later ones mostly come alone, until the fleet is busy.
    burst_s = batched_s * (clients / prefill_ranks + together) / 2
    busy = batch * alone_s / (batch * alone_s + output * decode_s)
    later_s = alone_s + busy * (batched_s - alone_s)
    ttft_s = (burst_s + (REQUESTS_EACH - 1) * (alone_s * (1 + busy) + 1.5 * decode_s)) / REQUESTS_EACH
    overhead = overheads[test.engine]
    ttft_s += overhead.request_s + prompt * overhead.prompt_token_s
    if test.disaggregated:
        return np.stack([ttft_s + overhead.handoff_s, decode_s], axis=1)
    if test.shortest == 1:  # requests of one length end together, so every round is a burst
        ttft_s += burst_s * (REQUESTS_EACH - 1) / REQUESTS_EACH
        return np.stack([ttft_s, decode_s + (batch - together) / 2 / output * batched_s], axis=1)
    stall_s = np.maximum(later_s - (decode_s / math.sqrt(2) if test.engine == "vllm" else 0), batched_s / 2)
    return np.stack([ttft_s, decode_s + (batch - 1) / output * stall_s * 0.95], axis=1)
