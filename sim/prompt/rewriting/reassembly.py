"""Builds a body's tools, system prompt and messages from the blocks of a prompt."""

from collections import defaultdict
from itertools import groupby

import msgspec
from xxhash import xxh3_64_intdigest

from sim.prompt.blocks import Blocks
from sim.prompt.drafts import Block, Draft, Message
from sim.prompt.drafts.draft import SYSTEM, TOOLS, Address
from sim.prompt.edits.memory import Memory
from sim.prompt.request import Request
from sim.prompt.rewriting.located import Key, Located, keys_of

_Keyed = tuple[Message, dict[int, Key]]  # a message, and by their indices the blocks of it that the model is shown


class Reassembler:
    def __init__(self) -> None:
        self._tools: Memory[tuple[int, Key], Block] = Memory()  # by API too
        self._lists: Memory[tuple[object, int], bool] = Memory()

    def note_tools(self, own: Located) -> None:
        """So that a later request can be given them."""
        request = own.request
        assert request.body
        noted = (request.model, xxh3_64_intdigest(request.body.tool_list()))
        if not self._lists.get(noted):
            self._lists.put(noted, True)
            for key, address in own.each_block("tools"):
                tool = own.draft[address]
                self._tools.put((request.api, key), tool.unmarked(), 4 * len(msgspec.json.encode(tool.json)))

    def reassembled(self, own: Located, blocks: Blocks, earlier: Located | None) -> Request:
        """The request itself if a block cannot be found, or the conversation would no longer be valid."""
        draft, addresses, wanted = Draft(own.request), list(own.each_block()), keys_of(blocks)
        in_head = {key: address for key, address in addresses if address.holder < 0}
        head: dict[int, list[tuple[Key, Block]]] = {TOOLS: [], SYSTEM: []}
        for key in wanted:
            if address := in_head.get(key):
                head[address.holder].append((key, draft[address]))
            elif tool := self._tools.get((own.request.api, key)):
                head[TOOLS].append((key, tool))
            else:
                break
        sources = [own, *([earlier] if earlier and earlier.request.api == own.request.api else [])]
        messages = _messages(wanted[sum(map(len, head.values())) :], sources, draft)
        if messages is None:
            return own.request
        draft.messages = messages
        for holder, keyed in head.items():
            shown = {address.block: key for key, address in addresses if address.holder == holder}
            if [key for key, _ in keyed] == list(shown.values()):
                continue
            new = [block for _, block in keyed]
            unseen = [block for index, block in enumerate(draft.blocks(holder)) if index not in shown]
            draft.set_blocks(holder, _one_of_each_name(new + unseen, draft.tools) if holder == TOOLS else unseen + new)
        return draft.done()


def _one_of_each_name(tools: list[Block], own: list[Block]) -> list[Block]:
    """Providers refuse two tools of one name. The request's own definition stays, or else the latest."""
    own_ids = {id(tool.json) for tool in own}
    taken, dropped = {name for tool in own for name in _names(tool.json)}, set()
    for index, tool in reversed(list(enumerate(tools))):
        if id(tool.json) not in own_ids:
            names = _names(tool.json)
            dropped |= {index} if names & taken else set()
            taken |= names
    return [tool for index, tool in enumerate(tools) if index not in dropped]


def _names(tool: object) -> set[str]:
    if isinstance(tool, list):
        return {name for item in tool for name in _names(item)}
    if not isinstance(tool, dict):
        return set()
    inner = [
        tool.get(key) for key in ("function", "custom", "toolSpec", "functionDeclarations", "function_declarations")
    ]
    return {str(tool["name"])} if "name" in tool else _names(inner)


def _keyed_messages(located: Located) -> list[_Keyed]:
    keyed: list[_Keyed] = [(message, {}) for message in located.draft.messages]
    for key, address in located.each_block("messages"):
        if address.holder >= 0:
            keyed[address.holder][1][address.block] = key
    return keyed


def _messages(wanted: list[Key], sources: list[Located], draft: Draft) -> list[Message] | None:
    """Whole messages wherever they fit, so that what the model is not shown of them stays too."""
    own = _keyed_messages(sources[0])
    if wanted == [key for _, keys in own for key in keys.values()]:
        return draft.messages
    candidates = own + [keyed for source in sources[1:] for keyed in _keyed_messages(source)]
    starting: defaultdict[Key, list[_Keyed]] = defaultdict(list)
    holding: dict[Key, Address] = {}
    for number, (message, keys) in enumerate(candidates):
        for place, (index, key) in enumerate(keys.items()):
            starting[key] += [(message, keys)] * (place == 0)
            holding.setdefault(key, Address(number, index))

    def fits(keys: dict[int, Key]) -> bool:
        return wanted[at : at + len(keys)] == list(keys.values())

    messages, at, open_holder = list[Message](), 0, None
    for message, keys in own:
        if not fits(keys):
            break
        messages.append(message)
        at += len(keys)
    while at < len(wanted):
        if whole := [keyed for keyed in starting[wanted[at]] if fits(keyed[1])]:
            message, keys = max(whole, key=lambda keyed: len(keyed[1]))
            messages.append(message)
            at, open_holder = at + len(keys), None
        elif address := holding.get(wanted[at]):
            source = candidates[address.holder][0]
            so_far = messages.pop().blocks if address.holder == open_holder else ()
            messages.append(source.with_blocks([*so_far, source.blocks[address.block]]))
            at, open_holder = at + 1, address.holder
        else:
            return None
    ends_alike = [message.role for message in messages[-1:]] == [message.role for message in draft.messages[-1:]]
    return messages if ends_alike and _unpaired(messages) <= _unpaired(draft.messages) else None


def _unpaired(messages: list[Message]) -> set[str]:
    """The tool calls whose results are not in the next turn, and the results whose calls are not in the last."""
    unpaired, calls = set[str](), set[str]()
    for is_reply, turn in groupby(messages, lambda message: message.role == "assistant"):
        blocks = [block for message in turn for block in message.blocks]
        if is_reply:
            calls = {block.call_id for block in blocks if block.kind == "tool_use"}
        else:
            unpaired |= calls ^ {block.call_id for block in blocks if block.kind == "tool_result"}
            calls = set()
    return unpaired | calls
