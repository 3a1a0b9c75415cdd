"""Edits: functions from a request to a request. A new one is a module here, and a name for it in a setting."""

from sim.errors import shown
from sim.prompt.edits.edit import Edit, EditList
from sim.prompt.edits.history import KeepHistory
from sim.prompt.edits.model import KeepModel
from sim.prompt.edits.normalize import Normalize
from sim.prompt.edits.parameters import KeepParameters
from sim.prompt.edits.tools import KeepToolOrder, KeepTools

# In the order in which they are made: each mends a part of the prompt that comes before the next one's.
KEEPS = (KeepModel(), KeepParameters(), KeepTools(), KeepToolOrder(), KeepHistory())


class Keeps(EditList):
    """`client.keep`"""

    @staticmethod
    def parse_one(text: str) -> Edit:
        for edit in KEEPS:
            if str(edit) == text:
                return edit
        raise ValueError(f"{shown(text)} is not one of {', '.join(map(str, KEEPS))}")


class Normalizations(EditList):
    """`client.normalize`"""

    @staticmethod
    def parse_one(text: str) -> Edit:
        return Normalize.parse(text)
