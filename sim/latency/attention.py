"""Each kind of mixer as the attention work that csrc/latency/step_model.h times."""

import math
from typing import NamedTuple

from msgspec import structs

from sim import _core
from sim.latency.profile import Attention, DeviceProfile
from sim.model.layers import Compressed, Grouped, Indexer, Latent, Mixer, Recurrent

_LEAST_SPARSE_HEADS = 64  # each query gathers its own keys, so only heads can fill a tile, and fewer are padded


class Work(NamedTuple):
    """One kernel's part of one layer on one GPU. `AttentionLayers` in the C++ explains each figure."""

    kernel: str  # its name in a profile
    heads: float
    flops_per_pair: float
    decode_flops_per_pair: float
    bytes_per_key: float
    flops_per_key: float = 0
    window: float = math.inf
    state_bytes: float = 0

    def timed_by(self, kernel: Attention, count: float = 1, queries: int = 1) -> _core.AttentionLayers:
        """`count` such layers, where each decode has `queries` tokens."""
        rates = structs.asdict(kernel) | {"decode_flops_per_s": kernel.decode_flops_per_s or kernel.flops_per_s}
        figures = self._replace(decode_flops_per_pair=self.decode_flops_per_pair * queries)._asdict()
        figures["kernel"] = _core.AttentionKernel(**rates)
        return _core.AttentionLayers(count=count, **figures)


def grouped_work(*, heads: float, kv_heads: float, head_size: float, element_bytes: float) -> Work:
    """Grouped-query attention over every token, where `head_size` is the mean of a key's and a value's."""
    return Work(
        kernel="fp8" if element_bytes == 1 else "grouped",
        heads=heads,
        flops_per_pair=4 * head_size,
        decode_flops_per_pair=4 * head_size,
        bytes_per_key=2 * kv_heads * head_size * element_bytes,
    )


def work_of(mixer: Mixer, tensor: int, element_bytes: int) -> list[Work]:
    heads = mixer.heads / tensor
    match mixer:
        case Grouped():
            head_size = (mixer.head_size + mixer.value_size) / 2
            kv_heads = max(mixer.kv_heads / tensor, 1)
            work = grouped_work(heads=heads, kv_heads=kv_heads, head_size=head_size, element_bytes=element_bytes)
            span = mixer.indexer.chosen_tokens if mixer.indexer else mixer.span_tokens
            return [work._replace(window=span or math.inf), *_indexing(mixer.indexer)]
        case Latent():
            return _latent(mixer, heads, element_bytes)
        case Compressed():
            return _compressed(mixer, heads)
        case Recurrent():
            # With a window of nothing, a token costs one pair: its update and its reading of the state.
            flops = 8 * mixer.key_size * mixer.value_size
            (state,) = mixer.caches(tensor, element_bytes)
            return [Work("recurrent", heads, flops, 0, bytes_per_key=0, window=0, state_bytes=2 * state.bytes)]


def kernel_for(work: Work, profile: DeviceProfile) -> Attention:
    """A profile without a kernel's own figures times it as plain attention, by its arithmetic and its bytes."""
    return profile.other_attention.get(work.kernel, profile.attention)  # type: ignore[call-overload,no-any-return]


def _latent(mixer: Latent, heads: float, element_bytes: int) -> list[Work]:
    absorbed_flops = 2 * (2 * mixer.kv_rank + mixer.rope_size)  # of a query that attends to the latents themselves
    latent_bytes = mixer.kv_elements(1) * element_bytes
    if indexer := mixer.indexer:
        return [_sparse(heads, absorbed_flops, latent_bytes, indexer.chosen_tokens), *_indexing(indexer)]
    # A prefill expands each latent to keys and values instead.
    return [
        Work(
            kernel="latent",
            heads=heads,
            flops_per_pair=2 * (mixer.head_size + mixer.rope_size + mixer.value_size),
            decode_flops_per_pair=absorbed_flops,
            bytes_per_key=latent_bytes,
            flops_per_key=2 * mixer.kv_rank * heads * (mixer.head_size + mixer.value_size),
        )
    ]


def _compressed(mixer: Compressed, heads: float) -> list[Work]:
    """The window and the entries are read in one launch, so the window counts as that many entries more."""
    pooled = mixer.pooled_tokens or 1
    if mixer.indexer:
        window: float = mixer.indexer.chosen_tokens + mixer.span_tokens * pooled
    else:
        window = math.inf if mixer.pooled_tokens else mixer.span_tokens
    return [_sparse(heads, 4 * mixer.head_size / pooled, mixer.entry_bytes / pooled, window), *_indexing(mixer.indexer)]


def _sparse(heads: float, flops_per_pair: float, bytes_per_key: float, window: float) -> Work:
    padded_heads = max(heads, _LEAST_SPARSE_HEADS)
    return Work("sparse", padded_heads, flops_per_pair, flops_per_pair, bytes_per_key, window=window)


def _indexing(indexer: Indexer | None) -> list[Work]:
    if not indexer or indexer.borrowed:
        return []
    flops = 2 * indexer.size / indexer.pooled_tokens
    return [Work("indexer", indexer.heads, flops, flops, indexer.token_bytes)]
