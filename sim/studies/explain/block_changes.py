"""Tells apart the ways in which messages change, from their hashes alone."""

from typing import NamedTuple

import numpy as np

from sim._core import Flag, Kind
from sim.prompt.blocks import Blocks


class Tail(NamedTuple):
    """A prompt's whole blocks, from the first that differs from another prompt's."""

    ids: list[int]
    before_reply: int  # how many of them; in the system prompt, those before the messages
    opens_with_result: bool
    first_tokens: float
    follows_user: bool  # the block before them is of the same turn

    @classmethod
    def of(cls, blocks: Blocks, at: int) -> "Tail":
        """Where any prefix can hit, a block is several records, and `at` can be any of them."""
        starts = np.flatnonzero(blocks["flags"] & Flag.JOINED == 0)
        first = max(int(starts.searchsorted(at, "right")) - 1, 0)
        heads, starts = blocks[starts[first:]], starts[first:]
        is_later_tier = heads["tier"] > heads["tier"][0]
        turn_ends = np.flatnonzero((heads["flags"] & Flag.REPLY > 0) | is_later_tier)
        before = blocks[max(starts[0] - 1, 0)]
        is_same_turn = before["tier"] == heads["tier"][0] and before["kind"] != Kind.PARAMETERS and starts[0] > 0
        return cls(
            ids=np.add.reduceat(blocks["id"], starts).tolist(),
            before_reply=int(turn_ends[0]) if len(turn_ends) else len(heads),
            opens_with_result=heads["kind"][0] == Kind.TOOL_RESULT,
            first_tokens=float(np.add.reduceat(blocks["tokens"], starts)[0]),
            follows_user=bool(is_same_turn and not before["flags"] & Flag.REPLY),
        )

    @property
    def turn(self) -> list[int]:
        return self.ids[: self.before_reply]

    @property
    def has_reply(self) -> bool:
        return self.before_reply < len(self.ids)


def is_reordered(old: Tail, new: Tail) -> bool:
    """Whether the turn has the same blocks in another order, with or without others."""
    common = set(old.turn) & set(new.turn)
    ours, theirs = (list(dict.fromkeys(id for id in tail.turn if id in common)) for tail in (new, old))
    return ours != theirs


def kind_in_messages(old: Tail, new: Tail) -> str | None:
    """None if the blocks do not tell."""
    if old.opens_with_result and new.opens_with_result and new.ids[0] not in old.ids and len(new.ids) >= len(old.ids):
        return "results_cut" if new.first_tokens < old.first_tokens else None
    if is_reordered(old, new):
        return "block_order"
    has_lost_blocks = set(new.turn) < set(old.turn) and (bool(new.turn) or new.follows_user)
    goes_on_alike = new.ids[new.before_reply :][:1] == old.ids[old.before_reply :][:1] or not old.has_reply
    if new.has_reply and has_lost_blocks and goes_on_alike:
        return "reminder"
    if new.ids[0] not in old.ids[1:]:
        return None
    # With no reply in either, they are documents that two requests have in common, unless all that remain do go on.
    kept = old.ids[old.ids.index(new.ids[0], 1) :]
    return "window" if old.has_reply or new.has_reply or (len(kept) > 1 and kept == new.ids[: len(kept)]) else None
