"""Writes prompts and usage as a native trace's fields, for `sim convert` and the recorder."""

import functools
import hashlib
from collections import defaultdict

import msgspec
from xxhash import xxh3_64_hexdigest

from sim._core import Flag, Kind, PrefixTree, SentPrompts, Tier
from sim.prompt.blocks import Blocks, Marker
from sim.trace.native.format import KINDS, TIERS, Block, Extends, Line
from sim.trace.usage import Lifetimes, LoggedUsage, Usage

# A prompt that shares fewer blocks than this is written in full. That takes little more room, and stands alone.
_LEAST_SHARED_BLOCKS = 8


class KeyedHash:
    """Without the key, nobody can test a guess at what was hashed."""

    def __init__(self, key: str | bytes) -> None:
        self._key = hashlib.blake2b(key.encode(errors="replace") if isinstance(key, str) else key).digest()
        self.of_id = functools.lru_cache(1 << 16)(self._of_id)
        self._shuffles = [sorted(range(256), key=lambda byte: self.of_text(f"{lane} {byte}")) for lane in range(8)]

    def of_text(self, text: str) -> str:
        return hashlib.blake2b(text.encode(errors="replace"), key=self._key, digest_size=8).hexdigest()

    def of_sketch(self, sketch: int) -> str:
        """Each byte through a shuffle of its own, so that two sketches agree where they did."""
        return bytes(shuffle[byte] for shuffle, byte in zip(self._shuffles, sketch.to_bytes(8), strict=True)).hex()

    def _of_id(self, id: int) -> int:
        return int(self.of_text(str(id)), 16) >> 11  # 53 bits, which any JSON reader keeps whole


class PromptWriter:
    """Writes each prompt of a tree as the blocks that it adds to an earlier line's.

    A conversation sends its whole history with every call, so in full its lines would grow as the square of its length.
    """

    def __init__(self, tree: PrefixTree, hash: KeyedHash, whole_prompts: bool = False) -> None:
        self._tree, self._hash, self._whole_prompts = tree, hash, whole_prompts
        # By the model as it is written, since an alias can later put two names of one model in different caches.
        self._written: defaultdict[str | None, SentPrompts] = defaultdict(lambda: SentPrompts(tree))
        self._ids: list[str] = []

    def write(self, line: Line, tip: int, markers: list[Marker], blocks: Blocks | None = None) -> None:
        """Fill in the prompt of a line that is otherwise complete. `blocks` have sizes that the tree has not fixed."""
        tree, written = self._tree, self._written[line.model]
        shared = written.longest_shared(tip)
        depth = tree.depth(shared) if tree.depth(shared) >= _LEAST_SHARED_BLOCKS else 0
        new_blocks = tree.blocks(tip, depth) if blocks is None else blocks[depth:]
        ttls = {at: "1h" if is_long else "5m" for at, is_long in markers}
        if block_tokens := tree.block_tokens(tip):
            line.block_tokens, line.hash_ids = block_tokens, list(map(self._hash.of_id, new_blocks["id"].tolist()))
            ttls = {}  # hashes have no markers
        else:
            line.blocks = self._native_blocks(new_blocks, depth, ttls)
        if self._whole_prompts:
            return
        if depth:
            earlier_ttls = {at: ttl for at, ttl in ttls.items() if at <= depth}
            line.extends = Extends(self._ids[written.latest_through(shared)], depth, earlier_ttls)
        if tree.depth(tip) >= _LEAST_SHARED_BLOCKS:
            # From its content, so that files and processes need not agree on anything to share a name.
            cache = (line.model, line.scope, line.upstream, line.cache_key)
            prompt = (line.extends, line.blocks, line.block_tokens, line.hash_ids)
            line.id = xxh3_64_hexdigest(msgspec.json.encode((cache, prompt)))
            written.add(len(self._ids), tip)
            self._ids.append(line.id)

    def _native_blocks(self, blocks: Blocks, after: int, ttls: dict[int, str]) -> list[Block]:
        columns = (blocks[name].tolist() for name in ("id", "tokens", "sketch", "tier", "kind", "flags"))
        return [
            Block(
                id=self._hash.of_id(id),
                tokens=round(tokens),
                tier=TIERS[Tier(tier)],
                cache=ttls.get(depth),
                kind=KINDS[Kind(kind)],
                reply=bool(flags & Flag.REPLY),
                markable=bool(flags & Flag.MARKABLE),
                joined=bool(flags & Flag.JOINED),
                opaque=bool(flags & Flag.OPAQUE),
                continues=bool(flags & Flag.CONTINUES),
                sketch=self._hash.of_sketch(sketch) if sketch else None,
            )
            for depth, (id, tokens, sketch, tier, kind, flags) in enumerate(zip(*columns, strict=True), after + 1)
        ]


def encoded(line: Line) -> bytes:
    """A finished line, as it is in a file."""
    line.native_version = line.least_version()
    return msgspec.json.encode(line) + b"\n"


def native_usage(usage: Usage) -> LoggedUsage | None:
    """In Anthropic's spelling, without the output, which has a field of its own."""
    logged = LoggedUsage(
        server_tool_use={"ran": True} if usage.server_tools else None,
        service_tier="batch" if usage.batch else None,
        speed=usage.speed,
        inference_geo=usage.region,
    )
    if usage.prompt_tokens is None or usage.read is None:  # a cache counter here would make the unknown a zero
        logged.input_tokens = usage.prompt_tokens
    elif usage.written is None:
        logged.prompt_tokens, logged.cached_input_tokens = usage.prompt_tokens, usage.read
    else:
        logged.input_tokens = usage.prompt_tokens - usage.read - usage.written
        logged.cache_read_input_tokens, logged.cache_creation_input_tokens = usage.read, usage.written
        logged.cache_creation = None if usage.written_long is None else Lifetimes(usage.written_long)
    return None if logged == LoggedUsage() else logged
