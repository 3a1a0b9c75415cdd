"""The native trace: a request a line, as blocks with ids and sizes."""

import difflib
import functools
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs
from xxhash import xxh3_64_intdigest

from sim.errors import FieldError, shown
from sim.rules import Rules
from sim.trace.blocks import KINDS, MARKABLE, REPLY, TIERS, Prompt, check_markers, pack_block
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Reader
from sim.trace.usage import NO_USAGE, LoggedUsage, Name, Seconds, Tokens
from sim.units import MAX_TOKENS


class Block(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    id: str | int
    tokens: Tokens
    tier: str = "messages"
    cache: str | None = None
    kind: Literal["content", "tool_use", "tool_result", "parameters"] = "content"
    reply: bool = False


class Line(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, gc=False):
    time: float | str
    model: Name | None = None
    session: Name | int | None = None
    route: Name | int | None = None
    scope: Name | int | None = None
    output_tokens: Tokens | None = None
    ttft_s: Seconds | None = None
    usage: LoggedUsage | None = None
    blocks: list[Block]


_decode = msgspec.json.Decoder(Line, strict=False).decode
_TIERS = {name: tier for tier, name in enumerate(TIERS)}


class NativeReader(Reader):
    name = "native traces"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._unused: set[str] = set()

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "blocks" in record or {"time", "output_tokens"} <= record.keys()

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
            session=request.session,
            route=request.route,
            scope=request.scope,
            usage=usage,
            ttft_s=request.ttft_s,
        )
        prompt_tokens = sum(block.tokens for block in request.blocks)
        if prompt_tokens > MAX_TOKENS:
            raise FieldError("blocks", f"a prompt is at most {MAX_TOKENS:,} tokens")
        self.builder.add(call, _prompt(request.blocks, self.builder.catalog.model(call.model).rules), prompt_tokens)

    def finish(self) -> None:
        if self._unused:
            names = ", ".join(map(shown, sorted(self._unused)[:10]))
            self.builder.assume(f"Fields that the native trace does not define were not used: {names}.")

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
                self._unused.add(name[:100])
        return known


@functools.lru_cache(1024)
def _meant(name: str, fields: tuple[str, ...]) -> str | None:
    if name in ("ttl", "cache_control") and "cache" in fields:
        return "cache"
    return next(iter(difflib.get_close_matches(name, fields, 1, 0.78)), None)


def _prompt(blocks: list[Block], rules: Rules) -> Prompt:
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
        id = xxh3_64_intdigest(str(block.id).encode())
        packed.append(pack_block(id, block.tokens, tier, KINDS.index(block.kind), MARKABLE | REPLY * block.reply))
    return Prompt(b"".join(packed), *check_markers(asked, len(blocks), rules))
