"""A body's prompt, and where in the body each of its blocks is."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

import numpy as np
from msgspec import structs

from sim._core import BLOCK, Flag, Kind
from sim.errors import FieldError
from sim.prompt.blocks import Blocks
from sim.prompt.bodies.encoder import BodyEncoder, Span
from sim.prompt.drafts.draft import SYSTEM, TOOLS, Address, Draft
from sim.prompt.request import Request

Key = tuple[int, ...]  # the ids of one block of a body, which is hashed in chunks where any prefix can hit


class Located:
    """Of a body that continues a stored conversation, it has only what that body holds."""

    def __init__(self, request: Request, encoder: BodyEncoder) -> None:
        assert request.body
        alone = structs.replace(
            request.body, previous_response_id=None, thread=None, conversation=None, cached_content=None, prompt=None
        )
        if alone.messages is None and alone.input is None and alone.contents is None and request.body.previous_id():
            alone.input = []
        packed = encoder.encode(alone, request.model, sent_last=request.sent_last)
        if not packed:
            raise FieldError("messages", "is cut short")
        self.request, self.packed, self.blocks = request, packed, packed.unpacked()
        self._alone, self._encoder = alone, encoder

    @cached_property
    def draft(self) -> Draft:
        """For reading."""
        return Draft(self.request)

    def has_blocks(self, blocks: Blocks) -> bool:
        return np.array_equal(self.blocks["id"], blocks["id"])

    def address(self, depth: int) -> Address | None:
        """Of the block that ends at this depth. A hidden one has only that of a cachePoint just after it, if any."""
        index = bisect_left(self._ends, depth)
        span = self._spans[index]
        if span.field:
            return self._address(span, span.piece.items[depth - 1 - self._ends[index]])
        following = (self._address(span, 0) for span in self._spans[index:] if span.field and span.piece.markers)
        first = next(following, None)
        return first if first and self.draft[first].kind == "marker" else None

    def each_block(self, field: str | None = None) -> Iterator[tuple[Key, Address]]:
        """Those that the model is shown, in its order: all of them, or those of one field."""
        for span in self._spans:
            if span.field and field in (None, span.field):
                keys = keys_of(np.frombuffer(span.piece.packed, BLOCK))
                for key, item in zip(keys, dict.fromkeys(span.piece.items), strict=True):
                    yield key, self._address(span, item)

    @cached_property
    def _spans(self) -> list[Span]:
        return self._encoder.spans(self._alone, self.request.model)

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(span.piece.depth for span in self._spans))

    def _address(self, span: Span, item: int) -> Address:
        if span.field != "messages":
            return Address(TOOLS if span.field == "tools" else SYSTEM, item)
        if span.message < self.draft.opening:
            return Address(SYSTEM, self.draft.logged_item("messages", span.message).start + item)
        return Address(span.message - self.draft.opening, item)


def keys_of(blocks: Blocks) -> list[Key]:
    """Of the blocks that are not hidden."""
    keys: list[Key] = []
    for id, kind, flags in blocks[["id", "kind", "flags"]].tolist():
        if kind != Kind.PARAMETERS:
            keys.append((*keys.pop(), id) if flags & Flag.JOINED and keys else (id,))
    return keys
