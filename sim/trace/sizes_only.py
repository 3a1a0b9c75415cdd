"""Calls of which a log has only the sizes: no prompt, no cache counter and no session to infer one from."""

from dataclasses import replace

import numpy as np

from sim.columns import UNKNOWN, Bools
from sim.trace.trace import Trace
from sim.units import counted


def has_sizes_only(trace: Trace) -> bool:
    bare = _bare(trace)
    return bool(bare.any() and (bare | (trace.requests.refusal != 0)).all())


def note_sizes_only(trace: Trace) -> Trace:
    """Such calls never hit, which must not be taken for a finding."""
    count = int(np.count_nonzero(_bare(trace)))
    if not count:
        return trace
    if trace.on_engine:
        effect = "they are taken to share no prefix, so the cache saves nothing on them"
    else:
        effect = "nothing can be known of their caching, so they are billed as plain input and their hits are not known"
    note = f"The log has only sizes for {counted(count, 'request')}: {effect}."
    return replace(trace, assumptions=[note, *trace.assumptions])


def _bare(trace: Trace) -> Bools:
    rows = trace.requests
    return np.asarray(rows.inferred & (rows.recorded_read == UNKNOWN) & (rows.session == UNKNOWN) & (rows.refusal == 0))
