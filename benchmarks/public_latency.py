"""The public latency tables, as points to fit."""

import csv

import numpy as np
from harness import DATA

from sim.latency.fitting import ATTENTION, MATMUL, PROMPT, TRANSFER, Points


def rows(table: str, **wanted: object) -> list[dict[str, str]]:
    with (DATA / "latency" / f"{table}.csv").open() as file:
        return [row for row in csv.DictReader(file) if all(row[key] == str(value) for key, value in wanted.items())]


def attention(table: str, gpu: str) -> Points:
    """With a bfloat16 KV cache."""
    found = [row for row in rows(table, gpu=gpu) if row.get("kv_dtype", "bf16") == "bf16"]
    points = [
        (r["heads"], r["kv_heads"], r["head_dim"], 2, r["batch"], r["cached_tokens"], r["new_tokens"], _seconds(r))
        for r in found
    ]
    return np.array(points, ATTENTION)


def matmul(gpu: str, dtype: str) -> Points:
    weight_bytes = 1 if dtype == "fp8" else 2
    return np.array(
        [(r["m"], r["n"], r["k"], weight_bytes, 2, _seconds(r)) for r in rows("gemm", gpu=gpu, dtype=dtype)], MATMUL
    )


def all_reduce(gpu: str, gpus: int) -> Points:
    """Messages from one token of a small model to a whole step of a large one."""
    found = [row for row in rows("allreduce", gpu=gpu, tp=gpus) if 2**12 <= int(row["elements"]) <= 2**27]
    return np.array([(2 * int(row["elements"]), _seconds(row)) for row in found], TRANSFER)


def prompts(**wanted: object) -> Points:
    return np.array(
        [(0, r["input_tokens"], _seconds(r, "ttft_ms")) for r in rows("e2e_concurrency1", **wanted)], PROMPT
    )


def _seconds(row: dict[str, str], column: str = "ms") -> float:
    return float(row[column]) / 1000
