"""Gives a body the markers that were chosen for its prompt."""

from typing import Any

from msgspec import structs

from sim._core import Marking
from sim.prompt.blocks import Marker, Refusal
from sim.prompt.dialect import Dialect
from sim.prompt.drafts import Block, Draft
from sim.prompt.request import Request
from sim.prompt.rewriting.located import Located


def with_markers(own: Located, markers: list[Marker], refusal: int) -> Request:
    """Automatic caching stays on if it would mark one of these blocks. `refusal` is the one that is to remain."""
    request, dialect, packed = own.request, own.request.dialect, own.packed
    if not dialect.has_markers or (markers == packed.markers and packed.refusal in (Refusal.NONE, refusal)):
        return request
    assert request.body
    wanted = {depth: Marking.LONG_TTL if is_long else Marking.SHORT_TTL for depth, is_long in markers}
    is_automatic = packed.automatic_depth in wanted and dialect.rules.automatic_caching != "refused"
    automatic = wanted.pop(packed.automatic_depth) if is_automatic else Marking.UNMARKED
    draft = Draft(structs.replace(request, body=structs.replace(request.body, **_automatic(own, automatic))))
    markings = {address: marking for depth, marking in wanted.items() if (address := own.address(depth))}
    for address in {*own.draft.markers(), *markings}:
        block, marking = own.draft[address], markings.get(address, Marking.UNMARKED)
        is_kept = marking == block.marking and _is_accepted(block.logged_marker, dialect)
        draft[address] = block if is_kept else Block(block.kind, block.json, marking)
    return draft.done()


def _is_accepted(marker: dict[str, Any] | None, dialect: Dialect) -> bool:
    return marker is None or dialect.rules.is_long(marker.get("ttl") or dialect.rules.ttl) is not None


def _automatic(own: Located, marking: int) -> dict[str, Any]:
    """The fields of the body that make the provider mark the last block in this way, or not at all."""
    body, dialect = own.request.body, own.request.dialect
    assert body
    if marking == own.draft.automatic and _is_accepted(body.automatic_marker(dialect.rules), dialect):
        return {}
    if not dialect.has_breakpoints:
        return {"cache_control": dialect.marker(marking) if marking else None}
    options = {key: value for key, value in (body.prompt_cache_options or {}).items() if key != "ttl"}
    ttl = {key: value for key, value in dialect.marker(marking).items() if key == "ttl"}
    return {"prompt_cache_options": options | (ttl if marking else {"mode": "explicit"}) or None}
