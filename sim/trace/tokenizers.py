"""Converts a log's sizes to the tokenizer of the model that replaces its own, and refuses what no longer fits.

The ratio of two tokenizers is that of their rules' `token_scale`: a mean over ordinary text. It is taken as 1
if either model is of no known vendor.
"""

from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from sim.columns import UNKNOWN, Floats, Ints, group_rows, look_up
from sim.prompt.blocks import PackedPrompt, Refusal
from sim.rules import Model
from sim.rules.providers import vendor_of
from sim.scenario import Scenario


class Tokenizers:
    def __init__(self, scenario: Scenario) -> None:
        self._catalog = scenario.catalog()
        # Rules that are given with a model are that model's.
        self._as_logged = structs.replace(
            scenario, model=None, rules=None if scenario.model else scenario.rules
        ).catalog()

    def ratios(self, names: list[str], counted_by: Ints, written_for: Ints) -> Floats:
        """For each call, from the tokens of the model `counted_by` to those of the one that replays it."""
        firsts, pair = group_rows(counted_by, written_for)
        pairs = zip(counted_by[firsts].tolist(), written_for[firsts].tolist(), strict=True)
        named = [*names, None]  # UNKNOWN indexes the last
        return look_up([self._ratio(named[old], named[new]) for old, new in pairs], pair)

    def _ratio(self, counted_by: str | None, written_for: str | None) -> float:
        if counted_by is None or self._catalog.on_engine:  # an open model's tokenizer is not known
            return 1.0
        old, new = self._as_logged.named(counted_by), self._catalog.model(written_for)
        are_known = vendor_of(old.canonical) and vendor_of(new.canonical)
        return new.rules.token_scale / old.rules.token_scale if are_known else 1.0


def converted(tokens: Ints, ratios: Floats) -> Ints:
    """A count that is UNKNOWN stays so."""
    if (ratios == 1).all():
        return tokens
    return np.where(tokens > 0, np.rint(tokens * ratios), tokens).astype(np.int32)


def converted_prompt(prompt: PackedPrompt | None, ratio: float) -> PackedPrompt | None:
    """One that was hashed from a body has the new model's sizes already."""
    if prompt is None or prompt.is_from_body or ratio == 1:
        return prompt
    if prompt.block_tokens:
        block_tokens = max(round(prompt.block_tokens * ratio), 1)
        tokens = prompt.tokens and prompt.tokens * block_tokens // prompt.block_tokens
        return structs.replace(prompt, block_tokens=block_tokens, tokens=tokens)
    blocks = prompt.unpacked().copy()
    blocks["tokens"] *= ratio
    return structs.replace(prompt, blocks=blocks.tobytes(), tokens=prompt.tokens and round(prompt.tokens * ratio))


def refuse_past_context(columns: dict[str, NDArray[Any]], models: list[Model]) -> None:
    """Only under another model. One that the log names took the prompt, or the log would show an error."""
    model, logged = columns["model"], columns["logged_model"]
    names = np.array([*(other.canonical for other in models), ""])  # UNKNOWN indexes the last
    limits = [other.rules.context_tokens or np.iinfo(np.int32).max for other in models]
    rows = np.flatnonzero(columns["prompt_tokens"] > look_up(limits, model))
    # The size of a call with server tools is a sum over its passes.
    rows = rows[
        (logged[rows] != UNKNOWN) & (names[model[rows]] != names[logged[rows]]) & ~columns["server_tools"][rows]
    ]
    if len(rows := rows[columns["refusal"][rows] == Refusal.NONE]):
        columns["refusal"] = columns["refusal"].copy()
        columns["refusal"][rows] = Refusal.TOO_LONG
