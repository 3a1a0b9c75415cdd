"""The native trace: a request a line, as blocks with ids and sizes."""

import difflib
import functools
from typing import Any

import msgspec
from msgspec import Struct, structs
from xxhash import xxh3_64_intdigest

from sim.errors import FieldError, shown
from sim.prompt.blocks import JOINED, KINDS, MARKABLE, OPAQUE, REPLY, TIERS, Prompt, Refusal, check_markers, pack_block
from sim.rules import Rules
from sim.trace.builder import Call
from sim.trace.native.format import Block, Line
from sim.trace.readers.base import Fields, Reader
from sim.trace.readers.mooncake import fits, misfit
from sim.trace.usage import NO_USAGE
from sim.units import MAX_TOKENS

_decode = msgspec.json.Decoder(Line, strict=False).decode
_TIERS = {name: tier for tier, name in enumerate(TIERS)}


class NativeReader(Reader):
    name = "native traces"

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "blocks" in record or "block_tokens" in record or {"time", "usage"} <= record.keys()

    def add(self, record: bytes, line: int) -> None:
        try:
            request = _decode(record)
        except msgspec.ValidationError:
            request = self._decode_with_extras(record)
        usage = request.usage.normalised("usage") if request.usage else NO_USAGE
        if request.output_tokens is not None:
            usage = structs.replace(usage, output_tokens=request.output_tokens)
        call = Call(
            time=self.time(request.time, "time"),
            line=line,
            model=request.model,
            logged_model=request.logged_model,
            session=request.session,
            route=request.route,
            scope=request.scope,
            usage=usage,
            ttft_s=request.ttft_s,
            answered_s=request.answered_s,
            opens=request.opens,
            placeholder_output=request.placeholder_output,
        )
        if request.blocks is not None:
            self._add_blocks(call, request, request.blocks)
        elif request.hash_ids is not None:
            self._add_hashes(call, request, request.hash_ids)
        elif request.usage or request.sizes == "estimated":
            self.builder.add_usage_only(call)
        else:
            raise FieldError("blocks", "is missing")

    def _add_blocks(self, call: Call, request: Line, blocks: list[Block]) -> None:
        stated = sum(block.tokens for block in blocks)
        if stated > MAX_TOKENS:
            raise FieldError("blocks", f"a prompt is at most {MAX_TOKENS:,} tokens")
        prompt = _prompt(request, blocks, self.builder.catalog.model(call.model).rules)
        unsized = None if prompt.estimated else stated
        self.builder.add(call, prompt, unsized if request.prompt_tokens is None else request.prompt_tokens)

    def _add_hashes(self, call: Call, request: Line, ids: list[int]) -> None:
        each, prompt_tokens = request.block_tokens, request.prompt_tokens
        if each is None or prompt_tokens is None:
            raise FieldError("block_tokens" if each is None else "prompt_tokens", "is missing")
        if not fits(prompt_tokens, len(ids), each):
            raise misfit(prompt_tokens, len(ids), each)
        self.builder.assume_well_placed(each)
        self.builder.add_hashes(call, ids, each, prompt_tokens)

    def _decode_with_extras(self, record: bytes) -> Line:
        """People add fields of their own. Those are reported; a misspelt one would change the answer."""
        fields = self._known(msgspec.json.decode(record), Line, "")
        if isinstance(fields, dict) and isinstance(blocks := fields.get("blocks"), list):
            fields["blocks"] = [self._known(block, Block, f"blocks[{i}].") for i, block in enumerate(blocks)]
        return msgspec.convert(fields, Line, strict=False)

    def _known(self, fields: Any, kind: type[Struct], parent: str) -> Any:
        if not isinstance(fields, dict):
            return fields
        known = {}
        for name, value in fields.items():
            if (spelled := name.strip().lower()) in kind.__struct_fields__:
                known[spelled] = value
            elif (meant := _meant(spelled[:100], kind.__struct_fields__)) and meant not in fields:
                raise FieldError(parent + name[:100], f"is not a known field; did you mean {meant}?")
            else:
                self.builder.unused_fields.add(name[:100])
        return known


@functools.lru_cache(1024)
def _meant(name: str, fields: tuple[str, ...]) -> str | None:
    if name in ("ttl", "cache_control") and "cache" in fields:
        return "cache"
    return next(iter(difflib.get_close_matches(name, fields, 1, 0.78)), None)


def _prompt(request: Line, blocks: list[Block], rules: Rules) -> Prompt:
    packed, asked = [], []
    for depth, block in enumerate(blocks, 1):
        tier = _TIERS.get(block.tier.lower())
        if tier is None:
            raise FieldError(f"blocks[{depth - 1}].tier", f"expected {', '.join(TIERS)}, got {shown(block.tier)}")
        if block.cache:
            is_long = rules.is_long(block.cache)
            if is_long is None:
                raise FieldError(f"blocks[{depth - 1}].cache", f"expected {rules.ttls()}, got {shown(block.cache)}")
            asked.append((depth, is_long))
        flags = MARKABLE * block.markable | JOINED * block.joined | REPLY * block.reply | OPAQUE * block.opaque
        id = xxh3_64_intdigest(str(block.id).encode())
        packed.append(pack_block(id, block.tokens, int(block.sketch or "0", 16), tier, KINDS.index(block.kind), flags))
    if request.sizes == "inferred":
        return Prompt(b"".join(packed), asked, _refusal(request), inferred=True)
    if rules.automatic_caching == "default" and blocks and not (asked or request.explicit):
        asked = [(len(blocks), False)]
    markers, refusal = check_markers(asked, len(blocks), rules)
    return Prompt(b"".join(packed), markers, _refusal(request) or refusal, request.sizes == "estimated")


def _refusal(request: Line) -> Refusal:
    try:
        return Refusal[(request.refused or "none").upper()]
    except KeyError:
        raise FieldError("refused", f"expected one of {', '.join(r.name.lower() for r in Refusal)}") from None
