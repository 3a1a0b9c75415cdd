"""Gives the requests that share a prefix one `prompt_cache_key`, by which OpenAI sends them to one machine."""

from dataclasses import dataclass

from xxhash import xxh3_64_hexdigest

from sim.prompt.dialect import Api, Dialect
from sim.prompt.drafts.draft import SYSTEM, TOOLS
from sim.prompt.edits.arrange.arranging import Arranging
from sim.prompt.edits.arrange.outline import Arranger, BodyOutline, Outline

_OPENING_CHARACTERS = 1000  # a change later in the system prompt leaves much of it to read


@dataclass(frozen=True)
class SetCacheKey(Arranging):
    verb, examples = "key", "key"
    changes_prompt = False
    needs_text = True

    def described(self, dialect: Dialect) -> str:
        return (
            "Send one prompt_cache_key with all the requests whose system prompts begin alike. "
            "Past about 15 requests a minute, spread them over several keys."
        )

    def arranger(self) -> Arranger:
        return _set_key


def _set_key(outline: Outline) -> None:
    if isinstance(outline, BodyOutline) and takes_key(outline.dialect):
        opening = [block.text[:_OPENING_CHARACTERS] or str(block.key) for block in outline.blocks(SYSTEM)[:1]]
        opening = opening or [str(tool.key) for tool in outline.blocks(TOOLS)[:1]]
        outline.draft.set(prompt_cache_key=xxh3_64_hexdigest("".join(opening).encode()))


def takes_key(dialect: Dialect) -> bool:
    return dialect.rules.price_list == "openai" and dialect.api in (Api.CHAT, Api.RESPONSES)
