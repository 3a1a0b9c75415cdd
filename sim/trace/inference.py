"""Infers prompts for calls that were logged with usage and no body.

What a call read and wrote is the size of its cached prefix. While that grows within a session, each prompt
is taken to extend the last; when it shrinks, the prompt leaves the old one where its read ended. A
conversation starts from a head, such as tools and a system prompt, which is known by its size alone.

This gives only the shape of the traffic. Whether a call hits is left to the replay.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from sim.prompt.blocks import CONTENT, JOINED, MARKABLE, MESSAGES, SYSTEM, Prompt, pack_block
from sim.rules import Rules
from sim.trace.builder import Builder, Call
from sim.units import MICROS

_RESUMED_WITHIN_US = 3600 * MICROS


@dataclass(eq=False)
class _Stretch:
    """Tokens (start, end] of some prompts, which follow `parent` up to `start`."""

    name: str
    parent: "_Stretch | None" = None
    start: int = 0
    end: int = 0
    is_head: bool = False
    cuts: set[int] = field(default_factory=set)  # where a block must end
    nodes: dict[int, tuple[int, int]] = field(default_factory=dict)  # by cut: the tree's node, and its depth

    def holding(self, offset: int) -> "_Stretch":
        stretch = self
        while stretch.parent and offset <= stretch.start:
            stretch = stretch.parent
        return stretch


@dataclass(eq=False)
class _Step:
    """One call's cached prefix: the first `size` tokens of `stretch`."""

    call: Call
    stretch: _Stretch
    size: int
    is_long: bool | None  # None until a write shows it
    long_until: int = 0  # where a long TTL gives way to a short one


def infer_prompts(builder: Builder) -> None:
    """Add the builder's usage-only calls to it."""
    caches: defaultdict[tuple[object, ...], list[Call]] = defaultdict(list)
    for call in sorted(builder.usage_only, key=lambda call: call.time[0]):
        if call.failed:
            builder.add(call, Prompt(b"", [], inferred=True), 0)
        else:
            model = builder.catalog.named(call.model) if call.model else builder.catalog.model(None)
            caches[model.provider, model.canonical, str(call.scope or "")].append(call)
    for key, calls in caches.items():
        model = builder.catalog.named(calls[0].model) if calls[0].model else builder.catalog.model(None)
        _Cache(repr(key), model.rules).infer(calls, builder)
    builder.usage_only = []


class _Cache:
    """The calls of one model in one workspace."""

    def __init__(self, name: str, rules: Rules) -> None:
        self._name = name
        self._rules = rules
        self._heads: dict[int, _Stretch] = {}
        self._stretches: list[_Stretch] = []
        self._cold: dict[_Stretch, _Step] = {}  # begun with no read, so the head is still unknown
        self._head_uses: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)  # by route: time, size
        self._last: dict[object, _Step] = {}  # by session
        self._tips: dict[tuple[object, int], _Step] = {}  # by session and size, until they are extended
        self._by_size: dict[int, _Step] = {}

    def infer(self, calls: list[Call], builder: Builder) -> None:
        steps = [self._place(call) for call in calls]
        self._guess_heads()
        # A conversation that opens with reads alone has the TTL that its first write shows.
        later: dict[object, bool] = {}
        for step in reversed(steps):
            step.is_long = later[step.call.session] = (
                later.get(step.call.session, False) if step.is_long is None else step.is_long
            )
            for offset in (step.size, step.long_until):
                step.stretch.holding(offset).cuts.add(offset)
        self._insert(builder, calls[0])
        for step in steps:
            self._add(step, builder)

    def _place(self, call: Call) -> _Step:
        usage, session = call.usage, call.session or None
        read, size = usage.read or 0, self._cached_size(call)
        if not size:
            return _Step(call, _Stretch(""), 0, None)
        before = self._predecessor(call, read)
        if before is None:
            call.opens = True
            stretch = self._open(call, read)
        elif size >= before.size and not call.restarts:
            self._reveal(before.stretch, read, call)
            at_tip = before.size == before.stretch.end and not before.stretch.is_head
            stretch = (
                before.stretch if at_tip or size == before.size else self._branch(call, before.stretch, before.size)
            )
            if size > before.size:
                self._tips.pop((session, self._stepped(before.size)), None)
        else:
            self._reveal(before.stretch, read, call)
            stretch = self._branch(call, before.stretch, min(read, before.size))
        stretch.end = max(stretch.end, size)

        step = _Step(call, stretch, size, before.is_long if before else None)
        long, written = usage.written_long, usage.written or 0
        if written and long is not None:
            step.is_long = long == written
        if long and long < written:
            step.long_until = read + long
        elif before and not step.is_long and before.long_until <= min(read, size - 1):
            step.long_until = before.long_until
        if stretch.parent is None and not stretch.is_head:
            self._cold.setdefault(stretch, step)
        self._by_size[self._stepped(size)] = step
        if session is not None:
            self._last[session] = self._tips[session, self._stepped(size)] = step
        return step

    def _cached_size(self, call: Call) -> int:
        usage = call.usage
        if usage.read is None:  # sizes alone show reuse only within a session
            return usage.prompt_tokens or 0 if call.session else 0
        if usage.written is None or not self._rules.reports_writes:
            return usage.prompt_tokens or 0
        return usage.read + usage.written

    def _stepped(self, size: int) -> int:
        return size - size % self._rules.step_tokens

    def _predecessor(self, call: Call, read: int) -> _Step | None:
        """The call whose prefix this one read exactly, or else its session's last."""
        if call.session and call.session in self._last:
            return (self._tips.get((call.session, read)) if read else None) or self._last[call.session]
        match = self._by_size.get(read) if read and read not in self._heads else None
        if match and call.session:  # a resumed or forked session, unless the sizes agree by chance
            return match if call.time[0] - match.call.time[0] < _RESUMED_WITHIN_US else None
        return match

    def _open(self, call: Call, read: int) -> _Stretch:
        if not read:
            return self._branch(call, None, 0)
        insort(self._head_uses[call.route], (call.time[0], read))
        return self._branch(call, self._head(read), read)

    def _head(self, size: int) -> _Stretch:
        if size not in self._heads:
            self._heads[size] = _Stretch(f"{self._name} head {size}", end=size, is_head=True, cuts={size})
        return self._heads[size]

    def _branch(self, call: Call, parent: _Stretch | None, start: int) -> _Stretch:
        parent = parent.holding(start) if parent and start else None
        if parent:
            parent.cuts.add(start)
        name = f"{self._name} {call.session} {call.time[0]} {len(self._stretches)}"
        self._stretches.append(_Stretch(name, parent, start, start))
        return self._stretches[-1]

    def _reveal(self, stretch: _Stretch, read: int, call: Call) -> None:
        """A read that stops inside a conversation's first prompt shows where its head ends."""
        stretch = stretch.holding(read)
        first = self._cold.get(stretch)
        if first and 0 < read < self._stepped(first.size) and self._rules.reports_writes:
            self._attach(stretch, read)
            insort(self._head_uses[call.route], (call.time[0], read))

    def _attach(self, stretch: _Stretch, head_size: int) -> None:
        del self._cold[stretch]
        stretch.parent, stretch.start = self._head(head_size), head_size
        stretch.parent.cuts |= {cut for cut in stretch.cuts if cut <= head_size}

    def _guess_heads(self) -> None:
        """Cold starts of one size share it all. Any other takes the head in use on its route nearest in time."""
        sizes = Counter(step.size for step in self._cold.values())
        for stretch, step in list(self._cold.items()):
            uses, time_us = self._head_uses[step.call.route], step.call.time[0]
            at = bisect_left(uses, (time_us, 0))
            near = [(abs(when - time_us), size) for when, size in uses[max(at - 1, 0) : at + 1] if size <= step.size]
            if sizes[step.size] > 1 or step.size in self._heads:
                self._attach(stretch, step.size)
            elif near:
                self._attach(stretch, min(near)[1])

    def _insert(self, builder: Builder, call: Call) -> None:
        """Parents come first: heads, then stretches in the order in which they began."""
        root = builder.root(call)
        for stretch in [*self._heads.values(), *self._stretches]:
            node, depth = stretch.parent.holding(stretch.start).nodes[stretch.start] if stretch.parent else (root, 0)
            offset, tier = stretch.start, SYSTEM if stretch.is_head else MESSAGES
            for cut in sorted(cut for cut in stretch.cuts if cut > stretch.start):
                id = xxh3_64_intdigest(f"{stretch.name} {cut}".encode(errors="replace"))
                block = pack_block(id, cut - offset, 0, tier, CONTENT, MARKABLE | JOINED)
                node, depth, offset = builder.tree.insert_blocks(node, block, 0), depth + 1, cut
                stretch.nodes[cut] = node, depth

    def _add(self, step: _Step, builder: Builder) -> None:
        tip, markers = builder.root(step.call), []
        for offset, is_long in ((step.long_until, True), (step.size, bool(step.is_long))):
            if offset:
                tip, depth = step.stretch.holding(offset).nodes[offset]
                markers.append((depth, is_long))
        builder.add_tip(step.call, tip, step.call.usage.prompt_tokens or 0, Prompt(b"", markers, inferred=True))
