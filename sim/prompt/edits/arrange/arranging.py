"""What the edits of `client.arrange` have in common."""

from abc import abstractmethod
from typing import ClassVar, Self

from sim.prompt.edits.arrange.hashed import HashedOutline
from sim.prompt.edits.arrange.outline import Arranger, BodyOutline
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.request import Request


class Arranging(Edit):
    """An edit that `client.arrange` can list."""

    stage = Stage.TEXT
    needs_text = False
    verb: ClassVar[str]
    examples: ClassVar[str]

    @classmethod
    def parse(cls, arguments: str) -> Self:
        """From what follows `verb@`, which by default is nothing. Raises ValueError."""
        if arguments:
            raise ValueError(arguments)
        return cls()

    def __str__(self) -> str:
        return self.verb

    @abstractmethod
    def arranger(self) -> Arranger:
        """As `start`, for outlines, which it changes in place."""

    def start(self) -> Editor:
        arrange = self.arranger()

        def edit(request: Request) -> Request:
            if not request.body:
                return HashedOutline.edited(request, arrange)
            if request.body.previous_id():  # its messages are only the newest, and the provider keeps what is sent
                return request
            outline = BodyOutline(request)
            arrange(outline)
            return outline.draft.done()

        return edit
