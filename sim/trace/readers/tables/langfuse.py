"""Langfuse's CSV export of observations, in which one cell holds all of a call's usage as JSON."""

from typing import Any

import msgspec

from sim.errors import FieldError, shown
from sim.trace.notes import Notes
from sim.trace.readers.tables.layout import Layout
from sim.trace.readers.tables.table import Table, filled

# Each integration has its own names. Langfuse takes them not to overlap.
_CACHE_KEYS = {
    "cache_read_input_tokens": ("cache_read_input_tokens", "input_cache_read", "input_cached_tokens"),
    "cache_creation_input_tokens": ("cache_creation_input_tokens", "input_cache_creation", "cache_write_tokens"),
    "cache_write_5m_tokens": ("input_cache_creation_5m",),
    "cache_write_1h_tokens": ("input_cache_creation_1h",),
}
_OF_THE_CACHE = {key for keys in _CACHE_KEYS.values() for key in keys}


def _amend(table: Table, notes: Notes) -> Table:
    # The spans around a generation can repeat its usage.
    generations = [row for row, kind in enumerate(table.under("type")) if str(kind).strip().upper() == "GENERATION"]
    if len(generations) < len(table):
        notes.assume("Of Langfuse's observations, only those of the type GENERATION are counted.")
    table = Table(table.rows.take(generations), table.meanings)
    table.cells["time"] = [str(cell).strip('"') for cell in table.cells["time"]]  # a date is written as JSON
    counters = [_counters(cell) for cell in table.under("usageDetails")]
    # Some integrations leave out a zero. With no counter at all, a session would be taken for one growing prompt.
    models = table.cells.get("model", [None] * len(table))
    counted = {model for model, row in zip(models, counters, strict=True) if row.keys() & _CACHE_KEYS.keys()}
    for model, row in zip(models, counters, strict=True):
        if model in counted and row:
            row.setdefault("cache_read_input_tokens", 0)
    sessions = zip(models, table.under("sessionId"), table.under("traceId"), strict=True)
    if "session" not in table.cells:
        table.put("session", [filled(s) or t if model in counted else None for model, s, t in sessions], "sessionId")
    for column in ("input_tokens", "output_tokens", *_CACHE_KEYS):
        table.put(column, [row.get(column) for row in counters], "usageDetails")
    return table


def _counters(cell: Any) -> dict[str, int]:
    try:
        usage = msgspec.json.decode(str(filled(cell) or "{}"), type=dict[str, int], strict=False)
    except msgspec.DecodeError:
        raise FieldError("usageDetails", f"expected a JSON object of counts, got {shown(cell)}") from None
    counters = {column: usage[key] for column, keys in _CACHE_KEYS.items() for key in keys if key in usage}
    if split := counters.get("cache_write_5m_tokens", 0) + counters.get("cache_write_1h_tokens", 0):
        counters["cache_creation_input_tokens"] = max(counters.get("cache_creation_input_tokens", 0), split)
    for side in ("input", "output"):
        if parts := [count for key, count in usage.items() if key.startswith(side) and key not in _OF_THE_CACHE]:
            counters[f"{side}_tokens"] = sum(parts)
    return counters


LANGFUSE = Layout(
    marks="traceId type startTime usageDetails",
    columns={
        "time": "startTime",
        "id": "id",
        "model": "| model providedModelName",
        "route": "name",
        "status": "level",
    },
    amend=_amend,
    also_reads="sessionId",
    input_includes_cache=False,
)
