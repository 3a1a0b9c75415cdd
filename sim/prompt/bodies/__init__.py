"""Turns a request body into the prompt that the provider would cache."""

from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from sim.prompt.blocks import JOINED, MESSAGES, PARAMETERS, SYSTEM, TOOLS, Prompt, Refusal, check_markers, pack_block
from sim.prompt.bodies import sections
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.content import CITATIONS, IMAGE, MISPLACED_MARKER, THINKING, USER_TURN
from sim.prompt.bodies.normalizing import Normalizer
from sim.prompt.bodies.pieces import CutShortError, Piece, Pieces, Source
from sim.rules import Model, Rules


class BodyEncoder:
    def __init__(self, normalize: str | None = None) -> None:
        self._normalizer = Normalizer(normalize) if normalize else None
        self._pieces: dict[Model, Pieces] = {}

    def encode(self, body: Body, model: Model) -> Prompt | None:
        """None if the body does not hold the whole prompt. Raises FieldError, with a field inside the body."""
        if body.is_partial():
            return None
        pieces = self._pieces.get(model) or self._pieces.setdefault(model, Pieces(model.rules))
        normalized, moved = self._normalized(body)
        try:
            ordered, traits = _in_order(normalized, pieces)
        except CutShortError:
            return None
        prompt = _marked(body, ordered, traits, model.rules)
        prompt.moved_tokens = round(moved * model.rules.token_scale)
        return prompt

    def sources(self, body: Body, model: Model) -> list[Source]:
        """For each block that `encode` gives."""
        ordered, _ = _in_order(self._normalized(body)[0], Pieces(model.rules, True))
        return [source for piece in ordered for source in piece.sources or ()]

    def _normalized(self, body: Body) -> tuple[Body, float]:
        return self._normalizer.applied(body) if self._normalizer else (body, 0)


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
    for piece in messages:
        traits |= piece.traits
    if traits & THINKING and not rules.keeps_thinking and not body.keeps_all_thinking():
        messages = _drop_earlier_thinking(messages)
    opening = next((index for index, piece in enumerate(messages) if piece.tier != SYSTEM), len(messages))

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
        *messages[:opening],
        *_parameters(MESSAGES, {name: values[name] for name in rules.message_parameters}, late),
        *messages[opening:],
    ]
    return ordered, traits


def _marked(body: Body, ordered: list[Piece], traits: int, rules: Rules) -> Prompt:
    ttls: list[tuple[int, Any]] = []
    depth = last_markable = 0
    for piece in ordered:
        if piece.markers:
            ttls += [(depth + at, ttl) for at, ttl in piece.markers if depth + at]
        if piece.last_markable:
            last_markable = depth + piece.last_markable
        depth += piece.depth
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
    source = Source("parameters", "parameters", msgspec.json.encode(values))
    return [Piece(tier, pack_block(id, tokens, 0, tier, PARAMETERS, JOINED), 1, [], 0, 0, None, [source])]
