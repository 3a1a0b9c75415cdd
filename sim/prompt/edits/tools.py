"""Keeps a route's tools steady: their order, or the whole list.

Any fixed order caches as well as any other. These use the order that came first, so that an application whose
tools are steady already is left as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from sim._core import BLOCK, Kind, Marking, Tier
from sim.prompt.blocks import Blocks
from sim.prompt.dialect import Api, Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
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
        first_sent: dict[bytes, Blocks] = {}  # by the set of tools

        def in_first_order(root: int, route: int, tools: Blocks) -> Blocks:
            return first_sent.setdefault(np.sort(tools["id"]).tobytes(), tools)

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
        last_sent: dict[tuple[int, int], Blocks] = {}

        def all_used(root: int, route: int, tools: Blocks) -> Blocks:
            known = last_sent.get((root, route), tools)
            is_new = ~np.isin(tools["id"], known["id"])
            union = np.concatenate([known, tools[is_new]], dtype=BLOCK)
            starts_afresh = is_new.all() or len(union) > _MOST_GROWTH * len(tools) + _MOST_EXTRA
            last_sent[root, route] = tools if starts_afresh else union
            return last_sent[root, route]

        return lambda request: _with_tools(request, all_used)


def _with_tools(request: Request, choose: Callable[[int, int, Blocks], Blocks]) -> Request:
    """`choose` gives the tools to send, from the cache's root, the route and the tools that were logged."""
    prompt = request.prompt
    if not prompt:
        return request
    blocks = prompt.blocks()
    places = np.flatnonzero((blocks["tier"] == Tier.TOOLS) & (blocks["kind"] != Kind.PARAMETERS))
    if not len(places) or places[-1] - places[0] >= len(places):  # no tools, or not in one piece
        return request
    logged = blocks[places]
    tools = choose(prompt.tree.root(prompt.tip), request.route, logged)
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
