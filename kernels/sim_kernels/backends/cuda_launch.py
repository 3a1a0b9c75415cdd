"""How attention.cu is to be launched. This needs no GPU, so that tests can drive the kernel without one."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim_kernels.backends.base import Array

# As in attention.cu.
THREADS = 128
TILE_ROWS = 128
BLOCK_KEYS = 64

_LEAST_BLOCKS_A_SPLIT = 4


class Plan(NamedTuple):
    grid: tuple[int, int, int]  # tiles of rows, KV heads, splits of the keys
    shared_bytes: int
    sizes: tuple[int, int, int, int]  # group, queries, keys, blocks a split

    @property
    def splits(self) -> int:
        return self.grid[2]


def plan_launch(q_shape: tuple[int, ...], k_shape: tuple[int, ...], multiprocessors: int) -> Plan:
    """With few new tokens there are too few tiles to fill the GPU, so the keys are split as well."""
    (heads, new, dim), (kv_heads, keys, _) = q_shape, k_shape
    group = heads // kv_heads
    tiles, blocks = math.ceil(new * group / TILE_ROWS), math.ceil(keys / BLOCK_KEYS)
    wanted = max(2 * multiprocessors // (tiles * kv_heads), 1)
    each = max(math.ceil(blocks / wanted), _LEAST_BLOCKS_A_SPLIT)
    shared_bytes = (TILE_ROWS + 2 * BLOCK_KEYS) * dim * 2
    return Plan((tiles, kv_heads, math.ceil(blocks / each)), shared_bytes, (group, new, keys, each))


def cuda_source() -> str:
    """One text, since CuPy's cache of compiled kernels does not look into included files."""
    return "".join(Path(__file__).with_name(name).read_text() for name in ("ptx.cuh", "attention.cu"))


def as_bfloat16(array: Array) -> NDArray[np.uint16]:
    """The bits, rounded to nearest and ties to even."""
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
