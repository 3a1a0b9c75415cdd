"""One request, as the application that sends it and the edits that change it see it."""

import numpy as np
from msgspec import Struct, structs

from sim._core import Cause, Marking, PrefixTree
from sim.columns import UNKNOWN
from sim.prompt.blocks import Blocks, Marker
from sim.prompt.bodies.body import Body
from sim.prompt.dialect import Api, Dialect
from sim.rules import Model

NO_ROUTE = "none"

_AFTER_ANY_REQUEST = np.iinfo(np.int64).max


class Prompt(Struct, frozen=True, gc=False):
    """A node of a tree, and markers on the way to it."""

    tree: PrefixTree
    tip: int
    tokens: int  # with those that follow the last block
    markers: list[Marker]
    refusal: int  # a Refusal

    def blocks(self) -> Blocks:
        """A copy of its own for the caller, in which each marker is on its block."""
        blocks = self.tree.blocks(self.tip)
        for depth, is_long in self.markers:
            if depth:
                blocks["marking"][depth - 1] = Marking.LONG_TTL if is_long else Marking.SHORT_TTL
        return blocks

    def with_blocks(self, blocks: Blocks, root: int | None = None) -> "Prompt":
        """The prompt that has these blocks and their markers, by default in the same cache. The tree gains it."""
        tree = self.tree
        # A block that the tree has already keeps the size that it has there.
        tip = tree.insert_blocks(tree.root(self.tip) if root is None else root, blocks.tobytes(), _AFTER_ANY_REQUEST)
        tokens = max(self.tokens + tree.fix_sizes(tip, UNKNOWN) - tree.end(self.tip), 0)
        marked = np.flatnonzero(blocks["marking"]).tolist()
        markers = [(index + 1, bool(blocks["marking"][index] == Marking.LONG_TTL)) for index in marked]
        return structs.replace(self, tip=tip, tokens=tokens, markers=markers)


class Request(Struct, frozen=True, kw_only=True, gc=False):
    """It has a body while its log is being read, and a prompt once that is hashed."""

    model: Model
    session: int = UNKNOWN  # labels are numbers, which mean nothing outside one trace
    route: int = UNKNOWN
    batch: bool = False
    api: int = Api.UNKNOWN
    body: Body | None = None
    route_name: str = NO_ROUTE  # these three are known only with a body
    scope: int = UNKNOWN
    time_us: int = 0
    sent_last: int = 0  # the blocks that edits have put behind every marker
    prompt: Prompt | None = None
    # The request that it continues or differs from, as that was sent, and how it differs from it in the log.
    predecessor: "Request | None" = None
    change: Cause = Cause.NONE
    asks_new_question: bool = False

    @property
    def dialect(self) -> Dialect:
        return Dialect.of(self.api, self.model)
