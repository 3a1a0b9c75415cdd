"""What a replica's GPUs hold: the weights, what the engine keeps, and the KV cache that is left."""

from dataclasses import dataclass
from typing import get_args

from sim.latency.profile import DeviceProfile
from sim.model.layers import CacheKind
from sim.model.parallel import Parallel
from sim.model.shape import Shape

GIB = 2**30
_VLLM_SHARE = 0.92
_CONTEXT_BYTES = 0.5 * GIB  # CUDA's own, before anything is loaded
_COMMUNICATOR_BYTES = 1 * GIB  # NCCL's buffers, on each GPU of several
_SAMPLER_BYTES = 36  # at its peak, for each sequence and each token of the vocabulary: about nine arrays of 32 bits
_ACTIVATION_BYTES = 32  # at their peak, for each token of a step and each element of the hidden size


@dataclass(frozen=True, kw_only=True)
class KvGroup:
    """Layers whose cache is kept by one rule. Bytes are of all its layers together.

    Latent and sparse layers keep every token, so they are `full`. A model has at most one group of each kind.
    """

    kind: CacheKind
    layers: int
    token_bytes: float = 0  # on each GPU
    rank_token_bytes: float = 0  # over an attention rank, without the copies that its GPUs hold of one head
    span_tokens: int = 0  # of a window or a chunk
    state_bytes: float = 0  # of a sequence, on each GPU
    rank_state_bytes: float = 0


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Of each GPU of a replica."""

    weight_bytes: float
    precision: str  # of the weights, in words
    kv_bytes: float  # negative if the weights do not fit
    groups: list[KvGroup]
    assumptions: list[str]


def replica_memory(
    shape: Shape,
    profile: DeviceProfile,
    parallel: Parallel,
    *,
    engine: str,
    fp8_kv: bool,
    memory_share: float | None,
    batch_tokens: int,
    max_sequences: int = 1024,
    draft_tokens: int = 0,
) -> Memory:
    """Divides a GPU's memory as the engine of that name does at start-up, by default with its own `memory_share`."""
    share = memory_share or _default_share(engine, profile, parallel, batch_tokens)
    weight_bytes = shape.weight_bytes(parallel) * (1 + 1 / shape.depth if draft_tokens else 1)
    idle_bytes = _CONTEXT_BYTES + (_COMMUNICATOR_BYTES if parallel.gpus > 1 else 0)
    if engine == "sglang":  # its share is of what is free at the start, and activations live outside it
        kept_bytes = idle_bytes * share
    else:  # vLLM runs its largest step and its sampler once, and sets aside the peak
        sampler_bytes = _SAMPLER_BYTES * shape.vocabulary * min(max_sequences, batch_tokens)
        kept_bytes = idle_bytes + max(sampler_bytes, _ACTIVATION_BYTES * shape.hidden * batch_tokens)
    sentence = (
        f"{shape.name} has {shape.parameters / 1e9:,.1f} billion weights in {shape.precision}. Of each GPU's "
        f"{profile.memory_bytes / GIB:,.1f} GiB the engine uses {share:.0%} (fleet.memory_share): "
        f"{weight_bytes / GIB:,.1f} for the weights, {kept_bytes / GIB:,.1f} for itself, and the rest for KV."
    )
    return Memory(
        weight_bytes=weight_bytes,
        precision=shape.precision,
        kv_bytes=profile.memory_bytes * share - weight_bytes - kept_bytes,
        groups=kv_groups(shape, parallel.tensor, element_bytes=1 if fp8_kv else 2),
        assumptions=[*shape.doubts, sentence],
    )


def _default_share(engine: str, profile: DeviceProfile, parallel: Parallel, batch_tokens: int) -> float:
    """As in vLLM 0.36 and SGLang 1.0. Where it can, vLLM takes all that is free instead, so its share is the least."""
    if engine != "sglang":
        return _VLLM_SHARE
    # For metadata, activations, communication and CUDA graphs.
    reserved_mib = 512 + 1.5 * max(batch_tokens, 2048) + 128 * parallel.gpus + 1024
    if profile.memory_bytes > 60 * GIB:
        reserved_mib = max(reserved_mib, 10 * 1024)
    return max(round(1 - reserved_mib * 2**20 / profile.memory_bytes, 3), 0.5)


def kv_groups(shape: Shape, tensor: int, element_bytes: int) -> list[KvGroup]:
    """Windows of several lengths make one group, with the longest."""
    caches = [
        (mixer.layers, share, whole)
        for mixer in shape.mixers
        for share, whole in zip(mixer.caches(tensor, element_bytes), mixer.caches(1, element_bytes), strict=True)
    ]
    groups = []
    for kind in get_args(CacheKind):
        alike = [(layers, share, whole) for layers, share, whole in caches if share.kind == kind]
        if not alike:
            continue
        count = sum(layers for layers, _, _ in alike)
        gpu_bytes = sum(layers * share.bytes for layers, share, _ in alike)
        rank_bytes = sum(layers * whole.bytes for layers, _, whole in alike)
        if kind == "state":
            groups.append(KvGroup(kind=kind, layers=count, state_bytes=gpu_bytes, rank_state_bytes=rank_bytes))
        else:
            span = max(share.span_tokens for _, share, _ in alike)
            groups.append(
                KvGroup(kind=kind, layers=count, token_bytes=gpu_bytes, rank_token_bytes=rank_bytes, span_tokens=span)
            )
    return groups
