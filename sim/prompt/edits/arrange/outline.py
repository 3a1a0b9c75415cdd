"""The lists of blocks that a structural edit works on, whether a request has its body or only its hashes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sim.prompt.bodies.body import Body
from sim.prompt.dialect import Api
from sim.prompt.drafts import Block, Draft
from sim.prompt.drafts.block import Json
from sim.prompt.drafts.draft import SYSTEM
from sim.prompt.request import Request

ATTRIBUTION = "x-anthropic-billing-header:"

# What a side call must have in common with its conversation, besides the prompt.
_SETTINGS = (
    *("tool_choice", "tool_config", "output_config", "context_management", "anthropic_beta", "betas", "speed"),
    *("reasoning", "reasoning_effort", "parallel_tool_calls", "prompt_cache_key"),
)


class Outline(ABC):
    """A holder of blocks is TOOLS, SYSTEM, or the index of a message."""

    def __init__(self, request: Request) -> None:
        self.dialect, self.session = request.dialect, request.session
        self.cache = request.model.canonical, request.scope

    @abstractmethod
    def __len__(self) -> int:
        """The number of messages."""

    @abstractmethod
    def blocks(self, holder: int) -> tuple[Block, ...]: ...

    @abstractmethod
    def set_blocks(self, holder: int, blocks: Iterable[Block]) -> None:
        """A message that is left with none is taken out."""

    @abstractmethod
    def role(self, index: int) -> str: ...

    @abstractmethod
    def text(self, text: str) -> Block: ...

    @abstractmethod
    def tool(self, json: Json) -> Block: ...

    @abstractmethod
    def send_last(self, blocks: Sequence[Block], as_system: bool) -> None:
        """Behind every marker: at the end of the newest message, or as a system message after it."""

    @abstractmethod
    def settings(self) -> Any:
        """The parameters that are part of its prefix, for `use_settings` of another."""

    @abstractmethod
    def use_settings(self, settings: Any) -> bool:
        """False, with nothing changed, if the call could not do its own job under them."""

    @property
    @abstractmethod
    def has_sent_last(self) -> bool: ...

    def takes_text(self, holder: int) -> bool:
        """Whether the application writes it, and it can hold several blocks."""
        return holder == SYSTEM or (holder >= 0 and self.role(holder) == "user")

    @property
    def can_append_system(self) -> bool:
        """Anthropic takes one only after a user's message."""
        api, has_it = self.dialect.api, self.dialect.rules.appends_system
        if api in (Api.CONVERSE, Api.GEMINI) or not (has_it and len(self)):
            return False
        return self.role(len(self) - 1) == "user" or self.has_sent_last


class BodyOutline(Outline):
    def __init__(self, request: Request) -> None:
        assert request.body
        super().__init__(request)
        self.draft, self.body = Draft(request), request.body

    def __len__(self) -> int:
        return len(self.draft.messages)

    def blocks(self, holder: int) -> tuple[Block, ...]:
        return self.draft.blocks(holder)

    def set_blocks(self, holder: int, blocks: Iterable[Block]) -> None:
        if (blocks := tuple(blocks)) or holder < 0:
            self.draft.set_blocks(holder, blocks)
        else:
            del self.draft.messages[holder]

    def role(self, index: int) -> str:
        return self.draft.messages[index].role

    def text(self, text: str) -> Block:
        return self.draft.text(text)

    def tool(self, json: Json) -> Block:
        return Block("tool", json)

    def send_last(self, blocks: Sequence[Block], as_system: bool) -> None:
        draft = self.draft
        if not (as_system and blocks):
            draft.send_last(blocks)
            return
        draft.make_automatic_explicit()
        earlier = draft.messages.pop().blocks if draft.sent_last and self.role(-1) == "system" else ()
        draft.messages.append(draft.message("system", [*earlier, *(block.unmarked() for block in blocks)]))
        draft.sent_last += len(blocks)

    @property
    def has_sent_last(self) -> bool:
        return self.draft.sent_last > 0

    def settings(self) -> Body:
        return Body(**{name: getattr(self.body, name) for name in (*_SETTINGS, "thinking", "additional_fields")})

    def use_settings(self, settings: Body) -> bool:
        """Thinking limits `max_tokens` and sampling, and a forced tool or a format decides the reply's shape."""
        ours, theirs = (body.parameters(self.dialect.rules) for body in (self.body, settings))
        shapes_reply = ours["format"] or theirs["format"] or self.body.forces_tool() or settings.forces_tool()
        if shapes_reply or ours["thinking"] != theirs["thinking"]:
            return False
        self.draft.set(**{name: getattr(settings, name) for name in _SETTINGS})
        return True

    def takes_text(self, holder: int) -> bool:
        return super().takes_text(holder) and (holder < 0 or not self.draft.messages[holder].is_whole)


Arranger = Callable[[Outline], None]


def is_movable(block: Block) -> bool:
    """Text, an image or a document. Calls, results and thinking have places that the API fixes."""
    is_text = block.kind == "text" and bool(block.text or not block.json)
    return block.kind == "other" or (is_text and not is_attribution(block))


def is_attribution(block: Block) -> bool:
    """Claude Code's, which the API drops as long as it opens the system prompt."""
    return block.text.startswith(ATTRIBUTION)


def with_markings_of(old: Sequence[Block], new: Sequence[Block]) -> list[Block]:
    """`new`, with each marker as far from the end as it was in `old`."""
    markings = [0] * len(new) + [block.marking for block in old]
    return [block.marked(marking) for block, marking in zip(new, markings[len(old) :], strict=True)]
