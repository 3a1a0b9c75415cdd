"""Writes the body that has a given prompt.

Edits of blocks and markers work on hashes, which is all that a replay has. Here a body is made to follow what they
decided, so no edit is written twice, and what is sent is what was priced.
"""

import numpy as np
from msgspec import structs

from sim._core import Kind, PrefixTree
from sim.columns import UNKNOWN
from sim.prompt.blocks import Blocks, Marker
from sim.prompt.bodies.encoder import BodyEncoder
from sim.prompt.request import Prompt, Request
from sim.prompt.rewriting.located import Located
from sim.prompt.rewriting.marking import with_markers
from sim.prompt.rewriting.parameters import with_model, with_parameters_of
from sim.prompt.rewriting.reassembly import Reassembler


class Rewriter:
    """For requests in order of arrival. A body that is not valid raises FieldError or msgspec.ValidationError."""

    def __init__(self) -> None:
        self._encoder = BodyEncoder()
        self._reassembler = Reassembler()

    def located(self, request: Request) -> Located:
        return Located(request, self._encoder)

    def rewritten(self, own: Located, target: Request, earlier: Request | None) -> Located:
        """With the model, blocks and markers of `target`, as far as the API allows that.

        A block can come from its own body, from that of its predecessor `earlier`, or from any earlier list of tools.
        """
        assert target.prompt
        blocks = target.prompt.blocks()
        self._reassembler.note_tools(own)
        request, has_other_model = own.request, target.model is not own.request.model
        if has_other_model or not own.has_blocks(blocks):
            request = self._reassembler.reassembled(own, blocks, self.located(earlier) if earlier else None)
            if earlier and has_other_model:
                request = with_model(request, earlier)
            if earlier and not np.array_equal(_hidden(own.blocks), _hidden(blocks)):
                request = with_parameters_of(request, earlier)
        sent = own if request is own.request else self.located(request)
        markers = _same_markers(target.prompt.markers, blocks, sent.blocks)
        marked = with_markers(sent, markers, target.prompt.refusal)
        return sent if marked is sent.request else self.located(marked)


def with_prompt(located: Located, tree: PrefixTree, root: int) -> Request:
    """Its request as an edit of blocks or markers takes it."""
    packed = located.packed
    tip = tree.insert_blocks(root, packed.blocks, 0)
    prompt = Prompt(tree, tip, int(tree.fix_sizes(tip, UNKNOWN)), packed.markers, packed.refusal)
    return structs.replace(located.request, prompt=prompt)


def _hidden(blocks: Blocks) -> Blocks:
    ids: Blocks = blocks["id"][blocks["kind"] == Kind.PARAMETERS]
    return ids


def _same_markers(markers: list[Marker], theirs: Blocks, ours: Blocks) -> list[Marker]:
    """On the same blocks of a prompt that may lack some of theirs."""
    moved = {}
    for depth, is_long in markers:
        depths = np.flatnonzero(ours["id"] == theirs["id"][depth - 1]) + 1 if depth else np.zeros(0, int)
        if len(depths):
            moved[int(depths[np.abs(depths - depth).argmin()])] = is_long
    return sorted(moved.items())
