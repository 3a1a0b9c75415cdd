"""The inference of prompts from counters once more, with every prompt spelled out as a list of its tokens.

A token is the name of whatever first had it. One stands for 50 real ones, which divides every size that is tested.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

UNIT = 50


class Call(NamedTuple):
    time: int
    session: str | None
    route: str
    read: int
    written: int
    long: int


@dataclass(eq=False)
class Prompt:
    call: Call
    tokens: list
    opens: bool = False
    is_long: bool | None = None
    long_until: int = 0
    is_extended: bool = False

    @property
    def size(self):
        return len(self.tokens) * UNIT

    def markers(self):
        return [(end, long) for end, long in ((self.long_until, True), (self.size, self.is_long)) if end]

    def shares(self, other):
        pairs = zip(self.tokens, other.tokens, strict=False)
        return UNIT * len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def predecessor(call, earlier, heads):
    cached = [prompt for prompt in earlier if prompt.size]
    own = [prompt for prompt in cached if call.session and prompt.call.session == call.session]
    exact = [prompt for prompt in own or cached if prompt.size == call.read]
    if own:
        return exact[-1] if exact and not exact[-1].is_extended else own[-1]
    if exact and call.read not in heads and not (call.session and call.time - exact[-1].call.time >= 3600):
        return exact[-1]
    return None


def infer(calls):
    prompts, heads, head_uses, cold = [], set(), [], {}

    def give_head(first, size):
        """In every prompt that begins as this cold start does."""
        heads.add(size)
        name = first.tokens[0]
        del cold[name]
        for prompt in prompts:
            if prompt.tokens[:1] == [name]:
                count = min(len(list(takewhile(lambda token: token == name, prompt.tokens))), size // UNIT)
                prompt.tokens[:count] = [("head", size)] * count

    for number, call in enumerate(calls):
        size, before, kept = call.read + call.written, predecessor(call, prompts, heads), []
        if not size:
            prompts.append(Prompt(call, []))
            continue
        if before:
            holder = before.tokens[min(call.read // UNIT, len(before.tokens)) - 1]
            if call.read and holder in cold and call.read < cold[holder].size:
                give_head(cold[holder], call.read)
                head_uses.append(call)
            kept = before.tokens[: (before.size if size >= before.size else call.read) // UNIT]
            for prompt in prompts:
                same = (prompt.call.session, prompt.size) == (call.session, before.size)
                prompt.is_extended |= same and size > before.size
        elif call.read:
            heads.add(call.read)
            head_uses.append(call)
            kept = [("head", call.read)] * (call.read // UNIT)
        prompt = Prompt(call, kept + [number] * (size // UNIT - len(kept)), opens=not before)
        prompt.is_long = call.long == call.written if call.written else before and before.is_long
        if 0 < call.long < call.written:
            prompt.long_until = call.read + call.long
        elif before and not prompt.is_long and before.long_until <= min(call.read, size - 1):
            prompt.long_until = before.long_until
        if not kept:
            cold[number] = prompt
        prompts.append(prompt)

    sizes = Counter(first.size for first in cold.values())
    for first in list(cold.values()):
        uses = sorted((use.time, use.read) for use in head_uses if use.route == first.call.route)
        around = [use for use in uses if use[0] < first.call.time][-1:]
        around += [use for use in uses if use[0] >= first.call.time][:1]
        near = [(abs(time - first.call.time), size) for time, size in around if size <= first.size]
        if sizes[first.size] > 1 or first.size in heads:
            give_head(first, first.size)
        elif near:
            give_head(first, min(near)[1])

    later = {}
    for prompt in reversed(prompts):
        if prompt.is_long is None:
            prompt.is_long = later.get(prompt.call.session, False)
        later[prompt.call.session] = prompt.is_long
    return prompts
