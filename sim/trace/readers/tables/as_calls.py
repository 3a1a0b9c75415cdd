"""Takes a table's rows as calls."""

import numpy as np

from sim.columns import UNKNOWN, Bools, Int64s
from sim.prompt.blocks import Refusal
from sim.trace.calls import CallBatch, Calls
from sim.trace.extras import Extras
from sim.trace.notes import Notes
from sim.trace.readers.tables.counters import COUNTERS, Counters, RowError
from sim.trace.readers.tables.entries import Entries
from sim.trace.readers.tables.layout import PROMPT_COLUMNS
from sim.units import MAX_TOKENS


def failed_and_blank(entries: Entries, counters: Counters) -> tuple[Bools, Bools]:
    """The calls that were never billed, and those that were but have no usage. Raises RowError.

    A gateway may count the prompt of a call that it turns away, but output, cache use or a charge shows one served.
    """
    signs = (counters.read, counters.written, entries.counts["output_tokens"], entries.stated_nanodollars)
    served = np.logical_or.reduce([sign > 0 for sign in signs])
    if (wrong := served & (counters.prompt == UNKNOWN)).any():
        headers = [entries.table.headers[column] for column in PROMPT_COLUMNS if column in entries.table.headers]
        raise RowError(wrong, headers[0] if headers else "input_tokens", "is missing")
    failed = ~served & ((entries.says_failed == 1) | ((counters.prompt <= 0) & (entries.says_failed == UNKNOWN)))
    return failed, ~failed & (counters.prompt == UNKNOWN)


def as_calls(entries: Entries, counters: Counters, file: int, dated: bool, notes: Notes) -> CallBatch:
    """Raises RowError."""
    for column in (*COUNTERS, "web_searches"):
        if (wrong := entries.counts[column] > MAX_TOKENS).any():
            problem = f"a call has at most {MAX_TOKENS:,} tokens; if the rows are totals, --set tables.rows=totals"
            raise RowError(wrong, entries.table.headers[column], problem)
    failed, blank = failed_and_blank(entries, counters)
    notes.count(
        "Took {} with an error or no tokens for calls that failed, which cost nothing.", "row", int(failed.sum())
    )
    notes.count("Left out {} with neither a whole body nor usage.", times=int(blank.sum()))

    def unless_failed(counts: Int64s) -> Int64s:
        return np.where(failed, UNKNOWN, counts) if failed.any() else counts

    searches, extras = entries.counts["web_searches"], np.full(len(failed), UNKNOWN)
    if searches.max() > 0:
        numbers, which = np.unique(searches, return_inverse=True)
        labels = [Extras(web_searches=n).as_label() if n > 0 else None for n in numbers.tolist()]
        extras = np.array([entries.names[label] for label in labels])[which]
    calls = Calls.filled(
        len(failed),
        **entries.labels,
        time_us=entries.time_us,
        dated=dated,
        file=file,
        line=entries.table.rows.lines,
        logged_model=entries.labels["model"],
        batch=entries.batch,
        extras=extras,
        server_tools=searches > 0,
        stated_nanodollars=entries.stated_nanodollars,
        output_tokens=unless_failed(entries.counts["output_tokens"]),
        recorded_prompt=unless_failed(counters.prompt),
        recorded_read=unless_failed(counters.read),
        recorded_written=unless_failed(counters.written),
        recorded_written_long=unless_failed(counters.written_long),
        recorded_ttft_us=unless_failed(entries.ttft_us),
        refusal=failed * int(Refusal.LOGGED_ERROR),
        inferred=True,
        id=entries.ids(counters.prompt),
    )
    return CallBatch(calls.take(~blank) if blank.any() else calls, entries.names.texts)
