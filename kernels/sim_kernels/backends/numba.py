"""The algorithm in its plainest fast form. Read this one first.

A tile of queries meets the keys a block at a time. Each row keeps the largest score so far and the sum of
exponentials below it, and rescales its output when the largest changes, so no score outlives its block.
"""

import numba
import numpy as np

from sim_kernels.backends.base import Array, Backend, Launch

TILE = 32
BLOCK = 128


class Numba(Backend):
    def attention(self, q: Array, k: Array, v: Array) -> Launch:
        return lambda: _attend(q, k, v)


@numba.njit(parallel=True, fastmath={"reassoc", "contract"}, cache=True)  # type: ignore[untyped-decorator]
def _attend(q: Array, k: Array, v: Array) -> Array:
    heads, new, dim = q.shape
    group, cached = heads // len(k), k.shape[1] - new
    scale = np.float32(dim**-0.5)
    out = np.zeros_like(q)
    tiles = (new + TILE - 1) // TILE
    for task in numba.prange(heads * tiles):
        head, first_row = task // tiles, task % tiles * TILE
        rows = min(TILE, new - first_row)
        largest, total = np.full(rows, -np.inf, np.float32), np.zeros(rows, np.float32)
        scores = np.empty(BLOCK, np.float32)
        for first_key in range(0, cached + first_row + rows, BLOCK):
            keys, values = k[head // group, first_key:], v[head // group, first_key:]
            for row in range(rows):
                query, output = q[head, first_row + row], out[head, first_row + row]
                visible = min(BLOCK, cached + first_row + row + 1 - first_key)
                before = largest[row]
                for key in range(visible):
                    score = np.float32(0)
                    for d in range(dim):
                        score += query[d] * keys[key, d]
                    scores[key] = score * scale
                    largest[row] = max(largest[row], scores[key])
                keep = np.exp(before - largest[row])
                total[row] *= keep
                for d in range(dim):
                    output[d] *= keep
                for key in range(visible):
                    weight = np.exp(scores[key] - largest[row])
                    total[row] += weight
                    for d in range(dim):
                        output[d] += weight * values[key, d]
        for row in range(rows):
            out[head, first_row + row] /= total[row]
    return out
