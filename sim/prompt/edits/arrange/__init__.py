"""Edits to the structure of a prompt, which are made in the order in which `client.arrange` lists them."""

from sim.errors import shown
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.cache_key import SetCacheKey
from sim.prompt.edits.arrange.defer import DeferTools
from sim.prompt.edits.arrange.freeze import Freeze
from sim.prompt.edits.arrange.move import Move
from sim.prompt.edits.arrange.pad import Pad
from sim.prompt.edits.arrange.share import Share
from sim.prompt.edits.arrange.sort import Follow, Sort
from sim.prompt.edits.arrange.split import Split, SplitAtShared
from sim.prompt.edits.edit import Edit, EditList

_EDITS: dict[str, type[Arranging]] = {
    edit.verb: edit for edit in (Split, SplitAtShared, Move, Sort, Follow, Pad, Share, Freeze, DeferTools, SetCacheKey)
}


class Arrangement(EditList):
    """`client.arrange`"""

    @staticmethod
    def parse_one(text: str) -> Edit:
        verb, _, arguments = text.partition("@")
        if verb not in _EDITS:
            raise ValueError(f"{shown(text)} does not begin with one of {', '.join(_EDITS)}")
        try:
            return _EDITS[verb].parse(arguments)
        except ValueError:
            raise ValueError(f"{shown(text)} should be like {_EDITS[verb].examples}") from None
