"""Gives prompts to the calls that were logged with usage and no body. csrc/tree/inference.h says how."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from sim import _core
from sim.columns import UNKNOWN, Bools, Columns, Int32s, Int64s, compact, group_rows, look_up, take
from sim.rules import Catalog, Model
from sim.trace.forest import Forest
from sim.trace.tokenizers import converted


@dataclass(frozen=True, kw_only=True)
class _Counted(Columns):
    time_us: Int64s
    session: Int32s
    route: Int32s
    recorded_prompt: Int32s
    recorded_read: Int32s
    recorded_written: Int32s
    recorded_written_long: Int32s
    restarts: Bools


def infer_prompts(
    columns: dict[str, NDArray[Any]], forest: Forest, models: list[Model], names: list[str], catalog: Catalog
) -> None:
    """Fills in the prompt and the markers of each row that has no tip. The rows are in order of time."""
    awaited = columns["tip"] == UNKNOWN
    if not awaited.any():
        return
    for name in ("tip", "first_marker", "marker_count", "prompt_tokens", "opens"):
        columns[name] = columns[name].copy()
    failed = awaited & (columns["refusal"] != 0)
    columns["tip"][failed] = forest.roots(models, columns["model"][failed], columns["scope"][failed])
    np.copyto(columns["prompt_tokens"], converted(columns["recorded_prompt"], columns["token_ratio"]), where=awaited)
    columns["prompt_tokens"][failed] = 0

    calls = _Counted(**{name: columns[name] for name in _Counted.dtypes()})
    name_hashes = np.array([_hash(name) for name in names], np.uint64)
    # The counters are of the model that was logged, whichever one is to be replayed.
    logged_models = [*models, catalog.model(None)]  # UNKNOWN indexes the last
    for rows in _by_cache(columns, np.flatnonzero(awaited & ~failed).astype(np.int32), logged_models):
        model, scope = logged_models[columns["logged_model"][rows[0]]], int(columns["scope"][rows[0]])
        cache = repr((model.provider, model.canonical, "" if scope == UNKNOWN else names[scope]))
        found = _core.infer_prompts(
            forest.tree,
            forest.root(models[columns["model"][rows[0]]], scope),
            calls,
            rows,
            name_hashes=name_hashes,
            step_tokens=model.rules.step_tokens,
            reports_writes=model.rules.reports_writes,
            token_ratio=float(columns["token_ratio"][rows[0]]),
            seed=_hash(cache),
            head_id=lambda size, end, cache=cache: _hash(f"{cache} head {size} {end}"),  # type: ignore[misc]
        )
        columns["tip"][rows] = found["tip"]
        columns["opens"][rows] |= found["opens"]
        columns["first_marker"][rows], columns["marker_count"][rows] = _add_markers(forest, found)
    columns["marker_count"] = compact(columns["marker_count"])


def _by_cache(columns: dict[str, NDArray[Any]], rows: Int32s, logged_models: list[Model]) -> list[Int32s]:
    """These rows, split by model and workspace."""
    numbers: dict[tuple[str, str], int] = {}
    same_model = [numbers.setdefault((model.provider, model.canonical), len(numbers)) for model in logged_models]
    logged, replayed = (look_up(same_model, take(columns[name], rows)) for name in ("logged_model", "model"))
    _, cache = group_rows(logged, replayed, take(columns["scope"], rows))
    return np.split(rows[np.argsort(cache, kind="stable")], np.bincount(cache).cumsum())[:-1]


def _add_markers(forest: Forest, prompts: NDArray[np.void]) -> tuple[Int32s, Int32s]:
    """Returns where each prompt's markers begin, and their number."""
    depths = np.stack([prompts["long_depth"], forest.tree.depth(prompts["tip"])], axis=1)
    is_long = np.stack([np.ones(len(prompts), bool), prompts["is_long"]], axis=1)
    exists = depths > 0
    exists[:, 0] &= depths[:, 0] < depths[:, 1]
    counts = exists.sum(axis=1, dtype=np.int32)
    return forest.add_markers(depths[exists], is_long[exists], counts), counts


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"))
