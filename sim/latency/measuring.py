"""Times a model's operators on a back end, in about the time allowed."""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np
from sim_kernels import HEAD_SIZES
from sim_kernels.backends.base import Array, Backend, Launch
from sim_kernels.timing import seconds

from sim.errors import InputError
from sim.latency.fitting import ATTENTION, MATMUL, TRANSFER, Points, as_points
from sim.model.layers import Grouped, Recurrent
from sim.model.shape import Shape
from sim.progress import Progress

_CACHED = (0, 256, 1024, 4096, 16_384, 65_536)
_NEW = (1, 16, 64, 256, 1024, 2048, 4096, 8192, 16_384)
_ROWS = (1, 16, 64, 256, 1024, 4096)
_BEYOND_CACHES = 256 << 20  # bytes. A real model's weights do not stay in a cache from one step to the next
_MOST_ELEMENTS = 1 << 27  # in one array
_MOST_COPIES = 256  # of a matrix
_LEAST_POINTS = 6


class Heads(NamedTuple):
    heads: int
    kv_heads: int
    head_size: int


def timed_heads(shape: Shape) -> Heads:
    """The heads of the model's commonest attention, at the nearest size that the kernels have. Raises InputError."""
    attending = [mixer for mixer in shape.mixers if not isinstance(mixer, Recurrent)]
    if not attending:
        raise InputError(f"{shape.name} has no attention to time")
    mixer = max(attending, key=lambda mixer: mixer.layers)
    head_size = min(HEAD_SIZES, key=lambda size: abs(size - mixer.head_size))
    return Heads(mixer.heads, mixer.kv_heads if isinstance(mixer, Grouped) else mixer.heads, head_size)


def measure_attention(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    """Times attention over a grid of cached and new tokens."""
    timed = timed_heads(shape)
    heads, kv_heads, head_size = timed.heads, timed.kv_heads, timed.head_size
    longest = max(shape.context_tokens, 4096)
    prefixes = sorted({min(cached, longest - 256) for cached in _CACHED})
    grid = [
        (cached, new)
        for cached, new in itertools.product(prefixes, _NEW)
        if cached + new <= longest and max(heads * new, kv_heads * cached) * head_size <= _MOST_ELEMENTS
    ]
    grid.sort(key=lambda point: _attention_work(*point))
    budget = _Budget(backend, budget_s, len(grid), "Timing attention", progress)
    layer = timed._asdict() | {"element_bytes": backend.attention_bytes, "sequences": 1}
    measured = []
    for cached, new in grid:
        work = _attention_work(cached, new)
        if not budget.affords(work):
            continue
        q = _noise(heads, new, head_size)
        k = _noise(kv_heads, cached + new, head_size)
        v = _noise(kv_heads, cached + new, head_size)
        taken_s = budget.time(backend.attention_in_engine(q, k, v), work)
        measured.append(layer | {"cached": cached, "new": new, "seconds": taken_s})
    return as_points(ATTENTION, measured)


def measure_matmul(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    """Times each of the model's matrices, on several numbers of rows."""
    # A very large matrix runs as fast as a slice of it.
    matrices = [weights.matrix for weights in shape.weights() if weights.matrix.role != "head"]
    sizes = {(round(min(m.outputs, _MOST_ELEMENTS / m.inputs)), round(m.inputs)) for m in matrices}
    grid = sorted(((rows, *size) for rows in _ROWS for size in sizes), key=lambda point: _matmul_work(*point))
    budget = _Budget(backend, budget_s, len(grid), "Timing matrix products", progress)
    widths = {"weight_bytes": backend.matmul_bytes, "element_bytes": backend.matmul_bytes}
    measured = []
    for rows, outputs, inputs in grid:
        work = _matmul_work(rows, outputs, inputs)
        if not budget.affords(work):
            continue
        copies = min(math.ceil(_BEYOND_CACHES / ((outputs + rows) * inputs * backend.matmul_bytes)), _MOST_COPIES)
        launches = [backend.matmul(_noise(rows, inputs), _noise(outputs, inputs)) for _ in range(copies)]
        taken_s = budget.time(_in_turn(launches), work)
        measured.append(widths | {"rows": rows, "outputs": outputs, "inputs": inputs, "seconds": taken_s})
    return as_points(MATMUL, measured)


def measure_elementwise(backend: Backend, shape: Shape, budget_s: float, progress: Progress) -> Points:
    """Times a sum of two arrays, which reads both and writes a third."""
    budget = _Budget(backend, budget_s, len(_ROWS), "Timing element-wise operators", progress)
    measured = []
    for rows in _ROWS:
        elements = min(rows * shape.hidden, _MOST_ELEMENTS)
        taken_s = budget.time(backend.add(_noise(elements), _noise(elements)), elements)
        measured.append({"bytes": 3 * elements * backend.matmul_bytes, "seconds": taken_s})
    return as_points(TRANSFER, measured)


class _Budget:
    """Shares time between points that come cheapest first, and leaves out those that it cannot pay for."""

    def __init__(self, backend: Backend, budget_s: float, points: int, stage: str, progress: Progress) -> None:
        self._backend = backend
        self._points = points
        self._stage = stage
        self._progress = progress
        self._deadline = time.perf_counter() + budget_s
        self._each_s = budget_s / points / 3  # the rest is for the points that take longer to run even twice
        self._done = 0
        self._s_per_work = 0.0  # on the latest point

    def affords(self, work: float) -> bool:
        """Whether there is time to warm up on so much work, and then to time it."""
        return self._done < _LEAST_POINTS or time.perf_counter() + 2 * work * self._s_per_work < self._deadline

    def time(self, launch: Launch, work: float) -> float:
        self._progress(self._stage, self._done, self._points)
        taken_s = seconds(self._backend, launch, self._each_s)
        self._done += 1
        self._s_per_work = taken_s / work
        return taken_s


def _attention_work(cached: int, new: int) -> float:
    return (new + 8) * (cached + new / 2)  # fetching a key costs about as much as eight queries


def _matmul_work(rows: int, outputs: int, inputs: int) -> float:
    return (rows + 16) * outputs * inputs  # and fetching a weight, as much as sixteen rows


def _in_turn(launches: list[Launch]) -> Launch:
    cycle = itertools.cycle(launches)
    return lambda: next(cycle)()


def _noise(*shape: int) -> Array:
    """Random inputs. On constants a GPU draws less power, and so runs faster."""
    return np.resize(np.random.default_rng(0).standard_normal(10_007, np.float32), shape)
