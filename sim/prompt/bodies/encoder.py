"""Turns a request body into the prompt that the provider would cache."""

from itertools import accumulate
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from sim._core import Flag, Kind, Tier, pack_block
from sim.prompt.blocks import PackedPrompt, Refusal, check_markers
from sim.prompt.bodies import sections
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.content import CITATIONS, IMAGE, MISPLACED_MARKER, THINKING, USER_TURN
from sim.prompt.bodies.pieces import BlockText, CutShortError, Piece, Pieces
from sim.rules import Model, Rules


class BodyEncoder:
    """Remembers the messages that it has hashed, for the later requests of a conversation."""

    def __init__(self) -> None:
        self._pieces: dict[Model, Pieces] = {}

    def encode(self, body: Body, model: Model) -> PackedPrompt | None:
        """None if the body does not hold the whole prompt. Raises FieldError, with a field inside the body."""
        if body.is_partial():
            return None
        if model not in self._pieces:
            self._pieces[model] = Pieces(model.rules)
        try:
            ordered, traits = _in_order(body, self._pieces[model])
        except CutShortError:
            return None
        return _marked(body, ordered, traits, model.rules)


def block_texts(body: Body, model: Model) -> list[BlockText]:
    """One for each block of the body's prompt."""
    ordered, _ = _in_order(body, Pieces(model.rules, keeps_texts=True))
    return [text for piece in ordered for text in piece.texts or ()]


def _in_order(body: Body, pieces: Pieces) -> tuple[list[Piece], int]:
    """The prompt as the model sees it, hidden blocks included, and the traits of all its pieces."""
    rules = pieces.rules
    tools = pieces.one(body.tool_list(), sections.tools, "tools")
    system_tools = pieces.one(body.tool_list(), sections.system_tools, "tools")
    field, raws = body.turns()
    messages = [
        pieces.one(body.system_prompt(), sections.system, "system"),
        *pieces.each(raws, sections.message, field),
    ]
    traits = tools.traits | system_tools.traits
    for found in {piece.traits for piece in messages}:
        traits |= found
    if traits & THINKING and not rules.keeps_thinking and not body.keeps_all_thinking():
        messages = _drop_earlier_thinking(messages)
    opening = next((index for index, piece in enumerate(messages) if piece.tier != Tier.SYSTEM), len(messages))

    values = body.parameters(rules) | {"images": bool(traits & IMAGE), "citations": bool(traits & CITATIONS)}
    early, late = _tool_prompt_tokens(body, rules) if tools.depth or system_tools.depth else (0, 0)
    ordered = [
        *_parameters(Tier.TOOLS, {}, early if tools.depth else 0),
        tools,
        *_parameters(
            Tier.SYSTEM, {name: values[name] for name in rules.system_parameters}, 0 if tools.depth else early
        ),
        system_tools,
        *messages[:opening],
        *_parameters(Tier.MESSAGES, {name: values[name] for name in rules.message_parameters}, late),
        *messages[opening:],
    ]
    return ordered, traits


def _tool_prompt_tokens(body: Body, rules: Rules) -> tuple[int, int]:
    """Of the prompt with which the provider explains tools: those before the system prompt, and those after it."""
    automatic, forced = rules.tool_prompt_tokens
    early = max(automatic - rules.tool_prompt_after_system, 0)
    return early, max((forced if body.forces_tool() else automatic) - early, 0)


def _marked(body: Body, ordered: list[Piece], traits: int, rules: Rules) -> PackedPrompt:
    starts = [0, *accumulate([piece.depth for piece in ordered])]
    depth, placed = starts[-1], list(zip(starts, ordered, strict=False))
    ttls = [(start + at, ttl) for start, piece in placed if piece.markers for at, ttl in piece.markers if start + at]
    last_markable = next((start + piece.last_markable for start, piece in reversed(placed) if piece.last_markable), 0)
    automatic = body.automatic_marker(rules)
    if automatic is not None and last_markable:
        ttls = sorted([*ttls, (last_markable, automatic.get("ttl"))], key=lambda marker: marker[0])
    default = (body.prompt_cache_options or {}).get("ttl") or rules.ttl
    markers, refusal = check_markers([(at, rules.is_long(ttl or default)) for at, ttl in ttls], depth, rules)

    if rules.mechanism == "markers" and rules.excess_markers == "refused" and traits & MISPLACED_MARKER:
        refusal = Refusal.MISPLACED_MARKER
    elif automatic is not None and rules.automatic_caching == "refused":
        refusal = Refusal.NO_AUTOMATIC_CACHING
    elif body.is_bad_prewarm():
        refusal = Refusal.BAD_PREWARM
    blocks = b"".join([piece.packed for piece in ordered])
    return PackedPrompt(blocks=blocks, markers=markers, refusal=refusal, estimated=True)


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
    packed = pack_block(id, tokens, 0, tier, Kind.PARAMETERS, Flag.JOINED)
    text = BlockText("parameters", "parameters", msgspec.json.encode(values))
    return [Piece(tier=tier, packed=packed, depth=1, texts=[text])]
