"""What a replica's GPUs hold: the weights, what the engine keeps, and the KV cache that is left."""

from dataclasses import dataclass
from typing import Literal

from sim.latency.profile import DeviceProfile
from sim.model.parallel import Parallel
from sim.model.shape import Shape

GIB = 2**30
_RESERVED_BYTES = 4 * GIB


@dataclass(frozen=True, kw_only=True)
class KvGroup:
    """Layers whose cache is kept by one rule. Bytes are of all its layers together.

    Latent and sparse layers keep every token, so they are `full`. A model has at most one group of each kind.
    """

    kind: Literal["full", "window", "chunked", "state"]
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
    memory_share: float,
    batch_tokens: int,
) -> Memory:
    """Divides a GPU's memory as the engine of that name does at start-up."""
    gpus, element_bytes = parallel.tensor, 1 if fp8_kv else 2
    groups = []
    for kind, layers in (("full", shape.layers - shape.window_layers), ("window", shape.window_layers)):
        if layers:
            groups.append(
                KvGroup(
                    kind="full" if kind == "full" else "window",
                    layers=layers,
                    token_bytes=layers * shape.kv_elements(gpus) * element_bytes,
                    rank_token_bytes=layers * shape.kv_elements() * element_bytes,
                    span_tokens=0 if kind == "full" else shape.window_tokens,
                )
            )
    weight_bytes = shape.weight_bytes(gpus)
    return Memory(
        weight_bytes=weight_bytes,
        precision=f"{8 * (shape.quantized_bytes or 2):.0f}-bit",
        kv_bytes=profile.memory_bytes * memory_share - weight_bytes - min(_RESERVED_BYTES, profile.memory_bytes / 16),
        groups=groups,
        assumptions=[f"The weights take {weight_bytes / GIB:,.1f} GiB of each GPU."],
    )
