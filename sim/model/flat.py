"""The shape that version 1 of a profile holds: one kind of attention, and one of feed-forward block with experts."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from sim.model import precision
from sim.model.layers import Dense, Experts, FeedForward, Grouped, Latent, Mixer, Size, SizeOrZero
from sim.model.shape import QUANTIZED_ROLES, Quantized, Shape


class FlatShape(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    layers: Size
    hidden: Size
    heads: Size
    kv_heads: Size
    head_size: Size
    intermediate: Size
    vocabulary: Size
    context_tokens: Size
    tied_embeddings: bool = False
    kv_rank: SizeOrZero = 0
    q_rank: SizeOrZero = 0
    rope_size: SizeOrZero = 0
    value_size: SizeOrZero = 0
    window_layers: SizeOrZero = 0
    window_tokens: SizeOrZero = 0
    expert_layers: SizeOrZero = 0
    experts: SizeOrZero = 0
    active_experts: SizeOrZero = 0
    expert_intermediate: SizeOrZero = 0
    shared_intermediate: SizeOrZero = 0
    quantized_bytes: Annotated[float, Meta(gt=0, le=8)] | None = None
    quantizes_only_experts: bool = False
    fp8_matmul: bool = False

    def by_kind_of_layer(self) -> Shape:
        return Shape(
            name=self.name,
            hidden=self.hidden,
            vocabulary=self.vocabulary,
            context_tokens=self.context_tokens,
            mixers=tuple(mixer for mixer in self._mixers() if mixer.layers),
            feed_forwards=tuple(block for block in self._feed_forwards() if block.layers),
            quantized=self._quantized(),
            tied_embeddings=self.tied_embeddings,
        )

    def _mixers(self) -> list[Mixer]:
        if self.kv_rank:
            sizes = ("layers", "heads", "kv_rank", "q_rank", "head_size", "rope_size", "value_size")
            return [Latent(**{size: getattr(self, size) for size in sizes})]
        layer = Grouped(heads=self.heads, kv_heads=self.kv_heads, head_size=self.head_size, value_size=self.head_size)
        return [
            structs.replace(layer, layers=self.layers - self.window_layers),
            structs.replace(layer, layers=self.window_layers, span_tokens=self.window_tokens),
        ]

    def _feed_forwards(self) -> list[FeedForward]:
        return [
            Dense(layers=self.layers - self.expert_layers, width=self.intermediate),
            Experts(
                layers=self.expert_layers,
                experts=self.experts,
                active=self.active_experts,
                width=self.expert_intermediate,
                shared_width=self.shared_intermediate,
            ),
        ]

    def _quantized(self) -> tuple[Quantized, ...]:
        if not self.quantized_bytes:
            return ()
        if self.fp8_matmul:
            format = precision.FP8
        else:
            known = (found for found in (precision.MXFP4, precision.NVFP4) if found.bytes == self.quantized_bytes)
            format = next(known, precision.integers(round(8 * self.quantized_bytes)))
        if self.quantizes_only_experts:
            return (Quantized("routed", format),)
        return tuple(Quantized(role, format) for role in QUANTIZED_ROLES)
