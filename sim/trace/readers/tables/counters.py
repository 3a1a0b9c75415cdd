"""A table's token counts in the one form, whichever way it counts its input."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sim.columns import UNKNOWN, Bools, Int64s
from sim.errors import FieldError
from sim.trace.notes import Notes
from sim.trace.usage import OVER_THE_PROMPT, OVER_THE_WRITES

COUNTERS = (
    "input_tokens",
    "uncached_input_tokens",
    "prompt_tokens",
    "cache_read_input_tokens",
    "cached_tokens",
    "cache_creation_input_tokens",
    "cache_write_5m_tokens",
    "cache_write_1h_tokens",
    "output_tokens",
)
_SETTING = "--set tables.input_includes_cache"


class RowError(FieldError):
    """A fault in the first of some rows of a batch."""

    def __init__(self, rows: Bools, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.row = int(rows.argmax())


class Counters(NamedTuple):
    """As LoggedUsage gives for one call."""

    prompt: Int64s
    read: Int64s
    written: Int64s
    written_long: Int64s


class InputConvention:
    """Whether a file's `input_tokens` includes what was read and written.

    Anthropic's does not and OpenAI's does, and a logger may keep either or convert it. So the two kinds of model are
    judged apart, each by the first batch in which it uses the cache.
    """

    def __init__(self, said: bool | None, otherwise: bool | None, notes: Notes) -> None:
        self._said, self._otherwise, self._notes = said, otherwise, notes
        self._includes: dict[bool, bool] = {}

    def counters(self, counts: Mapping[str, Int64s], counts_apart: Bools) -> Counters:
        """`counts_apart` marks the models whose provider leaves the cache out. Raises RowError."""
        plain, uncached, whole = counts["input_tokens"], counts["uncached_input_tokens"], counts["prompt_tokens"]
        short, long = counts["cache_write_5m_tokens"], counts["cache_write_1h_tokens"]
        is_split = (short != UNKNOWN) | (long != UNKNOWN)
        written = counts["cache_creation_input_tokens"]
        written = np.where(is_split, _first(written, short.clip(0) + long.clip(0)), written)
        long = np.where(is_split, _first(long, (written - short.clip(0)).clip(0)), UNKNOWN)
        read = _first(counts["cache_read_input_tokens"], counts["cached_tokens"])
        cached, given = read.clip(0) + written.clip(0), _first(whole, _first(uncached, plain))

        # Beside OpenAI's name for a read, the input is the whole prompt.
        is_plain = (whole == UNKNOWN) & (uncached == UNKNOWN)
        is_open = is_plain & (counts["cached_tokens"] == UNKNOWN)
        is_whole = (whole != UNKNOWN) | (is_plain & ~is_open)
        if self._said is False:
            is_whole &= (whole != UNKNOWN) & ((plain != UNKNOWN) | (uncached != UNKNOWN))
        for kind in (True, False):
            rows = is_open & (counts_apart == kind)
            if kind not in self._includes and (telling := rows & (cached > 0) & (given != UNKNOWN)).any():
                self._includes[kind] = self._judge(given, cached, telling)
            if self._includes.get(kind):
                is_whole |= rows

        prompt = np.where(is_whole | (given == UNKNOWN), given, given + cached)
        # Where the input is Anthropic's, so are the counters, and one that is blank is 0.
        written = np.where(~is_whole & (counts["cache_read_input_tokens"] != UNKNOWN), written.clip(0), written)
        read = np.where(written == UNKNOWN, read, read.clip(0))
        is_over = (cached > prompt) & (prompt != UNKNOWN)
        if (wrong := is_over | (long > written)).any():
            hint = f"; if the table counts the cache apart, {_SETTING}=false"
            raise RowError(wrong, "usage", OVER_THE_PROMPT + hint if is_over[wrong.argmax()] else OVER_THE_WRITES)
        return Counters(prompt, read, written, long)

    def _judge(self, given: Int64s, cached: Int64s, rows: Bools) -> bool:
        rest, cached = (given - cached)[rows], cached[rows]
        if self._said is not None:
            if not self._said or (rest < 0).mean() < 0.5:
                return self._said
            self._notes.assume("Where a model's input is less than its cache counters, it is taken to leave them out.")
            return False
        # An input that follows the cache counters up and down, just above them, is no coincidence.
        is_close = (rest >= 0) & (rest <= 0.1 * cached)
        if is_close.mean() > 0.5 and len(np.unique(cached[is_close])) >= 3:
            self._notes.assume(
                f"The input column follows the cache counters, so it is taken to include them (else {_SETTING}=false)."
            )
            return True
        if (rest < 0).any():
            return False
        if self._otherwise is None:
            raise RowError(
                rows,
                "input_tokens",
                "is never less than what was read and written, so it may be the whole prompt. "
                f"Say whether it includes them, with {_SETTING}=true or false",
            )
        return self._otherwise


def _first(counts: Int64s, otherwise: Int64s) -> Int64s:
    return np.where(counts == UNKNOWN, otherwise, counts)
