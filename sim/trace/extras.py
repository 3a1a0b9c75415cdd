"""What a call is billed for besides its own tokens, and when it is not billed at all."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from sim.units import MAX_TOKENS, Name, Tokens

# Anthropic bills a refusal that has no output only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


class Pass(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A run of a model inside a call, such as a compaction, that the call's own counters leave out."""

    model: Name | None = None  # if it is not the call's
    input_tokens: Tokens = 0  # neither read nor written
    read: Tokens = 0
    written: Tokens = 0
    written_long: Tokens = 0
    output_tokens: Tokens = 0

    def uncached(self) -> "Pass":
        prompt_tokens = self.input_tokens + self.read + self.written
        return Pass(model=self.model, input_tokens=prompt_tokens, output_tokens=self.output_tokens)


class Extras(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Few calls have any, so a trace holds them among its labels."""

    passes: tuple[Pass, ...] = ()
    web_searches: Tokens = 0
    file_searches: Tokens = 0

    def as_label(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def of_label(cls, label: str) -> "Extras":
        return msgspec.json.decode(label, type=cls)


def as_uses(value: object) -> int:
    """A count of a tool's uses, from JSON that has no schema."""
    return value if isinstance(value, int) and 0 <= value <= MAX_TOKENS else 0


def is_billed(output_tokens: int | None, category: object) -> bool:
    """Of a refusal, or of an attempt that a model declined."""
    return output_tokens != 0 or category in _BILLED_REFUSALS


def other_passes(iterations: Sequence[tuple[str, Pass]], declined_for: Sequence[object]) -> tuple[Pass, ...]:
    """Of Anthropic's `usage.iterations` with their types, those that are billed and not in the top-level counts.

    `declined_for` has the category for which each model before a fallback declined, where the response tells.
    """
    fallback = next((one.model for kind, one in iterations if kind == "fallback_message"), None)
    declined = list(dict.fromkeys(one.model for kind, one in iterations if kind == "message" and one.model != fallback))
    categories = dict(zip(declined, declined_for, strict=False))

    def is_extra(kind: str, one: Pass) -> bool:
        if kind == "message":
            return bool(fallback) and one.model != fallback and is_billed(one.output_tokens, categories.get(one.model))
        return kind != "fallback_message"

    return tuple(one for kind, one in iterations if is_extra(kind, one))
