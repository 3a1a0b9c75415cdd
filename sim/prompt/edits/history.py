"""Keeps the messages that a sliding window or a summary dropped, until they have doubled the prompt."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from sim._core import BLOCK, Marking, Tier
from sim.prompt.blocks import Blocks
from sim.prompt.dialect import Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.request import Request

_MOST_GROWTH = 2  # over what was logged; past it the application cuts the history back


@dataclass(frozen=True)
class KeepHistory(Edit):
    stage = Stage.BLOCKS

    def __str__(self) -> str:
        return "history"

    def described(self, dialect: Dialect) -> str:
        return "Trim rarely and by much: let the prompt double before you cut it back."

    def start(self) -> Editor:
        return _keep_history


def _keep_history(request: Request) -> Request:
    prompt, before = request.prompt, request.predecessor
    if not (prompt and before and before.prompt) or request.asks_new_question:
        return request
    if before.session != request.session:  # it only resembles this conversation
        return request
    logged = prompt.blocks()
    whole = _with_dropped_messages(logged, before.prompt.tree.blocks(before.prompt.tip))
    if whole is None or whole["tokens"].sum() > _MOST_GROWTH * logged["tokens"].sum():
        return request
    return structs.replace(request, prompt=prompt.with_blocks(whole))


def _with_dropped_messages(blocks: Blocks, earlier: Blocks) -> Blocks | None:
    """None if `blocks` dropped nothing of the earlier prompt, whose own blocks are unmarked."""
    shortest = min(len(blocks), len(earlier))
    differing = np.flatnonzero(blocks["id"][:shortest] != earlier["id"][:shortest])
    if not len(differing) or blocks["tier"][differing[0]] != Tier.MESSAGES:
        return None
    fork = int(differing[0])
    head, tail, earlier_tail = blocks[:fork], blocks[fork:], earlier[fork:]

    # After a window has slid, the tail begins with the end of the earlier one.
    for dropped in np.flatnonzero(earlier_tail["id"] == tail["id"][0]):
        kept = earlier_tail["id"][dropped:]
        if np.array_equal(kept, tail["id"][: len(kept)]):
            return np.concatenate([head, earlier_tail[:dropped], tail], dtype=BLOCK)
    if len(blocks) >= len(earlier):
        return None

    # After compaction the summary stays, as the log may hold the latest reply nowhere else.
    repeated = np.isin(tail["id"], earlier_tail["id"])
    for block in tail[repeated & (tail["marking"] != Marking.UNMARKED)]:
        earlier_tail["marking"][np.flatnonzero(earlier_tail["id"] == block["id"])[-1]] = block["marking"]
    whole: Blocks = np.concatenate([head, earlier_tail, tail[~repeated]], dtype=BLOCK)
    marked = np.flatnonzero(whole["marking"])
    whole["marking"][marked] = np.sort(whole["marking"][marked])[::-1]  # a long TTL cannot follow a short one
    return whole
