"""The public latency tables, as points to fit."""

import csv

from harness import DATA

from sim.latency.fitting import ATTENTION, MATMUL, PROMPT, TRANSFER, Points, as_points


def rows(table: str, **wanted: object) -> list[dict[str, str]]:
    with (DATA / "latency" / f"{table}.csv").open() as file:
        return [row for row in csv.DictReader(file) if all(row[key] == str(value) for key, value in wanted.items())]


def attention(table: str, gpu: str) -> Points:
    """With a bfloat16 KV cache."""
    points = [
        {
            "heads": row["heads"],
            "kv_heads": row["kv_heads"],
            "head_size": row["head_dim"],
            "element_bytes": 2,
            "sequences": row["batch"],
            "cached": row["cached_tokens"],
            "new": row["new_tokens"],
            "seconds": _seconds(row),
        }
        for row in rows(table, gpu=gpu)
        if row.get("kv_dtype", "bf16") == "bf16"
    ]
    return as_points(ATTENTION, points)


def matmul(gpu: str, dtype: str) -> Points:
    widths = {"weight_bytes": 1 if dtype == "fp8" else 2, "element_bytes": 2}
    points = [
        widths | {"rows": row["m"], "outputs": row["n"], "inputs": row["k"], "seconds": _seconds(row)}
        for row in rows("gemm", gpu=gpu, dtype=dtype)
    ]
    return as_points(MATMUL, points)


def all_reduce(gpu: str, gpus: int) -> Points:
    """Messages from one token of a small model to a whole step of a large one."""
    found = [row for row in rows("allreduce", gpu=gpu, tp=gpus) if 2**12 <= int(row["elements"]) <= 2**27]
    return as_points(TRANSFER, [{"bytes": 2 * int(row["elements"]), "seconds": _seconds(row)} for row in found])


def prompts(**wanted: object) -> Points:
    points = [
        {"cached": 0, "new": row["input_tokens"], "seconds": _seconds(row, "ttft_ms")}
        for row in rows("e2e_concurrency1", **wanted)
    ]
    return as_points(PROMPT, points)


def _seconds(row: dict[str, str], column: str = "ms") -> float:
    return float(row[column]) / 1000
