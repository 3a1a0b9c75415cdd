"""Token counters as a client or an observability tool has rewritten them.

Such tools disagree, even between their own versions, on whether the input includes what was cached and whether the
output includes reasoning. Each reader says what its format means by them, and a logged total overrules that.
"""

import re

from msgspec import Struct

from sim.trace.usage import Lifetimes, LoggedUsage, Usage
from sim.units import Tokens

_ALWAYS_COUNTS_WRITES = re.compile(r"claude|anthropic|nova", re.IGNORECASE)


class Counters(Struct, kw_only=True, gc=False):
    input: Tokens | None = None
    read: Tokens | None = None
    written: Tokens | None = None
    written_long: Tokens | None = None
    output: Tokens | None = None
    reasoning: Tokens | None = None
    total: float | None = None

    @property
    def cached(self) -> int:
        return (self.read or 0) + (self.written or 0)

    @property
    def has_cache_counters(self) -> bool:
        return self.read is not None or self.written is not None

    def usage(
        self,
        field: str,
        model: str | None,
        *,
        input_has_cache: bool,
        output_has_reasoning: bool = True,
        service_tier: str | None = None,
    ) -> Usage:
        """Raises FieldError if the counters contradict each other."""
        plain, output, reasoning = self.input or 0, self.output or 0, self.reasoning or 0
        prompts = _likelier_first(plain, self.cached, input_has_cache)
        outputs = _likelier_first(output, reasoning, output_has_reasoning)
        adding_up = ((prompt, reply) for prompt in prompts for reply in outputs if prompt + reply == self.total)
        prompt, reply = next(adding_up, (prompts[0], outputs[0]))
        if "gemini" in (model or "") and self.total and self.reasoning is None and 0 < self.total - prompt < 1e6:
            reply = max(reply, round(self.total) - prompt)  # its thoughts show only in the total
        # These tools log no writes as 0, also for a provider that does not count them.
        written = self.written if self.written or _ALWAYS_COUNTS_WRITES.search(model or "") else None
        return LoggedUsage(
            prompt_tokens=None if self.input is None and not self.cached else prompt,
            cache_read_input_tokens=self.read or 0 if self.has_cache_counters else None,
            cache_creation_input_tokens=written,
            cache_creation=Lifetimes(ephemeral_1h_input_tokens=self.written_long),
            completion_tokens=None if self.output is None else reply,
        ).normalised(field, service_tier)


def _likelier_first(count: int, part: int, includes_it: bool) -> list[int]:
    """What the whole can be. A count cannot include a part that is larger than it."""
    if count < part:
        return [count + part]
    return [count, count + part] if includes_it else [count + part, count]
