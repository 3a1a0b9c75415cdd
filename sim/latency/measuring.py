"""Times a model's operators on a back end, in about the time allowed."""

import itertools
import math
import time
from collections.abc import Iterator

import numpy as np
from sim_kernels import HEAD_SIZES
from sim_kernels.backends.base import Array, Backend, Launch
from sim_kernels.timing import seconds

from sim.latency.fitting import ATTENTION, MATMUL, TRANSFER, Points
from sim.model.shape import Shape
from sim.progress import Progress

_CACHED = (0, 256, 1024, 4096, 16_384, 65_536)
_NEW = (1, 16, 64, 256, 1024, 2048, 4096, 8192, 16_384)
_ROWS = (1, 16, 64, 256, 1024, 4096)
_BEYOND_CACHES = 256 << 20  # bytes. A real model's weights do not stay in a cache from one step to the next
_MOST_ELEMENTS = 1 << 27  # in one array
_LEAST_POINTS = 6


def timed_heads(shape: Shape) -> tuple[int, int, int]:
    """Heads, KV heads, and the nearest head size that the kernels have."""
    return shape.heads, shape.kv_heads, min(HEAD_SIZES, key=lambda size: abs(size - shape.head_size))


def measure_attention(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    heads, kv_heads, size = timed_heads(shape)
    longest = max(shape.context_tokens, 4096)
    grid = [
        (cached, new)
        for cached, new in itertools.product(sorted({min(cached, longest - 256) for cached in _CACHED}), _NEW)
        if cached + new <= longest and max(heads * new, kv_heads * cached) * size <= _MOST_ELEMENTS
    ]
    grid.sort(key=lambda point: _pairs(*point))
    clock, points = _Clock(backend, budget_s, len(grid), "Timing attention", progress), []
    for cached, new in grid:
        if clock.affords(_pairs(cached, new)):
            inputs = _noise(heads, new, size), *(_noise(kv_heads, cached + new, size) for _ in "kv")
            taken_s = clock.time(backend.attention_in_engine(*inputs), _pairs(cached, new))
            points.append((heads, kv_heads, size, backend.attention_bytes, 1, cached, new, taken_s))
    return np.array(points, ATTENTION)


def measure_matmul(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    # A very large matrix runs as fast as a slice of it.
    sizes = {(round(min(m.outputs, _MOST_ELEMENTS / m.inputs)), round(m.inputs)) for m in shape.matrices()}
    grid = sorted(((rows, *size) for rows in _ROWS for size in sizes), key=lambda point: _products(*point))
    clock, points = _Clock(backend, budget_s, len(grid), "Timing matrix products", progress), []
    for rows, outputs, inputs in grid:
        if clock.affords(_products(rows, outputs, inputs)):
            copies = math.ceil(_BEYOND_CACHES / ((outputs + rows) * inputs * backend.matmul_bytes))
            launches = [backend.matmul(_noise(rows, inputs), _noise(outputs, inputs)) for _ in range(min(copies, 256))]
            taken_s = clock.time(_in_turn(itertools.cycle(launches)), _products(rows, outputs, inputs))
            points.append((rows, outputs, inputs, backend.matmul_bytes, backend.matmul_bytes, taken_s))
    return np.array(points, MATMUL)


def measure_elementwise(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    clock, points = _Clock(backend, budget_s, len(_ROWS), "Timing element-wise operators", progress), []
    for rows in _ROWS:
        x, y = (_noise(min(rows * shape.hidden, _MOST_ELEMENTS)) for _ in "xy")
        points.append((3 * x.size * backend.matmul_bytes, clock.time(backend.add(x, y), x.size)))
    return np.array(points, TRANSFER)


class _Clock:
    """Shares a budget between points that come cheapest first, and leaves out those that it cannot pay for."""

    def __init__(self, backend: Backend, budget_s: float, points: int, stage: str, progress: Progress) -> None:
        self._backend, self._points, self._stage, self._progress = backend, points, stage, progress
        self._end, self._each_s = time.perf_counter() + budget_s, budget_s / points / 3
        self._done, self._s_per_work = 0, 0.0

    def affords(self, work: float) -> bool:
        return self._done < _LEAST_POINTS or time.perf_counter() + 2 * work * self._s_per_work < self._end

    def time(self, launch: Launch, work: float) -> float:
        self._progress(self._stage, self._done, self._points)
        taken_s = seconds(self._backend, launch, self._each_s)
        self._done, self._s_per_work = self._done + 1, taken_s / work
        return taken_s


def _pairs(cached: int, new: int) -> float:
    return (new + 8) * (cached + new / 2)  # fetching a key costs about as much as eight queries


def _products(rows: int, outputs: int, inputs: int) -> float:
    return (rows + 16) * outputs * inputs


def _in_turn(launches: Iterator[Launch]) -> Launch:
    return lambda: next(launches)()


def _noise(*shape: int) -> Array:
    """Not constants, on which a GPU draws less power and so runs faster."""
    return np.resize(np.random.default_rng(0).standard_normal(10_007, np.float32), shape)
