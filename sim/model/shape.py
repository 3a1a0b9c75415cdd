"""A transformer's dimensions, and the matrices and KV cache that follow from them."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

Size = Annotated[int, Meta(ge=1, le=100_000_000)]
SizeOrZero = Annotated[int, Meta(ge=0, le=100_000_000)]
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
    kv_rank: SizeOrZero = 0
    q_rank: SizeOrZero = 0
    rope_size: SizeOrZero = 0
    value_size: SizeOrZero = 0
    # Sliding windows
    window_layers: SizeOrZero = 0
    window_tokens: SizeOrZero = 0
    # Experts
    expert_layers: SizeOrZero = 0
    experts: SizeOrZero = 0
    active_experts: SizeOrZero = 0
    expert_intermediate: SizeOrZero = 0
    shared_intermediate: SizeOrZero = 0
    # Bytes of a weight, where it is quantized
    quantized_bytes: Bytes | None = None
    quantizes_only_experts: bool = False
    fp8_matmul: bool = False

    def matrices(self, gpus: int = 1) -> list[Matrix]:
        """The weight matrices of the layers. Tensor parallelism splits heads and intermediate sizes."""
        matrices = [
            *self._attention_matrices(gpus),
            *self._feed_forward_matrices(self.layers - self.expert_layers, self.intermediate / gpus),
            *self._feed_forward_matrices(self.expert_layers, self.shared_intermediate / gpus),
            *self._feed_forward_matrices(self.expert_layers, self.expert_intermediate / gpus, routed=True),
            Matrix(self.expert_layers, outputs=self.experts, inputs=self.hidden),  # scores the experts for a token
        ]
        return [matrix for matrix in matrices if matrix.layers and matrix.outputs and matrix.inputs]

    def _attention_matrices(self, gpus: int) -> list[Matrix]:
        layers, hidden, heads = self.layers, self.hidden, self.heads / gpus
        if not self.kv_rank:
            qkv = (heads + 2 * max(self.kv_heads / gpus, 1)) * self.head_size
            return [
                Matrix(layers, outputs=qkv, inputs=hidden),
                Matrix(layers, outputs=hidden, inputs=heads * self.head_size),
            ]
        # Down to the latents, up to the queries, up to the keys and values, and out.
        return [
            Matrix(layers, outputs=self.q_rank + self.kv_rank + self.rope_size, inputs=hidden),
            Matrix(layers, outputs=heads * (self.head_size + self.rope_size), inputs=self.q_rank or hidden),
            Matrix(layers, outputs=heads * (self.head_size + self.value_size), inputs=self.kv_rank),
            Matrix(layers, outputs=hidden, inputs=heads * self.value_size),
        ]

    def _feed_forward_matrices(self, layers: int, width: float, routed: bool = False) -> list[Matrix]:
        """The gate and up projections as one, then the down projection."""
        return [
            Matrix(layers, outputs=2 * width, inputs=self.hidden, routed=routed),
            Matrix(layers, outputs=self.hidden, inputs=width, routed=routed),
        ]

    def bytes_per_weight(self, matrix: Matrix, element_bytes: int) -> float:
        if self.quantized_bytes and (matrix.routed or not self.quantizes_only_experts):
            return self.quantized_bytes
        return element_bytes

    def weight_bytes(self, gpus: int = 1) -> float:
        """On each GPU, with 16 bits for those that are not quantized."""
        embedding_tables = 1 if self.tied_embeddings else 2
        embeddings = embedding_tables * self.vocabulary * self.hidden / gpus * 2
        return embeddings + sum(self._matrix_bytes(matrix) for matrix in self.matrices(gpus))

    def _matrix_bytes(self, matrix: Matrix) -> float:
        copies = self.experts if matrix.routed else 1
        return matrix.layers * matrix.outputs * matrix.inputs * copies * self.bytes_per_weight(matrix, 2)

    @property
    def _growing_layers(self) -> int:
        """Those whose KV grows with every token. Where every layer has a window, all are taken to."""
        return self.layers if self.window_layers == self.layers else self.layers - self.window_layers

    def kv_elements(self, gpus: int = 1) -> float:
        """Of a token in one layer on each GPU. A KV head is never split, and a latent is copied to every GPU."""
        if self.kv_rank:
            return self.kv_rank + self.rope_size
        return 2 * max(self.kv_heads / gpus, 1) * self.head_size

    def kv_bytes_per_token(self, gpus: int = 1, element_bytes: int = 2) -> int:
        """On each GPU, in the layers that keep every token."""
        return round(self._growing_layers * self.kv_elements(gpus) * element_bytes)

    def window_bytes(self, gpus: int = 1, element_bytes: int = 2) -> int:
        """What a running request holds besides, in the other layers."""
        layers = self.layers - self._growing_layers
        return round(layers * self.window_tokens * self.kv_elements(gpus) * element_bytes)

    def splits_over(self, gpus: int) -> bool:
        return self.heads % gpus == 0 and (self.kv_heads % gpus == 0 or gpus % self.kv_heads == 0)
