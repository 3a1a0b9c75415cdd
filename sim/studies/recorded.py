"""What the provider itself counted, where the log says."""

import numpy as np
from msgspec import Struct

from sim.billing import rates_for
from sim.errors import InputError
from sim.scenario import Scenario
from sim.studies.ledger import Ledger
from sim.trace.compiled import UNKNOWN, Trace


class Recorded(Struct):
    requests: int  # those with cache counters
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    cost: float | None  # None if a logged model, since replaced, has no price


def recorded_totals(trace: Trace, scenario: Scenario) -> Recorded | None:
    rows = trace.requests
    known = rows["recorded_read"] != UNKNOWN
    if not known.any():
        return None
    prompt, read, written, written_long, output = (
        np.maximum(rows[name], 0).astype(np.int64) * known
        for name in ("recorded_prompt", "recorded_read", "recorded_written", "recorded_written_long", "output_tokens")
    )
    models = np.where(known & (rows["logged_model"] != UNKNOWN), rows["logged_model"], rows["model"])
    try:
        rates = rates_for(trace, scenario, models, prompt)
        cost = float(Ledger(rates, prompt, read, written, written_long, output).cost().sum())
    except InputError:
        cost = None
    plain = prompt - read - written
    return Recorded(int(known.sum()), int(plain.sum()), int(read.sum()), int(written.sum()), int(output.sum()), cost)
