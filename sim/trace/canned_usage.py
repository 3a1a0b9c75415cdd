"""Sets aside usage that cannot belong to its prompt, such as a test stub returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim._core import Flag, PrefixTree
from sim.columns import UNKNOWN, Bools, Ints, group_rows
from sim.trace.notes import Notes
from sim.units import counted

# A count can be far above the estimate, since a provider adds what no body shows. It is never this far below.
_MOST_OVERESTIMATE = 8
_LEAST_TOKENS = 256  # an estimate below this proves nothing
_LEAST_REPEATS = 3

_COUNTERS = ("recorded_prompt", "recorded_read", "recorded_written", "recorded_written_long", "stated_nanodollars")


def set_aside_canned_usage(columns: dict[str, NDArray[Any]], tree: PrefixTree, notes: Notes) -> None:
    """The tree's sizes must still be estimates."""
    rows = np.flatnonzero(columns["estimated"] & (columns["recorded_prompt"] != UNKNOWN) & (columns["refusal"] == 0))
    if not len(rows):
        return
    tips, recorded = columns["tip"][rows], columns["recorded_prompt"][rows].astype(np.int64)
    tree = tree.copy()
    estimates = tree.fix_sizes(tips, UNKNOWN)
    callers = (columns["file"][rows], columns["model"][rows])
    suspects = np.flatnonzero(_is_too_small(recorded, estimates) | _never_varies(recorded, estimates, callers))
    # The size of a file given by reference is a guess, so only text can prove anything.
    estimates[suspects] = [_text_tokens(tree, tip) for tip in tips[suspects].tolist()]
    canned = rows[_is_too_small(recorded, estimates) | _never_varies(recorded, estimates, callers)]
    if not len(canned):
        return
    for name in _COUNTERS:
        columns[name] = columns[name].copy()
        columns[name][canned] = UNKNOWN
    notes.assume(
        f"Set aside the usage of {counted(len(canned), 'request')}, which does not fit the size of the prompt. "
        "It may be a test stub's, or count only what was not cached."
    )


def _is_too_small(recorded: Ints, estimates: Ints) -> Bools:
    return (estimates >= _LEAST_TOKENS) & (estimates > _MOST_OVERESTIMATE * recorded)


def _never_varies(recorded: Ints, estimates: Ints, callers: tuple[Ints, ...]) -> Bools:
    """Whether a file gives one count for all of a model's prompts, though some are twice the size of others."""
    _, group = group_rows(*callers)

    def extremes(values: Ints) -> tuple[Ints, Ints]:
        least, most = np.full(group.max() + 1, values.max()), np.full(group.max() + 1, values.min())
        np.minimum.at(least, group, values)
        np.maximum.at(most, group, values)
        return least, most

    (least_count, most_count), (smallest, largest) = extremes(recorded), extremes(estimates)
    differ = (largest >= 2 * smallest) & (largest - smallest >= _LEAST_TOKENS)
    is_canned: Bools = (least_count == most_count) & differ & (np.bincount(group) >= _LEAST_REPEATS)
    return is_canned[group]


def _text_tokens(tree: PrefixTree, tip: int) -> int:
    blocks = tree.blocks(tip)
    return round(float(blocks["tokens"][blocks["flags"] & Flag.OPAQUE == 0].sum()))
