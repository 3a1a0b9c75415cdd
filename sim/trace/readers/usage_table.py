"""A plain table of calls, for any log that has no reader of its own: time, model, session and token counters."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from sim.errors import FieldError, shown
from sim.trace.builder import Call
from sim.trace.io.cells import as_count, as_seconds
from sim.trace.readers.base import Fields, Reader
from sim.trace.usage import Lifetimes, LoggedUsage

_SPELLINGS = {
    "time": "time timestamp start_time created_at datetime date",
    "model": "model model_id model_name",
    "session": "session session_id conversation conversation_id",
    "route": "route",
    "scope": "scope workspace workspace_id",
    "ttft_s": "ttft_s",
    "service_tier": "service_tier",
    "speed": "speed",
    "inference_geo": "inference_geo",
    "input_tokens": "input_tokens input uncached_input_tokens",
    "prompt_tokens": "prompt_tokens",
    "cache_read_input_tokens": "cache_read_input_tokens cache_read_tokens cache_read",
    "cached_input_tokens": "cached_input_tokens cached_tokens",
    "cache_creation_input_tokens": (
        "cache_creation_input_tokens cache_creation_tokens cache_write_input_tokens cache_write_tokens cache_write"
    ),
    "short_writes": "ephemeral_5m_input_tokens cache_creation_5m_input_tokens cache_write_5m_tokens",
    "long_writes": "ephemeral_1h_input_tokens cache_creation_1h_input_tokens cache_write_1h_tokens",
    "output_tokens": "output_tokens output completion_tokens",
}
_COLUMNS = {name.replace("_", ""): column for column, names in _SPELLINGS.items() for name in names.split()}
_COUNTERS = list(_SPELLINGS)[list(_SPELLINGS).index("input_tokens") :]
_BLANK = {"", "null", "none", "nan", "na", "n/a", "-"}


@functools.lru_cache(4096)
def column_of(header: str) -> str | None:
    """Letter case, spaces and a dotted path before the name do not count."""
    return _COLUMNS.get(re.sub(r"[\W_]", "", header.rpartition(".")[2].lower()))


def is_header(names: Iterable[str]) -> bool:
    columns = set(map(column_of, names))
    return "time" in columns and bool(columns & {"input_tokens", "prompt_tokens"})


class UsageTableReader(Reader):
    name = "usage tables (CSV or Parquet, with time and input_tokens columns)"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return is_header(record)

    def add(self, record: bytes, line: int) -> None:
        cells, headers = self._cells(msgspec.json.decode(record, type=dict[str, Any]))
        if "time" not in cells:
            raise FieldError("time", "is missing")
        counts = {name: as_count(cells[name], headers[name]) for name in _COUNTERS if name in cells}
        if not counts.keys() & {"input_tokens", "prompt_tokens"}:
            raise FieldError("input_tokens", "is missing")
        short, long = counts.pop("short_writes", None), counts.pop("long_writes", None)
        if short is not None or long is not None:
            written = counts.setdefault("cache_creation_input_tokens", (short or 0) + (long or 0))
            long = max(written - (short or 0), 0) if long is None else long
        if "cached_input_tokens" in counts:  # OpenAI's name, beside which the input is the whole prompt
            counts.setdefault("prompt_tokens", counts.get("input_tokens", 0))
        names = {name: str(cell)[:2048] for name, cell in cells.items()}
        usage = msgspec.convert(counts, LoggedUsage)
        usage.cache_creation = None if long is None else Lifetimes(long)
        usage.service_tier, usage.speed, usage.inference_geo = (
            names.get(name, "").lower() or None for name in ("service_tier", "speed", "inference_geo")
        )
        call = Call(
            time=self.time(re.sub(r"^(\d+),(\d+)$", r"\1.\2", names["time"]), headers["time"]),
            line=line,
            model=names.get("model"),
            session=names.get("session"),
            route=names.get("route"),
            scope=names.get("scope"),
            usage=usage.normalised("usage"),
            ttft_s=as_seconds(names["ttft_s"], headers["ttft_s"]) if "ttft_s" in names else None,
        )
        self.builder.add_usage_only(call)

    def _cells(self, row: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """The cells that are not blank, and their headers, by column."""
        cells: dict[str, Any] = {}
        headers: dict[str, str] = {}
        for header, cell in row.items():
            column, cell = column_of(header), cell.strip() if isinstance(cell, str) else cell
            if column is None and header:
                self.builder.unused_fields.add(header[:100])
            if column is None or str(cell).lower() in _BLANK:
                continue
            if column == "time" and "time" in cells and "date" in (header.lower(), headers["time"].lower()):
                cell = _date_with_time(cells["time"], cell, date_first=header.lower() != "date")
            elif column in cells and cells[column] != cell:
                raise FieldError(header, f"means the same as the column {shown(headers[column])}; keep one")
            cells[column], headers[column] = cell, header
        return cells, headers


def _date_with_time(first: object, second: object, date_first: bool) -> object:
    date, time = (first, second) if date_first else (second, first)
    return f"{date} {time}" if re.match(r"\d\d?:", str(time)) else time
