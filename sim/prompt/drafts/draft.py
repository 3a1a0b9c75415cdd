"""The tools, system prompt and messages of one body, as lists for an edit to change."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile, zip_longest
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, structs

from sim._core import Marking
from sim.prompt.bodies.body import ABSENT
from sim.prompt.bodies.whole import as_raw
from sim.prompt.dialect import Api
from sim.prompt.drafts.block import Block, Json, read_blocks, written_blocks
from sim.prompt.drafts.message import Form, Message, are_same, content_blocks, is_plain_text
from sim.prompt.request import Request

TOOLS, SYSTEM = -2, -1  # in place of a message's index, so that addresses sort in the order of the prompt

_SYSTEM_FIELDS = {Api.RESPONSES: "instructions", Api.GEMINI: "system_instruction_camel"}


class Address(NamedTuple):
    holder: int  # TOOLS, SYSTEM or an index into `messages`
    block: int


class Draft:
    """Change or replace `tools`, `system` and `messages`, and then call `done`.

    Each is parsed when it is first used, and what an edit leaves alone keeps its bytes. `system` includes the system
    messages that open a conversation, and `messages` starts after them. A body that is not valid raises FieldError or
    msgspec.ValidationError.
    """

    def __init__(self, request: Request) -> None:
        assert request.body
        self._request, self._body = request, request.body
        self.dialect = request.dialect
        self.form = Form(self.dialect, (self._body.prompt_cache_options or {}).get("ttl"))
        self._fields: dict[str, Any] = {}
        self.sent_last = request.sent_last

    @cached_property
    def tools(self) -> list[Block]:
        return list(self._logged_tools)

    @cached_property
    def system(self) -> list[Block]:
        return list(self._logged_system)

    @cached_property
    def messages(self) -> list[Message]:
        return self._logged_messages[self.opening :]

    @cached_property
    def opening(self) -> int:
        """How many of the body's own messages belong to `system`."""
        if self.dialect.api not in (Api.CHAT, Api.RESPONSES) or self._body.previous_id():
            return 0
        return len(list(takewhile(lambda m: m.role == "system" and not m.is_whole, self._logged_messages)))

    def logged_item(self, part: str, item: int) -> slice:
        """Which blocks an item of the body's own `tools` or `system` is, or which of `system` an opening message is.

        A cachePoint is an item and no block. A system prompt that is not an array is all one item.
        """
        if part == "messages":
            later = sum(len(message.blocks) for message in self._logged_messages[item : self.opening])
            start = len(self._logged_system) - later
            return slice(start, start + len(self._logged_messages[item].blocks))
        items = msgspec.json.decode(self._body.tool_list()) if part == "tools" else self._system_field
        items = items.get("parts") if isinstance(items, dict) else items
        if not isinstance(items, list):
            return slice(0, 1)
        return slice(*(len(read_blocks(items[:end], *self.form)) for end in (item, item + 1)))

    def text(self, text: str, role: str = "user") -> Block:
        return Block.of_text(text, self.dialect.api, role)

    def message(self, role: str, blocks: Iterable[Block]) -> Message:
        return Message.of(role, blocks, self.form)

    def set(self, **fields: Any) -> None:
        """Any other fields of the `Body`, such as `prompt_cache_key`. None takes one out."""
        self._fields |= fields

    def blocks(self, holder: int) -> tuple[Block, ...]:
        if holder < 0:
            return tuple(self.tools if holder == TOOLS else self.system)
        return self.messages[holder].blocks

    def set_blocks(self, holder: int, blocks: Iterable[Block]) -> None:
        if holder < 0:
            (self.tools if holder == TOOLS else self.system)[:] = blocks
        else:
            self.messages[holder] = self.messages[holder].with_blocks(blocks)

    def __getitem__(self, address: Address) -> Block:
        return self.blocks(address.holder)[address.block]

    def __setitem__(self, address: Address, block: Block) -> None:
        blocks = list(self.blocks(address.holder))
        blocks[address.block] = block
        self.set_blocks(address.holder, blocks)

    def markers(self) -> list[Address]:
        """The explicit ones, in order."""
        holders = [index for index, message in enumerate(self.messages) if message.is_marked()]
        may_have_some = "tools" in vars(self) or b"cache" in bytes(self._body.tool_list())
        return [
            Address(holder, index)
            for holder in [*([TOOLS] if may_have_some else []), SYSTEM, *holders]
            for index, block in enumerate(self.blocks(holder))
            if block.marking
        ]

    def markable_backwards(self) -> Iterator[Address]:
        for holder in reversed(range(TOOLS, len(self.messages))):
            for index, block in reversed(list(enumerate(self.blocks(holder)))):
                if block.can_be_marked(self.dialect):
                    yield Address(holder, index)

    @property
    def automatic(self) -> int:
        """The Marking that the provider puts on the last block by itself."""
        marker = structs.replace(self._body, **self._fields).automatic_marker(self.dialect.rules)
        return Marking.UNMARKED if marker is None or not self.dialect.has_markers else self.dialect.marking(marker)

    def make_automatic_explicit(self) -> None:
        """So that the marker stays where it is if more follows. OpenAI's implicit one is left on as well."""
        if self.sent_last or not (marking := self.automatic):
            return
        if (last := next(self.markable_backwards(), None)) and not self[last].marking:
            self[last] = self[last].marked(marking)
        self.set(cache_control=None)

    def send_last(self, blocks: Iterable[Block]) -> None:
        """Adds text to the newest message, behind every marker. `client.markers` does not count it as a block."""
        blocks, messages = [block.unmarked() for block in blocks], self.messages
        if not blocks:
            return
        self.make_automatic_explicit()
        last = len(messages) - 1
        if self.dialect.api not in (Api.CHAT, Api.RESPONSES):  # a prefill or an appended system message stays last
            last = next((index for index in range(last, -1, -1) if messages[index].role == "user"), last)
        if last >= 0 and messages[last].role == "user" and not messages[last].is_whole:
            said = [block for block in messages[last].blocks if block.kind != "text" or block.text]
            self.set_blocks(last, said + blocks)
        else:
            messages.append(self.message("user", blocks))
            last = len(messages) - 1
        if last == len(messages) - 1:
            self.sent_last += len(blocks)

    def done(self) -> Request:
        """The request itself if nothing was changed. Otherwise its markers are brought within the provider's limits."""
        has_other_fields = any(value != getattr(self._body, name) for name, value in self._fields.items())
        if not (has_other_fields or any(map(self._has_other, ("tools", "system", "messages")))):
            return self._request
        if self.dialect.has_markers and (self.automatic or not self._has_logged_markers()):
            self._limit_markers()
        body = structs.replace(self._body, **self._written())
        return structs.replace(self._request, body=body, sent_last=self.sent_last)

    @cached_property
    def _logged_tools(self) -> list[Block]:
        return read_blocks(
            msgspec.json.decode(self._body.tool_list(), type=list[Json] | None) or [], *self.form, "tool"
        )

    @cached_property
    def _system_field(self) -> Any:
        return msgspec.json.decode(self._body.system_prompt())

    @cached_property
    def _logged_system(self) -> list[Block]:
        own = self._system_field
        blocks = content_blocks(own.get("parts") if isinstance(own, dict) else own or None, "system", self.form)
        return blocks + [block for message in self._logged_messages[: self.opening] for block in message.blocks]

    @cached_property
    def _logged_messages(self) -> list[Message]:
        form = self.form
        return [Message(raw, form) for raw in self._body.turns()[1]]

    def _has_other(self, part: str) -> bool:
        if part not in vars(self):
            return False
        if part == "messages":
            return not are_same(self.messages, self._logged_messages[self.opening :])
        return not are_same(getattr(self, part), self._logged_tools if part == "tools" else self._logged_system)

    def _written(self) -> dict[str, Any]:
        """The fields of the body that differ."""
        body, changes = self._body, dict(self._fields)
        if self._has_other("tools"):
            tools = as_raw(written_blocks(self.tools, *self.form))
            if (config := changes.get("tool_config", body.tool_config)) and body.tools is ABSENT:
                changes["tool_config"] = structs.replace(config, tools=tools)
            else:
                changes["tools"] = tools
        opening = logged_opening = self._logged_messages[: self.opening]
        if self._has_other("system"):
            field = body.system_field() or _SYSTEM_FIELDS.get(self.dialect.api, "system")
            changes[field], opening = self._written_system()
        if self._has_other("messages") or not are_same(opening, logged_opening):
            changes[body.turns()[0]] = [message.json for message in opening + self.messages]
        return changes

    def _written_system(self) -> tuple[Raw, list[Message]]:
        """Its own field, and the messages that open the conversation."""
        blocks, own, api = self.system, self._system_field, self.dialect.api
        opening = self._logged_messages[: self.opening]
        if api not in (Api.CHAT, Api.RESPONSES):
            if not blocks:
                return ABSENT, []
            if isinstance(own, str) and is_plain_text(blocks):
                return as_raw(blocks[0].text), []
            written = written_blocks(blocks, *self.form)
            return as_raw(
                (own if isinstance(own, dict) else {}) | {"parts": written} if api == Api.GEMINI else written
            ), []
        if self._body.previous_id():  # a message would be added to the stored conversation with every turn
            return as_raw("".join(block.text for block in blocks)) if blocks else ABSENT, []
        field = ABSENT
        if own and is_plain_text(blocks[:1]):  # `instructions` can only be a string
            field, blocks = as_raw(blocks[0].text), blocks[1:]
        if sum(len(message.blocks) for message in opening) != len(blocks):
            first = opening[0].with_blocks(blocks) if opening else self.message("system", blocks)
            return field, [first] if blocks else []
        rest = iter(blocks)
        return field, [message.with_blocks([next(rest) for _ in message.blocks]) for message in opening]

    def _has_logged_markers(self) -> bool:
        """In the same order and parts, which spares a look into the messages that were left alone."""

        def markers(blocks: Iterable[Block]) -> list[tuple[int, bool]]:
            return [(block.marking, block.logged_marker is None) for block in blocks if block.marking]

        pairs: list[tuple[Iterable[Block], Iterable[Block]]] = [(self.system, self._logged_system)]
        if "tools" in vars(self):
            pairs.append((self.tools, self._logged_tools))
        if "messages" in vars(self):
            for ours, logged in zip_longest(self.messages, self._logged_messages[self.opening :]):
                if ours is not logged:
                    pairs.append((ours.blocks if ours else (), logged.blocks if logged else ()))
        return all(markers(ours) == markers(logged) for ours, logged in pairs)

    def _limit_markers(self) -> None:
        """One that its block cannot carry goes, as do the earliest in the messages if there are too many.

        A long TTL cannot follow a short one, so the short one becomes long.
        """
        rules = self.dialect.rules
        markers = self.markers()
        dropped = [at for at in markers if not self[at].logged_marker and not self[at].can_be_marked(self.dialect)]
        markers = [at for at in markers if at not in dropped]
        if rules.excess_markers == "refused":
            automatic = self.automatic
            excess = len(markers) + bool(automatic) - rules.max_markers
            dropped += sorted(markers if automatic else markers[:-1], key=lambda at: at.holder < 0)[: max(excess, 0)]
            if automatic and markers[-1:] == [next(self.markable_backwards(), None)]:
                dropped += markers[-1:] if self[markers[-1]].marking != automatic else []
            longest = automatic
            for at in reversed([at for at in markers if at not in dropped]):
                longest = max(longest, self[at].marking)
                self[at] = self[at].marked(longest)
        for at in dropped:
            self[at] = self[at].unmarked()
