"""Puts a body's pieces in the order in which the model sees them, without those that it is not shown."""

from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from sim._core import Flag, Kind, Tier, pack_block
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.content import CITATIONS, CLEARS, COMPACTION, FROM_USER, IMAGE, THINKING, USER_TURN
from sim.prompt.bodies.pieces import BlockText, Piece
from sim.prompt.bodies.threads import Conversation
from sim.rules import Rules


def laid_out(body: Body, conversation: Conversation, rules: Rules) -> tuple[list[Piece], list[Piece], int]:
    """The pieces ahead of the messages, hidden blocks included; the messages; and the traits of them all."""
    tools, system_tools = conversation.tools, conversation.system_tools
    messages = [conversation.system, *conversation.messages]
    opening = next((index for index, piece in enumerate(messages) if piece.tier != Tier.SYSTEM), len(messages))
    system, messages = messages[:opening], messages[opening:]
    traits = _traits(messages)
    if traits & (COMPACTION | CLEARS):
        messages = _still_shown(messages)
        traits = _traits(messages)
    traits |= _traits([tools, system_tools, *system])
    if traits & THINKING and not rules.keeps_thinking and not body.keeps_all_thinking():
        messages = _drop_earlier_thinking(messages)

    values = body.parameters(rules) | {"images": bool(traits & IMAGE), "citations": bool(traits & CITATIONS)}
    early, late = _tool_prompt_tokens(body, rules) if tools.depth or system_tools.depth else (0, 0)
    tool_tier = [*_parameters(Tier.TOOLS, {}, early if tools.depth else 0), tools]
    system_values: dict[str, Any] = {name: values[name] for name in rules.system_parameters}
    system_head = [*_parameters(Tier.SYSTEM, system_values, 0 if tools.depth else early), system_tools]
    first = next((index + 1 for index, piece in enumerate(system) if piece.depth), 0)
    if first and rules.system_before_tools and body.messages is not None:
        head = [*system_head, *system[:first], *tool_tier, *system[first:]]
    else:
        head = [*tool_tier, *system_head, *system]
    head += _parameters(Tier.MESSAGES, {name: values[name] for name in rules.message_parameters}, late)
    return head, messages, traits


def _traits(pieces: list[Piece]) -> int:
    traits = 0
    for found in {piece.traits for piece in pieces}:
        traits |= found
    return traits


def _last_with(trait: int, messages: list[Piece]) -> int:
    return next((index for index in reversed(range(len(messages))) if messages[index].traits & trait), 0)


def _still_shown(messages: list[Piece]) -> list[Piece]:
    """A summary replaces all before it, and a system message for one turn goes at the next."""
    messages = messages[_last_with(COMPACTION, messages) :]
    turn = _last_with(FROM_USER, messages)
    return [piece for piece in messages[:turn] if not piece.traits & CLEARS] + messages[turn:]


def _drop_earlier_thinking(messages: list[Piece]) -> list[Piece]:
    """Older models forget their thinking once the user says anything other than a tool result."""
    turn = _last_with(USER_TURN, messages)
    return [piece.without_thinking or piece for piece in messages[:turn]] + messages[turn:]


def _tool_prompt_tokens(body: Body, rules: Rules) -> tuple[int, int]:
    """Of the prompt with which the provider explains tools: those before the system prompt, and those after it."""
    automatic, forced = rules.tool_prompt_tokens
    early = max(automatic - rules.tool_prompt_after_system, 0)
    return early, max((forced if body.forces_tool() else automatic) - early, 0)


def _parameters(tier: int, values: dict[str, Any], tokens: int) -> list[Piece]:
    """A hidden block at the head of a tier. A change of `values` then loses that tier and those after it."""
    values = {name: value for name, value in values.items() if value}
    if not values and not tokens:
        return []
    id = xxh3_64_intdigest(msgspec.json.encode([tier, tokens, values]))
    packed = pack_block(id, tokens, 0, tier, Kind.PARAMETERS, Flag.JOINED)
    text = BlockText("parameters", "parameters", msgspec.json.encode(values))
    return [Piece(tier=tier, packed=packed, depth=1, texts=[text])]
