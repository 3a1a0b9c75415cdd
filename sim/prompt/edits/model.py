"""Keeps a conversation on the model that it began with."""

from dataclasses import dataclass

from msgspec import structs

from sim._core import Cause
from sim.prompt.dialect import Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.edits.parameters import with_parameters_of
from sim.prompt.request import Request


@dataclass(frozen=True)
class KeepModel(Edit):
    stage = Stage.BLOCKS

    def __str__(self) -> str:
        return "model"

    def described(self, dialect: Dialect) -> str:
        return "Keep a conversation on the model that it began with."

    def start(self) -> Editor:
        return _keep_model


def _keep_model(request: Request) -> Request:
    prompt, before = request.prompt, request.predecessor
    if not (prompt and before and before.prompt) or request.change not in (Cause.NONE, Cause.MODEL_CHANGED):
        return request
    root = prompt.tree.root(before.prompt.tip)
    if root == prompt.tree.root(prompt.tip):
        return request
    blocks = prompt.blocks()
    blocks["tokens"] = blocks["tokens"] * (before.model.rules.token_scale / request.model.rules.token_scale)
    blocks = with_parameters_of(before.prompt.blocks(), blocks)  # hidden blocks differ from model to model
    return structs.replace(request, model=before.model, prompt=prompt.with_blocks(blocks, root))
