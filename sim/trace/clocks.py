"""Puts the calls of every file on one clock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.columns import compact
from sim.trace.notes import Notes
from sim.units import counted


def align_clocks(columns: dict[str, NDArray[Any]], notes: Notes) -> None:
    dated, times = columns["dated"], columns["time_us"]
    if dated.any() and not dated.all():
        columns["time_us"] = np.where(dated, times, times + times[dated].min() - times[~dated].min())
        columns["dated"] = compact(np.ones(len(dated), bool))
        notes.assume(f"{counted(int((~dated).sum()), 'request')} with no date start with the first dated one.")
