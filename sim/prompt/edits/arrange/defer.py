"""Takes the tools that come and go out of the prefix, for the model to load when it needs them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from sim.prompt.dialect import Api, Dialect
from sim.prompt.drafts.draft import TOOLS
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.outline import Arranger, BodyOutline, Outline
from sim.rules import Model

_SEARCH_TOOL = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


@dataclass(frozen=True)
class DeferTools(Arranging):
    verb, examples = "defer", "defer@tools[5:]"
    needs_text = True
    kept: int  # the first tools, which stay loaded

    @classmethod
    def parse(cls, arguments: str) -> Self:
        if not (found := re.fullmatch(r"tools\[(\d{1,6}):\]", arguments)):
            raise ValueError(arguments)
        return cls(int(found[1]))

    def __str__(self) -> str:
        return f"defer@tools[{self.kept}:]"

    def described(self, dialect: Dialect) -> str:
        return f'Set "defer_loading": true on each tool after the first {self.kept}, and add the tool search tool.'

    def caveats(self, models: Iterable[Model], covered: Mapping[Model, int]) -> list[str]:
        return ["The searches for deferred tools, and the definitions that they load, are not in the bill."]

    def arranger(self) -> Arranger:
        return self._defer

    def _defer(self, outline: Outline) -> None:
        if not can_defer(outline.dialect) or not (tools := outline.blocks(TOOLS)):
            return
        if isinstance(outline, BodyOutline) and outline.body.forces_tool():
            return
        loaded, rest = list(tools[: self.kept]), tools[self.kept :]
        deferred = []
        for tool in rest:
            if tool.json.get("type") in (None, "custom"):
                deferred.append(outline.tool(tool.json | {"defer_loading": True}))
            else:
                loaded.append(tool.unmarked())
        if not any(str(tool.json.get("type")).startswith("tool_search") for tool in tools):
            loaded.insert(0, outline.tool(_SEARCH_TOOL))
        if marking := max([tool.marking for tool in rest], default=0):
            loaded[-1] = loaded[-1].marked(marking)
        outline.set_blocks(TOOLS, loaded + deferred)


def can_defer(dialect: Dialect) -> bool:
    return dialect.rules.defers_tools and dialect.api == Api.MESSAGES
