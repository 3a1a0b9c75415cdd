"""Finds the calls among spans. An agent, a framework and an SDK can each report the same tokens, one inside another."""

from collections import Counter
from collections.abc import Hashable, Iterator

from msgspec import Struct

from sim.trace.calls import Call
from sim.trace.notes import Notes
from sim.trace.readers.common.conversations import name_conversations
from sim.units import MICROS

_LARGEST_CONTEXT = 2_200_000
_WRAPPED_WITHIN_US = 50_000
_UNCOUNTED = (
    "No cache counters were traced for {} to Claude. If the tracer left cached tokens out of the input too, "
    "as some do, the prompts and the bill were larger."
)


class _Reported(Struct, gc=False):
    span: Hashable
    call: Call
    name: str
    is_sum: bool


class SpanTree:
    """The spans of one file, in any order: a parent ends, and so is written, after its children."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._parents: dict[Hashable, Hashable] = {}
        self._reported: dict[Hashable, _Reported] = {}

    def add(self, span: Hashable, parent: Hashable, call: Call | None, name: str, is_sum: bool = False) -> None:
        """A span that is exported again replaces itself. `is_sum` if it is known to stand for a run of calls."""
        if parent is not None:
            self._parents[span] = parent
        if call:
            self._reported[span] = _Reported(span, call, name, is_sum)

    def calls(self) -> Iterator[Call]:
        """Two instrumentations of one client can also report a call side by side, even in different traces."""
        kept: list[Call] = []
        latest: dict[Hashable, _Reported] = {}
        for each in sorted(self._innermost(), key=lambda each: each.call.time):
            call = each.call
            keys = ((call.usage.prompt_tokens, call.usage.output_tokens, call.failed), call.response_id)
            if outer := next((latest[key] for key in keys if key in latest and _wraps(latest[key], each)), None):
                _complete(outer.call, call)
                self._notes.count("Left out {} of calls that another span reports too.", "span")
            else:
                latest |= {key: each for key in keys if key}
                kept.append(call)
        name_conversations(kept, self._notes)
        for call in kept:
            if call.usage.prompt_tokens and call.usage.read is None and "claude" in (call.model or ""):
                self._notes.count(_UNCOUNTED, "call")
            yield call

    def _innermost(self) -> Iterator[_Reported]:
        """Of the spans that have usage, and of those that have none, such as failures."""
        served = [each for each in self._reported.values() if each.call.usage.prompt_tokens is not None]
        above_served = self._ancestors(served)
        above_any = self._ancestors(list(self._reported.values()))
        outer = self._outer_reports(served)
        inner_counts = Counter(id(around) for around in outer.values())
        for each in self._reported.values():
            call = each.call
            if call.usage.prompt_tokens is None:
                if not each.is_sum and each.span not in above_any and (call.failed or not self._is_inside_one(each)):
                    yield each
            elif each.span in above_served:
                self._notes.count("Left out {} whose usage is also in the spans inside.", "span")
            elif each.is_sum or call.usage.prompt_tokens > _LARGEST_CONTEXT:
                self._notes.count("Left out {} with only the sums of many calls, such as an agent's turn.", "span")
            else:
                around = outer.get(each.span)
                if around and inner_counts[id(around)] == 1 and not around.is_sum:
                    _complete(call, around.call)
                call.session = call.session or (around.call.session if around else None)
                yield each

    def _ancestors(self, reports: list[_Reported]) -> set[Hashable]:
        found: set[Hashable] = set()
        for each in reports:
            span = each.span
            while (span := self._parents.get(span)) is not None and span not in found and span != each.span:
                found.add(span)
        return found

    def _outer_reports(self, reports: list[_Reported]) -> dict[Hashable, _Reported]:
        """Of those whose parent reports a call too."""
        parents = {each.span: self._reported.get(self._parents.get(each.span)) for each in reports}
        return {span: parent for span, parent in parents.items() if parent}

    def _is_inside_one(self, each: _Reported) -> bool:
        parent = self._reported.get(self._parents.get(each.span))
        return parent is not None and parent.call.usage.prompt_tokens is not None


def _wraps(outer: _Reported, inner: _Reported) -> bool:
    """Whether they are of one call. Calls that are merely alike and concurrent are reported under one name."""
    first, second = outer.call, inner.call
    delay_us = second.time.micros - first.time.micros
    if outer.name == inner.name or delay_us > (first.answered_s or 0) * MICROS:
        return False
    if first.response_id and second.response_id:
        return first.response_id == second.response_id
    ends_inside = delay_us + (second.answered_s or 0) * MICROS <= (first.answered_s or 0) * MICROS
    is_same_step = first.route == second.route and first.model == second.model
    return is_same_step and ends_inside and delay_us <= _WRAPPED_WITHIN_US


def _complete(call: Call, other: Call) -> None:
    """From another instrumentation's report of it, which may be the only one to count the cache."""
    if (
        call.usage.read is None
        and other.usage.read is not None
        and call.usage.output_tokens == other.usage.output_tokens
    ):
        call.usage = other.usage
    call.model, call.route = call.model or other.model, call.route or other.route
    call.upstream, call.session = call.upstream or other.upstream, call.session or other.session
