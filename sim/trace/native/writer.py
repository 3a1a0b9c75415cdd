"""Writes prompts and usage as a native trace's fields, for `sim convert` and the recorder."""

import functools
import hashlib
from collections.abc import Iterable

from sim.prompt.blocks import JOINED, KINDS, MARKABLE, OPAQUE, REPLY, TIERS, Marker
from sim.trace.native.format import Block
from sim.trace.usage import Lifetimes, LoggedUsage, Usage


class KeyedHash:
    """Without the key, nobody can test a guess at what was hashed."""

    def __init__(self, key: str | bytes) -> None:
        self._key = hashlib.blake2b(key.encode(errors="replace") if isinstance(key, str) else key).digest()
        self.of_id = functools.lru_cache(1 << 20)(self._of_id)
        self._shuffles = [sorted(range(256), key=lambda byte: self.of_text(f"{lane} {byte}")) for lane in range(8)]

    def of_text(self, text: str) -> str:
        return hashlib.blake2b(text.encode(errors="replace"), key=self._key, digest_size=8).hexdigest()

    def of_sketch(self, sketch: int) -> str:
        """Each byte through a shuffle of its own, so that two sketches agree where they did."""
        return bytes(shuffle[byte] for shuffle, byte in zip(self._shuffles, sketch.to_bytes(8), strict=True)).hex()

    def _of_id(self, id: int) -> int:
        return int(self.of_text(str(id)), 16) >> 11  # 53 bits, which any JSON reader keeps whole


def native_blocks(
    blocks: Iterable[tuple[int, float, int, int, int, int]], markers: Iterable[Marker], hash: KeyedHash
) -> list[Block]:
    ttls = {depth: "1h" if is_long else "5m" for depth, is_long in markers}
    return [
        Block(
            id=hash.of_id(id),
            tokens=round(tokens),
            tier=TIERS[tier],
            cache=ttls.get(depth),
            kind=KINDS[kind],
            reply=bool(flags & REPLY),
            markable=bool(flags & MARKABLE),
            joined=bool(flags & JOINED),
            opaque=bool(flags & OPAQUE),
            sketch=hash.of_sketch(sketch) if sketch else None,
        )
        for depth, (id, tokens, sketch, tier, kind, flags) in enumerate(blocks, 1)
    ]


def native_usage(usage: Usage) -> LoggedUsage | None:
    """In Anthropic's spelling, without the output, which has a field of its own."""
    logged = LoggedUsage(
        server_tool_use={"ran": True} if usage.server_tools else None,
        service_tier="batch" if usage.batch else None,
        speed=usage.speed,
        inference_geo=usage.region,
    )
    if usage.prompt_tokens is not None and usage.read is not None and usage.written is None:
        logged.prompt_tokens, logged.cached_input_tokens = usage.prompt_tokens, usage.read
    elif usage.prompt_tokens is not None:
        logged.input_tokens = usage.prompt_tokens - (usage.read or 0) - (usage.written or 0)
        if usage.read is not None:
            logged.cache_read_input_tokens, logged.cache_creation_input_tokens = usage.read, usage.written
            logged.cache_creation = None if usage.written_long is None else Lifetimes(usage.written_long)
    return None if logged == LoggedUsage() else logged
