"""Keeps a conversation's parameters, such as its thinking and its betas, as they began."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from sim._core import Kind, Marking, Tier
from sim.prompt.blocks import Blocks
from sim.prompt.dialect import Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.request import Request


@dataclass(frozen=True)
class KeepParameters(Edit):
    stage = Stage.BLOCKS

    def __str__(self) -> str:
        return "parameters"

    def described(self, dialect: Dialect) -> str:
        return "Keep the request's parameters the same for the whole conversation."

    def start(self) -> Editor:
        return _keep_parameters


def _keep_parameters(request: Request) -> Request:
    prompt, before = request.prompt, request.predecessor
    if not (prompt and before and before.prompt):
        return request
    logged, earlier = prompt.blocks(), before.prompt.blocks()
    # The provider's own hidden prompt differs then too, whatever the parameters are.
    if before.model is not request.model or (Tier.TOOLS in logged["tier"]) != (Tier.TOOLS in earlier["tier"]):
        return request
    blocks = with_parameters_of(earlier, logged)
    return request if blocks is logged else structs.replace(request, prompt=prompt.with_blocks(blocks))


def with_parameters_of(earlier: Blocks, blocks: Blocks) -> Blocks:
    """`blocks` with the hidden blocks of an earlier prompt in place of its own, each at the head of its tier."""
    is_hidden, hidden = blocks["kind"] == Kind.PARAMETERS, earlier[earlier["kind"] == Kind.PARAMETERS]
    if np.array_equal(blocks["id"][is_hidden], hidden["id"]):
        return blocks
    hidden["marking"] = Marking.UNMARKED
    visible = blocks[~is_hidden]
    # A marker that opens a tier ends that tier's hidden block. It falls back to the block before.
    for index in np.flatnonzero(is_hidden & (blocks["marking"] != Marking.UNMARKED)):
        if before := np.count_nonzero(~is_hidden[:index]):
            visible["marking"][before - 1] = max(visible["marking"][before - 1], blocks["marking"][index])
    tier_so_far = np.maximum.accumulate(visible["tier"])
    return np.insert(visible, np.searchsorted(tier_so_far, hidden["tier"]), hidden)
