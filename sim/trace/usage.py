"""What a provider recorded of a call, in one form whatever the provider's spelling."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from sim.errors import FieldError
from sim.units import MAX_TOKENS

Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Seconds = Annotated[float, Meta(ge=0, le=1e7)]
Name = Annotated[str, Meta(max_length=2048)]


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """None is unknown, not zero."""

    prompt_tokens: int | None = None
    read: int | None = None
    written: int = 0
    written_long: int | None = None
    output_tokens: int | None = None
    server_tools: bool = False  # the counters are sums over several passes, so they overstate the prompt
    batch: bool = False
    fast: bool | None = None
    region: str | None = None


NO_USAGE = Usage()


class _Creation(Struct):
    ephemeral_1h_input_tokens: Tokens | None = None


class LoggedUsage(Struct):
    """A response's `usage`."""

    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Creation | None = None
    server_tool_use: dict[str, Any] | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: Name | None = None

    def normalised(self, field: str) -> Usage:
        read, written = self.cache_read_input_tokens, self.cache_creation_input_tokens
        counted = self.input_tokens is not None and (read is not None or written is not None)
        long = self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else None
        if long and written is not None and long > written:
            raise FieldError(field, "more tokens were written for an hour than were written")
        return Usage(
            prompt_tokens=None if self.input_tokens is None else self.input_tokens + (read or 0) + (written or 0),
            read=(read or 0) if counted else None,
            written=written or 0,
            written_long=min(long, written or 0) if long else long,
            output_tokens=self.output_tokens,
            server_tools=any((self.server_tool_use or {}).values()),
            batch=self.service_tier == "batch",
            fast=None if self.speed is None else self.speed == "fast",
            region=self.inference_geo,
        )
