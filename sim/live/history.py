"""Finds a live request's predecessor: the last request of its session and route, if the two have a start in common."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from sim._core import Cause, Flag, Kind, PrefixTree
from sim.prompt.blocks import Blocks
from sim.prompt.bodies.whole import body_of, fields_of
from sim.prompt.edits.memory import Memory
from sim.prompt.request import Request
from sim.prompt.rewriting import Rewriter, with_prompt
from sim.prompt.rewriting.located import Located
from sim.rules import Model


class _Written(NamedTuple):
    """A prompt as the application wrote it."""

    blocks: Blocks
    marked: int  # the depth of its last marker
    model: Model


class _Last(NamedTuple):
    written: _Written
    sent: Request  # without its body, which has only the JSON below
    json: bytes


class History:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._last: Memory[tuple[int, int], _Last] = Memory()

    def linked(self, own: Located) -> Request:
        """With its prompt, in a tree that has no other but its predecessor's, so that nothing grows."""
        tree = PrefixTree()
        root = tree.add_root(0, False)
        request = with_prompt(own, tree, root)
        last = self._last.get((request.session, request.route))
        if not last or last.sent.scope != request.scope:
            return request
        if not (link := _link(_written(own), last.written)):
            return request
        before = self._rewriter.located(structs.replace(last.sent, body=body_of(fields_of(last.json))))
        its_root = root if last.sent.model is request.model else tree.add_root(0, False)
        predecessor = with_prompt(before, tree, its_root)
        return structs.replace(request, predecessor=predecessor, change=link[0], asks_new_question=link[1])

    def note(self, own: Located, sent: Request, json: bytes) -> None:
        last = _Last(_written(own), structs.replace(sent, body=None), json)
        self._last.put((sent.session, sent.route), last, len(json) + own.blocks.nbytes)


def _written(own: Located) -> _Written:
    return _Written(own.blocks, max((depth for depth, _ in own.packed.markers), default=0), own.request.model)


def _link(now: _Written, last: _Written) -> tuple[Cause, bool] | None:
    """How it differs, and whether only by a new question, as csrc/tree/changes.h has it. None if no cache is lost."""
    if now.model is not last.model:
        ours, theirs = (own.blocks["id"][own.blocks["kind"] != Kind.PARAMETERS][:1].tolist() for own in (now, last))
        return (Cause.MODEL_CHANGED, False) if now.marked and last.marked and ours == theirs else None
    ids, earlier = now.blocks["id"], last.blocks["id"]
    shortest = min(len(ids), len(earlier))
    differing = np.flatnonzero(ids[:shortest] != earlier[:shortest])
    if not len(differing):
        return Cause.NONE, False
    shared = int(differing[0])
    if shared >= min(now.marked, last.marked):
        return None
    return Cause.MESSAGES_CHANGED, bool((now.blocks["flags"][shared + 1 :] & Flag.JOINED).all())
