"""Times an operator on a back end."""

import math
import time

from sim_kernels.backends.base import Backend, Launch

_LEAST_SAMPLE_S = 0.005


def seconds(backend: Backend, launch: Launch, budget_s: float) -> float:
    """The least time of one launch, since whatever disturbs a measurement only ever slows it.

    It samples at least twice, the first being a warm-up, and then until the budget is spent.
    """
    began = time.perf_counter()
    best = math.inf
    launches, samples = 1, 0
    while samples < 2 or time.perf_counter() - began < budget_s:
        start = time.perf_counter()
        for _ in range(launches):
            launch()
        backend.wait()
        best = min(best, (time.perf_counter() - start) / launches)
        # Short operators run back to back, as in a model, so that the wait is not timed with each.
        launches = math.ceil(_LEAST_SAMPLE_S / best)
        samples += 1
    return best
