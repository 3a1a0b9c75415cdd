"""A request body that is being edited: the same view of every API's form, which is written back in that form."""

from sim.prompt.drafts.block import Block
from sim.prompt.drafts.draft import Draft
from sim.prompt.drafts.message import Message

__all__ = ["Block", "Draft", "Message"]
