"""Turns a request body into the prompt that the provider would cache."""

from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from sim.errors import FieldError
from sim.rules import Model, Rules
from sim.trace.blocks import JOINED, MESSAGES, PARAMETERS, SYSTEM, TOOLS, Prompt, Refusal, check_markers, pack_block
from sim.trace.bodies import anthropic
from sim.trace.bodies.body import Body
from sim.trace.bodies.content import CITATIONS, IMAGE, MISPLACED_MARKER, THINKING, USER_TURN
from sim.trace.bodies.pieces import Piece, Pieces


class BodyEncoder:
    def __init__(self) -> None:
        self._pieces: dict[Model, Pieces] = {}

    def encode(self, body: Body, model: Model) -> Prompt:
        """Raises FieldError, with a field inside the body."""
        pieces = self._pieces.get(model) or self._pieces.setdefault(model, Pieces(model.rules))
        if body.messages is None:
            raise FieldError("messages", "is missing")
        return _assemble(
            body,
            model.rules,
            pieces.one(body.tools, anthropic.tools, "tools"),
            pieces.one(body.tools, anthropic.system_tools, "tools"),
            [pieces.one(body.system, anthropic.system, "system")],
            pieces.each(body.messages, anthropic.message, "messages"),
        )


def _assemble(
    body: Body, rules: Rules, tools: Piece, system_tools: Piece, system: list[Piece], messages: list[Piece]
) -> Prompt:
    traits = tools.traits | system_tools.traits
    for piece in system + messages:
        traits |= piece.traits
    if traits & THINKING and not rules.keeps_thinking and not body.keeps_all_thinking():
        messages = _drop_earlier_thinking(messages)

    values = body.parameters(rules) | {"images": bool(traits & IMAGE), "citations": bool(traits & CITATIONS)}
    early = late = 0
    if tools.depth or system_tools.depth:  # the provider adds a prompt that explains them
        automatic, forced = rules.tool_prompt_tokens
        early = max(automatic - rules.tool_prompt_after_system, 0)
        late = max((forced if body.forces_tool() else automatic) - early, 0)
    ordered = [
        *_parameters(TOOLS, {}, early if tools.depth else 0),
        tools,
        *_parameters(SYSTEM, {name: values[name] for name in rules.system_parameters}, 0 if tools.depth else early),
        system_tools,
        *system,
        *_parameters(MESSAGES, {name: values[name] for name in rules.message_parameters}, late),
        *messages,
    ]

    asked: list[tuple[int, bool | None]] = []
    depth = last_markable = 0
    for piece in ordered:
        if piece.markers:
            asked += [(depth + at, is_long) for at, is_long in piece.markers]
        if piece.last_markable:
            last_markable = depth + piece.last_markable
        depth += piece.depth
    if body.cache_control is not None and last_markable:
        ttl = body.cache_control.get("ttl")
        asked.append((last_markable, ttl is not None and rules.is_long(ttl)))
        asked.sort(key=lambda marker: marker[0])

    markers, refusal = check_markers(asked, depth, rules)
    if rules.mechanism == "markers" and traits & MISPLACED_MARKER:
        refusal = Refusal.MISPLACED_MARKER
    elif body.is_bad_prewarm():
        refusal = Refusal.BAD_PREWARM
    return Prompt(b"".join([piece.packed for piece in ordered]), markers, refusal, estimated=True)


def _drop_earlier_thinking(messages: list[Piece]) -> list[Piece]:
    """Older models forget their thinking once the user says anything other than a tool result."""
    turn = max((i for i, piece in enumerate(messages) if piece.traits & USER_TURN), default=0)
    return [piece.without_thinking or piece for piece in messages[:turn]] + messages[turn:]


def _parameters(tier: int, values: dict[str, Any], tokens: int) -> list[Piece]:
    """A hidden block at the head of a tier. A change of `values` then loses that tier and those after it."""
    values = {name: value for name, value in values.items() if value}
    if not values and not tokens:
        return []
    id = xxh3_64_intdigest(msgspec.json.encode([tier, tokens, values]))
    return [Piece(tier, pack_block(id, tokens, tier, PARAMETERS, JOINED), 1, [], 0, 0)]
