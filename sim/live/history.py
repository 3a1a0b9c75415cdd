"""Finds a live request's predecessor: the last request of its session and route, if the two have a start in common."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from sim._core import Cause, Kind, PrefixTree
from sim.prompt.blocks import Blocks
from sim.prompt.bodies.whole import body_of, fields_of
from sim.prompt.edits.memory import Memory
from sim.prompt.request import Request
from sim.prompt.rewriting import Rewriter, with_prompt
from sim.prompt.rewriting.located import Located


class _Last(NamedTuple):
    written_ids: Blocks  # as the application wrote it, with the model that it asked for
    written_model: object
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
        ids, earlier = _visible_ids(own), last.written_ids
        shortest = min(len(ids), len(earlier))
        differing = np.flatnonzero(ids[:shortest] != earlier[:shortest])
        shared = int(differing[0]) if len(differing) else shortest
        change = Cause.MESSAGES_CHANGED if shared < shortest else Cause.NONE
        if last.written_model is not request.model:
            if not shared:
                return request
            change = Cause.MODEL_CHANGED
        before = self._rewriter.located(structs.replace(last.sent, body=body_of(fields_of(last.json))))
        its_root = root if last.sent.model is request.model else tree.add_root(0, False)
        asks_new_question = change == Cause.MESSAGES_CHANGED and shared == len(ids) - 1
        return structs.replace(
            request, predecessor=with_prompt(before, tree, its_root), change=change, asks_new_question=asks_new_question
        )

    def note(self, own: Located, sent: Request, json: bytes) -> None:
        ids = _visible_ids(own)
        last = _Last(ids, own.request.model, structs.replace(sent, body=None), json)
        self._last.put((sent.session, sent.route), last, len(json) + ids.nbytes)


def _visible_ids(own: Located) -> Blocks:
    ids: Blocks = own.blocks["id"][own.blocks["kind"] != Kind.PARAMETERS]
    return ids[: len(ids) - own.request.sent_last]
