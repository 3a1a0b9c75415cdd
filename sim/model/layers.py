"""The kinds of layer: for each, the matrices that one GPU holds, and what a sequence leaves in its cache."""

import math
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from sim.model.parallel import Parallel

Size = Annotated[int, Meta(ge=1, le=100_000_000)]
SizeOrZero = Annotated[int, Meta(ge=0, le=100_000_000)]

# Checkpoints choose a precision for each of these.
Role = Literal[
    "attention_in", "attention_out", "indexer", "state_in", "state_out", "dense", "shared", "routed", "router", "head"
]
CacheKind = Literal["full", "window", "chunked", "state"]


class Matrix(NamedTuple):
    """One GPU's share of a weight matrix. One that is `routed` is a single expert's."""

    role: Role
    outputs: float
    inputs: float


class Cache(NamedTuple):
    """What one layer keeps on one GPU."""

    kind: CacheKind
    bytes: float  # of a token, or of a sequence for a state
    span_tokens: int = 0


class _Part(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Layers(_Part, frozen=True, kw_only=True, tag_field="kind"):
    layers: Size = 1


class Indexer(_Part, frozen=True, kw_only=True):
    """Scores every token by a small key, so that sparse attention reads only the best."""

    heads: Size
    size: Size
    chosen_tokens: Size
    pooled_tokens: Size = 1  # that share a key
    borrowed: bool = False  # the layer takes an earlier one's choice, and so has no keys or weights of its own
    fp8: bool = True

    @property
    def token_bytes(self) -> float:
        key_bytes = self.size + 4 if self.fp8 else 2 * self.size  # 8-bit keys have a 32-bit scale
        return 0 if self.borrowed else key_bytes / self.pooled_tokens

    def matrices(self, hidden: int, query_inputs: int) -> list[Matrix]:
        """Every GPU has the whole of it."""
        if self.borrowed:
            return []
        return [
            Matrix("indexer", outputs=self.heads * self.size, inputs=query_inputs),
            Matrix("indexer", outputs=self.size + self.heads, inputs=hidden),
        ]


class Grouped(_Layers, frozen=True, kw_only=True, tag="grouped"):
    """Grouped-query attention: over every token, a sliding window, a chunk, or the blocks that an indexer chooses."""

    heads: Size
    kv_heads: Size
    head_size: Size
    value_size: Size
    gated: bool = False
    keys_are_values: bool = False  # one projection gives both; the cache still holds each
    norm_across_heads: bool = False  # of queries and keys, so the GPUs that split the heads must exchange sums
    span_tokens: SizeOrZero = 0
    chunked: bool = False
    indexer: Indexer | None = None

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        heads = self.heads / parallel.tensor
        queries = heads * (self.head_size + (self.value_size if self.gated else 0))
        keys_and_values = self.kv_elements(parallel.tensor) / (2 if self.keys_are_values else 1)
        return [
            Matrix("attention_in", outputs=queries + keys_and_values, inputs=hidden),
            Matrix("attention_out", outputs=hidden, inputs=heads * self.value_size),
            *(self.indexer.matrices(hidden, hidden) if self.indexer else []),
        ]

    def kv_elements(self, tensor: int) -> float:
        """A KV head is never split: past one a GPU, it is copied."""
        return max(self.kv_heads / tensor, 1) * (self.head_size + self.value_size)

    def caches(self, tensor: int, element_bytes: int) -> list[Cache]:
        token_bytes = self.kv_elements(tensor) * element_bytes + (self.indexer.token_bytes if self.indexer else 0)
        if not self.span_tokens:
            return [Cache("full", token_bytes)]
        return [Cache("chunked" if self.chunked else "window", token_bytes, self.span_tokens)]

    def splits_over(self, tensor: int) -> bool:
        return self.heads % tensor == 0 and (self.kv_heads % tensor == 0 or tensor % self.kv_heads == 0)


class Latent(_Layers, frozen=True, kw_only=True, tag="latent"):
    """Multi-head latent attention, which with an indexer is DeepSeek's sparse attention."""

    heads: Size
    kv_rank: Size
    q_rank: SizeOrZero
    head_size: Size  # without the rotated part
    rope_size: SizeOrZero
    value_size: Size
    gated: bool = False
    indexer: Indexer | None = None

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        """Down to the latents, up to the queries, up to the keys and values, and out."""
        heads, query_inputs = self.heads / parallel.tensor, self.q_rank or hidden
        gate = heads * self.value_size if self.gated else 0
        return [
            Matrix("attention_in", outputs=self.q_rank + self.kv_rank + self.rope_size + gate, inputs=hidden),
            Matrix("attention_in", outputs=heads * (self.head_size + self.rope_size), inputs=query_inputs),
            Matrix("attention_in", outputs=heads * (self.head_size + self.value_size), inputs=self.kv_rank),
            Matrix("attention_out", outputs=hidden, inputs=heads * self.value_size),
            *(self.indexer.matrices(hidden, query_inputs) if self.indexer else []),
        ]

    def kv_elements(self, tensor: int) -> float:
        """All heads share the latent, so every GPU has a copy."""
        return self.kv_rank + self.rope_size

    def caches(self, tensor: int, element_bytes: int) -> list[Cache]:
        index_bytes = self.indexer.token_bytes if self.indexer else 0
        return [Cache("full", self.kv_elements(tensor) * element_bytes + index_bytes)]

    def splits_over(self, tensor: int) -> bool:
        return self.heads % tensor == 0


class Compressed(_Layers, frozen=True, kw_only=True, tag="compressed"):
    """DeepSeek-V4's attention: one KV head over a short window, and over one entry for each run of older tokens."""

    heads: Size
    head_size: Size
    rope_size: SizeOrZero
    q_rank: Size
    out_rank: Size
    out_groups: Size
    span_tokens: Size
    pooled_tokens: SizeOrZero  # in an entry; 0 if the layer has its window alone
    indexer: Indexer | None = None

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        head_outputs = self.heads / parallel.tensor * self.head_size
        matrices = [
            Matrix("attention_in", outputs=self.q_rank + self.head_size, inputs=hidden),
            Matrix("attention_in", outputs=head_outputs, inputs=self.q_rank),
            Matrix("attention_out", outputs=self.out_rank, inputs=head_outputs),
            Matrix("attention_out", outputs=hidden, inputs=self.out_groups / parallel.tensor * self.out_rank),
        ]
        if self.indexer:  # its entries overlap, so a token has values and gates for two
            pooled = 4 * (self.head_size + self.indexer.size)
            matrices += [Matrix("indexer", pooled, hidden), *self.indexer.matrices(hidden, self.q_rank)]
        elif self.pooled_tokens:
            matrices.append(Matrix("indexer", outputs=2 * self.head_size, inputs=hidden))
        return matrices

    def kv_elements(self, tensor: int) -> float:
        return self.head_size

    @property
    def entry_bytes(self) -> int:
        """Always 8 bits with scales, but for 16 in the rotated part."""
        return self.head_size + self.rope_size + 8

    def caches(self, tensor: int, element_bytes: int) -> list[Cache]:
        window = Cache("window", self.entry_bytes, self.span_tokens)
        if not self.pooled_tokens:
            return [window]
        index_bytes = self.indexer.token_bytes if self.indexer else 0
        return [window, Cache("full", self.entry_bytes / self.pooled_tokens + index_bytes)]

    def splits_over(self, tensor: int) -> bool:
        return self.heads % tensor == 0 and self.out_groups % tensor == 0


class Recurrent(_Layers, frozen=True, kw_only=True, tag="recurrent"):
    """Linear attention or Mamba-2: a matrix of state for each head, whatever the sequence's length."""

    heads: Size
    key_heads: Size  # Mamba's groups
    key_size: Size  # Mamba's state size
    value_size: Size
    conv_tokens: Size
    gate_rank: SizeOrZero = 0  # of the output gate, if it is low-rank
    decay_rank: SizeOrZero = 0  # of a decay for each channel, as in Kimi's delta attention
    state_element_bytes: Literal[2, 4] = 4

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        heads = self.heads / parallel.tensor
        values, ranks = heads * self.value_size, self.gate_rank + self.decay_rank
        outputs = self.conv_channels(parallel.tensor) + (0 if self.gate_rank else values) + 2 * heads + ranks
        return [
            Matrix("state_in", outputs=outputs, inputs=hidden),
            Matrix("state_in", outputs=values, inputs=ranks),
            Matrix("state_out", outputs=hidden, inputs=values),
        ]

    def conv_channels(self, tensor: int) -> float:
        return 2 * max(self.key_heads / tensor, 1) * self.key_size + self.heads / tensor * self.value_size

    def caches(self, tensor: int, element_bytes: int) -> list[Cache]:
        state_bytes = self.heads / tensor * self.key_size * self.value_size * self.state_element_bytes
        return [Cache("state", state_bytes + 2 * (self.conv_tokens - 1) * self.conv_channels(tensor))]

    def splits_over(self, tensor: int) -> bool:
        return self.heads % tensor == 0


class Dense(_Layers, frozen=True, kw_only=True, tag="dense"):
    """A feed-forward block that every token passes through."""

    width: Size
    gated: bool = True

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        return _feed_forward("dense", hidden, self.width / parallel.tensor, self.gated)


class Experts(_Layers, frozen=True, kw_only=True, tag="experts"):
    """Feed-forward blocks of which each token chooses a few, and perhaps one that all share."""

    experts: Size
    active: Size
    width: Size
    shared_width: SizeOrZero = 0
    latent_size: SizeOrZero = 0  # of a routed expert's input and output, if it is not the model's hidden size
    gated: bool = True

    def matrices(self, hidden: int, parallel: Parallel) -> list[Matrix]:
        return [
            Matrix("router", outputs=self.experts, inputs=hidden),
            Matrix("shared", outputs=self.latent_size, inputs=hidden),
            Matrix("shared", outputs=hidden, inputs=self.latent_size),
            *_feed_forward("shared", hidden, self.shared_width / parallel.tensor, self.gated),
            *_feed_forward("routed", self.latent_size or hidden, self._width_on_gpu(parallel), self.gated),
        ]

    def tile_padding(self, hidden: int, parallel: Parallel) -> float:
        """How much an expert grows if it is padded to whole tiles, as the kernels for mxfp4 need."""
        inputs, width = self.latent_size or hidden, self._width_on_gpu(parallel)
        return math.ceil(inputs / 256) * 256 / inputs * math.ceil(width / 64) * 64 / width

    def _width_on_gpu(self, parallel: Parallel) -> float:
        return self.width * parallel.expert / parallel.gpus


def _feed_forward(role: Role, hidden: int, width: float, gated: bool) -> list[Matrix]:
    """The gate and up projections as one, then the down projection."""
    return [
        Matrix(role, outputs=width * (2 if gated else 1), inputs=hidden),
        Matrix(role, outputs=hidden, inputs=width),
    ]


Mixer = Grouped | Latent | Compressed | Recurrent  # mixes tokens
FeedForward = Dense | Experts
