"""The lines of a native trace. docs/trace-formats.md describes each field.

Users keep these files, so a field is never removed and never changes its meaning.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from sim.prompt.blocks import Kind
from sim.trace.usage import LoggedUsage, Name, Seconds, Tokens


class Block(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    id: str | int
    tokens: Tokens
    tier: str = "messages"
    cache: str | None = None
    kind: Kind = "content"
    reply: bool = False
    markable: bool = True
    joined: bool = False
    opaque: bool = False
    sketch: Annotated[str, Meta(pattern="^[0-9a-fA-F]{16}\\Z")] | None = None


class Line(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, gc=False):
    time: float | str
    model: Name | None = None
    session: Name | int | None = None
    route: Name | int | None = None
    scope: Name | int | None = None
    output_tokens: Tokens | None = None
    ttft_s: Seconds | None = None
    usage: LoggedUsage | None = None

    prompt_tokens: Tokens | None = None
    sizes: Literal["exact", "estimated", "inferred"] = "exact"
    logged_model: Name | None = None
    answered_s: Seconds | None = None
    refused: Name | None = None
    explicit: bool = False
    opens: bool = False
    placeholder_output: bool = False

    blocks: list[Block] | None = None
    block_tokens: Annotated[int, Meta(ge=1, le=1 << 20)] | None = None
    hash_ids: list[int] | None = None
