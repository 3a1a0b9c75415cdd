"""What every edit provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import ClassVar, Self

from sim.prompt.dialect import Dialect
from sim.prompt.request import Request
from sim.rules import Model

Editor = Callable[[Request], Request]


class Stage(Enum):
    """What an edit works on. The stages come in this order."""

    TEXT = auto()  # on the body, through a `Draft`, and so as a log is read
    BLOCKS = auto()
    MARKERS = auto()


class Edit(ABC):
    """A change that an application could make to its requests. A subclass is a frozen dataclass of its parameters.

    The same object is read from a setting, priced by a replay and described to the user, so those cannot differ.
    """

    stage: ClassVar[Stage]
    changes_prompt: ClassVar[bool] = True  # the model would see other text, or the same text in another order
    needs_text: ClassVar[bool] = True  # else one of the TEXT stage is made on the blocks of a trace that has no text
    remembers: ClassVar[bool] = False  # what it makes of a body depends on earlier ones

    @abstractmethod
    def start(self) -> Editor:
        """A function for requests in order of arrival. It may remember earlier ones, and never sees a later one.

        It returns the request itself if that has nothing to fix.
        """

    @abstractmethod
    def described(self, dialect: Dialect) -> str:
        """What to change in the application, in the words of its API."""

    @property
    def instruction(self) -> str:
        """The same for Anthropic's API."""
        return self.described(Dialect.default())

    def caveats(self, models: Iterable[Model], covered: Mapping[Model, int]) -> list[str]:
        """What to tell the user, given a trace's models and the requests of each that the edit is for.

        Raises InputError if the edit cannot be made at all.
        """
        return []


class EditList(tuple[Edit, ...]):
    """The value of a setting that lists edits. `str` of an edit is how the setting spells it."""

    @staticmethod
    def parse_one(text: str) -> Edit:
        raise NotImplementedError

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(map(cls.parse_one, listed(value)))

    @classmethod
    def union(cls, *lists: Iterable[Edit] | None) -> Self:
        """Each edit once, in an order that does not depend on that of the lists."""
        return cls(sorted({edit for edits in lists for edit in edits or ()}, key=str))

    def __str__(self) -> str:
        return ",".join(map(str, self))


def listed(value: object) -> list[str]:
    """The items of a setting, which is an array or a string with commas."""
    items = value if isinstance(value, list) else str(value).split(",")
    return [text for item in items if (text := str(item).strip().lower())]


def chained(edits: Iterable[Edit]) -> Editor:
    """One editor that makes each edit in turn."""
    editors = [edit.start() for edit in edits]

    def edit_in_turn(request: Request) -> Request:
        for editor in editors:
            request = editor(request)
        return request

    return editors[0] if len(editors) == 1 else edit_in_turn


class RouteEditors:
    """The editor of each route. Routes share what an edit that they have in common remembers."""

    def __init__(self, edits: Mapping[str | None, Iterable[Edit]]) -> None:
        """Under None are the edits of every route that is not named."""
        started = {edit: edit.start() for listed in edits.values() for edit in listed}
        self._editors = {route: [started[edit] for edit in listed] for route, listed in edits.items()}

    def edit(self, request: Request) -> Request:
        for editor in self._editors.get(request.route_name, self._editors.get(None, [])):
            request = editor(request)
        return request
