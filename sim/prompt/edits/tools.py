"""Keeps a route's tools steady: their order, or the whole list.

Any fixed order caches as well as any other. These use the order that came first, so that an application whose
tools are steady already is left as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec import structs

from sim._core import BLOCK, Flag, Kind, Marking, Tier
from sim.prompt.blocks import Blocks
from sim.prompt.dialect import Api, Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.edits.memory import Memory
from sim.prompt.request import Request

# Past twice the tools that were logged and 8 more, the application starts its list afresh.
_MOST_GROWTH, _MOST_EXTRA = 2, 8


@dataclass(frozen=True)
class KeepToolOrder(Edit):
    stage = Stage.BLOCKS

    def __str__(self) -> str:
        return "tool_order"

    def described(self, dialect: Dialect) -> str:
        return "Sort the tools by name."

    def start(self) -> Editor:
        first_sent: Memory[bytes, Blocks] = Memory()  # by the set of tools

        def in_first_order(request: Request, tools: Blocks) -> Blocks:
            key = np.sort(tools["id"]).tobytes()
            if (first := first_sent.get(key)) is None:
                first_sent.put(key, tools, 2 * tools.nbytes)
            return tools if first is None else first

        return lambda request: _with_tools(request, in_first_order)


@dataclass(frozen=True)
class KeepTools(Edit):
    stage = Stage.BLOCKS

    def __str__(self) -> str:
        return "tools"

    def described(self, dialect: Dialect) -> str:
        can_defer = dialect.api == Api.MESSAGES and dialect.has_markers
        return f"Send the same tools every time{', or load the rare ones with defer_loading' if can_defer else ''}."

    def start(self) -> Editor:
        last_sent: Memory[tuple[object, ...], Blocks] = Memory()

        def all_used(request: Request, tools: Blocks) -> Blocks:
            assert request.prompt
            cache = (request.prompt.tree.root(request.prompt.tip), request.model, request.scope, request.route)
            known = last_sent.get(cache)
            if known is not None and not np.array_equal(known["id"], tools["id"]):
                earlier, own = _each_tool(known), _each_tool(tools)
                new = [tool for key, tool in own.items() if key not in earlier]
                if len(new) < len(own) and len(earlier) + len(new) <= _MOST_GROWTH * len(own) + _MOST_EXTRA:
                    tools = np.concatenate([known, *new], dtype=BLOCK)
            elif known is not None:
                return known
            last_sent.put(cache, tools, tools.nbytes)
            return tools

        return lambda request: _with_tools(request, all_used)


def _each_tool(tools: Blocks) -> dict[bytes, Blocks]:
    """By its ids. Where any prefix can hit, a long tool is several blocks."""
    starts = np.flatnonzero(tools["flags"] & Flag.JOINED == 0).tolist()
    ids = np.ascontiguousarray(tools["id"])
    return {ids[start:end].tobytes(): tools[start:end] for start, end in pairwise([*starts, len(tools)])}


def _with_tools(request: Request, choose: Callable[[Request, Blocks], Blocks]) -> Request:
    """`choose` gives the tools to send, from those that were logged."""
    prompt = request.prompt
    if not prompt:
        return request
    blocks = prompt.blocks()
    places = np.flatnonzero((blocks["tier"] == Tier.TOOLS) & (blocks["kind"] != Kind.PARAMETERS))
    if not len(places) or places[-1] - places[0] >= len(places):  # no tools, or not in one piece
        return request
    logged = blocks[places]
    tools = choose(request, logged)
    if np.array_equal(tools["id"], logged["id"]):
        return request
    parts = [blocks[: places[0]], _marked_like(logged, tools), blocks[places[-1] + 1 :]]
    return structs.replace(request, prompt=prompt.with_blocks(np.concatenate(parts, dtype=BLOCK)))


def _marked_like(logged: Blocks, tools: Blocks) -> Blocks:
    """`tools` with as many markers as the logged ones had, and the same TTLs in the same order.

    They stay where the list had them when it was first sent, since markers that move cache nothing. If it had
    another number of them, they keep their distance from its end. One that ended the tools still does.
    """
    logged_places, places = np.flatnonzero(logged["marking"]), np.flatnonzero(tools["marking"])
    if len(places) != len(logged_places):
        places = (logged_places + len(tools) - len(logged)).clip(0)
    if logged["marking"][-1]:
        places[-1] = len(tools) - 1
    marked = tools.copy()
    marked["marking"] = Marking.UNMARKED
    marked["marking"][places] = logged["marking"][logged_places]
    return marked
