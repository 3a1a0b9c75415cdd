"""A transformer's dimensions, and the matrices and KV cache that follow from them."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

Size = Annotated[int, Meta(ge=1, le=100_000_000)]
Whole = Annotated[int, Meta(ge=0, le=100_000_000)]
Bytes = Annotated[float, Meta(gt=0, le=8)]


class Matrix(NamedTuple):
    """One GPU's share of a weight matrix."""

    layers: int
    outputs: float
    inputs: float
    routed: bool = False  # there is one per expert


class Shape(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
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
    # Latent attention
    kv_rank: Whole = 0
    q_rank: Whole = 0
    rope_size: Whole = 0
    value_size: Whole = 0
    # Sliding windows
    window_layers: Whole = 0
    window_tokens: Whole = 0
    # Experts
    expert_layers: Whole = 0
    experts: Whole = 0
    active_experts: Whole = 0
    expert_intermediate: Whole = 0
    shared_intermediate: Whole = 0
    # Bytes of a weight, where it is quantized
    quantized_bytes: Bytes | None = None
    quantizes_only_experts: bool = False
    fp8_matmul: bool = False

    def matrices(self, gpus: int = 1) -> list[Matrix]:
        """Those of the layers. Tensor parallelism splits heads and intermediate sizes."""
        layers, hidden, heads, size = self.layers, self.hidden, self.heads / gpus, self.head_size
        if self.kv_rank:
            attention = [
                Matrix(layers, self.q_rank + self.kv_rank + self.rope_size, hidden),
                Matrix(layers, heads * (size + self.rope_size), self.q_rank or hidden),
                Matrix(layers, heads * (size + self.value_size), self.kv_rank),
                Matrix(layers, hidden, heads * self.value_size),
            ]
        else:
            qkv = (heads + 2 * max(self.kv_heads / gpus, 1)) * size
            attention = [Matrix(layers, qkv, hidden), Matrix(layers, hidden, heads * size)]
        feed_forward = [
            matrix
            for count, width, routed in (
                (layers - self.expert_layers, self.intermediate / gpus, False),
                (self.expert_layers, self.shared_intermediate / gpus, False),
                (self.expert_layers, self.expert_intermediate / gpus, True),
            )
            for matrix in (Matrix(count, 2 * width, hidden, routed), Matrix(count, hidden, width, routed))
        ]
        router = Matrix(self.expert_layers, self.experts, hidden)
        return [matrix for matrix in (*attention, *feed_forward, router) if all(matrix[:3])]

    def bytes_per_weight(self, matrix: Matrix, element_bytes: int) -> float:
        quantized = matrix.routed or not self.quantizes_only_experts
        return self.quantized_bytes if self.quantized_bytes and quantized else element_bytes

    def weight_bytes(self, gpus: int = 1) -> float:
        """On each GPU, with 16 bits for those that are not quantized."""
        embeddings = (2 - self.tied_embeddings) * self.vocabulary * self.hidden / gpus * 2
        return embeddings + sum(
            m.layers * m.outputs * m.inputs * (self.experts if m.routed else 1) * self.bytes_per_weight(m, 2)
            for m in self.matrices(gpus)
        )

    def kv_elements(self, gpus: int = 1) -> float:
        """Of a token in one layer on each GPU. A KV head is never split, and a latent is copied to every GPU."""
        return self.kv_rank + self.rope_size if self.kv_rank else 2 * max(self.kv_heads / gpus, 1) * self.head_size

    def kv_bytes_per_token(self, gpus: int = 1, element_bytes: int = 2) -> int:
        """On each GPU, in the layers that keep every token. If none does, all are counted."""
        return round((self.layers - self.window_layers or self.layers) * self.kv_elements(gpus) * element_bytes)

    def window_bytes(self, gpus: int = 1, element_bytes: int = 2) -> int:
        """What a running request holds besides, in the other layers."""
        return round(self.window_layers % self.layers * self.window_tokens * self.kv_elements(gpus) * element_bytes)

    def splits_over(self, gpus: int) -> bool:
        return self.heads % gpus == 0 and (self.kv_heads % gpus == 0 or gpus % self.kv_heads == 0)
